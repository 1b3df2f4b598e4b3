"""`aranya evaluate`."""

from dataclasses import replace
from typing import Annotated

import aranya
from aranya.cli import options, terminal
from aranya.cli.file_rows import Roles, display_name
from aranya.cli.model_reader import check_offset, read_rows, targets_of
from aranya.cli.options import as_in_training, column_option
from aranya.cli.positive_class import with_options
from aranya.cli.scores import FoldPredictions, Scorecard
from aranya.explain.concerns import about_rows
from aranya.io.layout import ReadOptions
from aranya.model.model import Task, model_of


def evaluate(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    target: Annotated[
        list[str] | None, column_option("The true values. Repeatable. By default, as in training.")
    ] = None,
    weight: Annotated[str | None, column_option("Each row's weight. By default, as in training if present.")] = None,
    group: options.Group = None,
    offset: options.Offset = None,
    event: options.Event = None,
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    temp_folder: options.TempFolder = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Score a model on a table that has the true values, beside a baseline."""
    model = model_of(aranya.load(model_file))
    task = model.task
    roles = replace(Roles.of(model), **Roles(None, weight, group, offset, event).given())
    if not (targets := targets_of(model, target)):
        raise ValueError("This model wasn't made by `aranya train`, so name the true values. Pass --target COLUMN.")
    model = with_options(model, positive, threshold)
    if task is Task.ranking and roles.group is None:
        raise ValueError("Scoring a ranker needs each row's query. Pass --group COLUMN.")
    if task.is_censored != (roles.event is not None):
        raise ValueError("Scoring a survival model needs --event COLUMN, and no other model takes it.")
    roles = roles.for_scoring(task, is_group_given=group is not None)
    check_offset(model, roles)
    reading = as_in_training(reading, model)
    optional = () if weight else ("weight",)
    with terminal.progress_bar(quiet):
        rows = read_rows(data, reading, model, roles, targets, optional, streams=True, temp_folder=temp_folder)
        card = Scorecard.of([FoldPredictions.of(model, rows, rows)])
    if as_json:
        terminal.show_json({"task": task, "rows": len(rows), "weighted": rows.weight is not None, **card.as_json()})
    else:
        weighted = "" if rows.weight is None else f", weighted by {roles.weight}"
        card.show(f"Scores on {len(rows):,} rows of {display_name(data)}{weighted}")
    card.note_leaks()
    for concern in about_rows(model, rows.X, model.encode_inputs(rows.X)):
        terminal.note(str(concern))
