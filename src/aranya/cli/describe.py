"""`aranya explain` and `aranya inspect`."""

from dataclasses import replace
from typing import Annotated, Any

import aranya
from aranya.cli import options, terminal
from aranya.cli.file_rows import Roles
from aranya.cli.model_reader import check_offset, read_rows, targets_of
from aranya.cli.options import as_in_training, column_option, out_option
from aranya.cli.output import MODEL_SUFFIX, TABLE_SUFFIXES, announce, check_output
from aranya.cli.positive_class import with_options
from aranya.explain.models import positive_label
from aranya.io.layout import ReadOptions
from aranya.model.importance import has_importances
from aranya.model.model import Model, Task, model_of


def explain(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    out: Annotated[str, out_option("FILE", "The HTML file to write.")],
    target: Annotated[
        list[str] | None, column_option("The true values. By default, as in training if present.")
    ] = None,
    group: options.Group = None,
    offset: options.Offset = None,
    event: options.Event = None,
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write a report on what a model has learned, as one HTML page.

    If the table has the true values, the report has scores too. Those are only fair on rows that the model didn't see.
    """
    check_output(out, [model_file, data], (*TABLE_SUFFIXES, MODEL_SUFFIX))
    model = model_of(aranya.load(model_file))
    given = Roles(group=group, offset=offset, event=event).given()
    if event is not None and not model.task.is_censored:
        raise ValueError("--event has no effect unless the model is for survival.")
    roles = replace(Roles.of(model), **given).for_scoring(model.task, is_group_given=group is not None)
    reading = as_in_training(reading, model)
    check_offset(model, roles)
    model = with_options(model, positive, threshold)
    optional = {"weight", "group", "event", *["target"] * (not target)}.difference(given)
    rows = read_rows(data, reading, model, roles, targets_of(model, target), optional)
    if rows.group is None and model.task is Task.ranking:
        rows = replace(rows, y=None)
        terminal.note("The report has no scores, for want of the queries (see --group).")
    elif rows.event is None and model.task.is_censored:
        rows = replace(rows, y=None)
        terminal.note("The report has no scores, for want of the events (see --event).")
    elif rows.y is None:
        terminal.note("The report has no scores, for want of the true values (see --target).")
    if target and model.n_targets == 1 and not model.task.is_censored:
        model = model.noting(targets=tuple(target))
    if not quiet:
        terminal.progress(f"Explaining the model on {len(rows):,} rows")
    aranya.report(model, rows.X, rows.truth, sample_weight=rows.weight, groups=rows.group, offset=rows.offset).save(out)
    announce(out, as_json)


def inspect(model_file: options.ModelFile, as_json: options.Json = False) -> None:
    """Describe a model: its size, its settings, and its columns by importance."""
    loaded = aranya.load(model_file)
    model = model_of(loaded)
    roles = Roles.of(model).given()
    parameters = model.history.settings if loaded is model else loaded.get_params(deep=False)
    if roles and model.n_targets > 1:
        roles["target"] = ",".join(model.history.targets)
    if as_json:
        terminal.show_json(_describe(model, parameters) | roles)
        return
    terminal.show(aranya.explain.summary(model))
    if roles:
        terminal.show("\nTrained with " + ", ".join(f"--{role} {name!r}" for role, name in roles.items()))


def _describe(model: Model, parameters: Any) -> dict[str, Any]:
    shares = aranya.explain.importances(model, "impurity").importances_mean if has_importances(model) else None
    columns = [
        {"name": column.name, "kind": column.kind}
        | ({"levels": column.levels} if column.kind == "category" else {})
        | ({} if shares is None else {"importance": shares[place]})
        for place, column in enumerate(model.schema.columns)
    ]
    found: dict[str, Any] = {"model": model.name, "task": model.task, "parameters": parameters}
    if found["task"] is Task.classification:
        found["classes"] = model.classes if model.classes[1:] else model.classes[0]
    if model.is_binary:
        found |= {"positive_class": positive_label(model), "threshold": model.threshold}
    if ensemble := model.tree_sum:
        found |= {"trees": len(ensemble.trees), "rounds": ensemble.n_rounds}
    if model.history.choices:
        found["choices"] = model.history.choices
    return found | {"columns": columns}
