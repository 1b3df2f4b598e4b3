"""`aranya evaluate`."""

from dataclasses import replace
from typing import Annotated

import aranya
from aranya.cli import terminal
from aranya.cli.dataset import Roles, display_name
from aranya.cli.model_reader import read_for_model
from aranya.cli.options import Data, Json, ModelFile, as_in_training, column_option
from aranya.cli.predict import check_offset
from aranya.cli.scores import score, show_scores
from aranya.model.model import Task, model_of
from aranya.tables.layout import ReadOptions


def evaluate(
    model_file: ModelFile,
    data: Data,
    reading: ReadOptions,
    target: Annotated[str | None, column_option("The true values. By default, as in training.")] = None,
    weight: Annotated[str | None, column_option("Each row's weight. By default, as in training if present.")] = None,
    group: Annotated[str | None, column_option("Each row's query, for a ranker. By default, as in training.")] = None,
    offset: Annotated[str | None, column_option("Added to the raw scores. By default, as in training.")] = None,
    event: Annotated[str | None, column_option("Each row's event, for survival. By default, as in training.")] = None,
    as_json: Json = False,
) -> None:
    """Score a model on a table that has the true values, beside a baseline."""
    model = model_of(aranya.load(model_file))
    task, roles = model.task, replace(Roles.of(model), **Roles(target, weight, group, offset, event).given())
    if model.n_targets > 1:
        raise ValueError("This model predicts several targets, and evaluate scores one.")
    if roles.target is None:
        raise ValueError("This model doesn't know its target's name. Pass --target COLUMN.")
    if task is Task.ranking and roles.group is None:
        raise ValueError("Scoring a ranker needs each row's query. Pass --group COLUMN.")
    if (task is Task.survival) != (roles.event is not None):
        raise ValueError("Scoring a survival model needs --event COLUMN, and no other model takes it.")
    roles = roles.for_scoring(task, is_group_given=group is not None)
    check_offset(model, roles)
    rows = read_for_model(data, as_in_training(reading, model), model, roles, optional=() if weight else ("weight",))
    scores = score(model, rows, rows)
    if as_json:
        terminal.show_json({"task": task, "rows": len(rows), "weighted": rows.weight is not None, "scores": scores})
    else:
        weighted = "" if rows.weight is None else f", weighted by {roles.weight}"
        show_scores(f"Scores on {len(rows):,} rows of {display_name(data)}{weighted}", scores, task)
