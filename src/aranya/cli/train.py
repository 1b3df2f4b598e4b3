"""`aranya train`."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer
from sklearn.base import clone

from aranya.cli import terminal
from aranya.cli.cluster import ClusterTable, read_on_cluster
from aranya.cli.dataset import Roles, TrainingTable, display_name, read_for_model, read_training, remember
from aranya.cli.fitting import fit, held_out_sets, score_held_out, stops_on_validation, with_known_classes
from aranya.cli.models import FAMILIES, Task, find_family, make_estimator, parse_settings, takes, task_of_settings
from aranya.cli.options import Data, Json, Quiet, column_option
from aranya.cli.output import check_output
from aranya.cli.predict import check_offset
from aranya.cli.scores import Scores, score, show_scores
from aranya.data.schema import Column, Schema
from aranya.io.kinds import Reading
from aranya.io.layout import ReadOptions, listed

_DEFAULT_HOLDOUT = 0.2
_MOST_LISTED_COLUMNS = 60


def _model_option(metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="The model", **settings)


def _scoring_option(metavar: str, text: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Scoring (one of these)", **settings)


def train(
    data: Data,
    reading: ReadOptions,
    target: Annotated[str, typer.Option("--target", "-t", metavar="COLUMN", help="The column to predict.")],
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="MODEL", help="The model file to write, such as model.aranya.")
    ] = None,
    model: Annotated[str, _model_option("KIND", f"One of {', '.join(FAMILIES)}.")] = "boosted-trees",
    task: Annotated[
        Task | None, _model_option("TASK", "classification, regression or ranking. By default, inferred.")
    ] = None,
    settings: Annotated[
        list[str] | None, _model_option("NAME=VALUE", "A parameter, as in Python. Repeatable.", "--set")
    ] = None,
    seed: Annotated[int, _model_option("N", "Seeds the model and the held-out rows.", min=0, max=2**32 - 1)] = 0,
    ignore: Annotated[list[str] | None, column_option("Don't learn from this column. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, column_option("Read this column as categories. Repeatable.")] = None,
    weight: Annotated[str | None, column_option("Each row's weight.")] = None,
    group: Annotated[
        str | None, column_option("Rows to hold out together, such as a customer's. For ranking, the query.")
    ] = None,
    offset: Annotated[str | None, column_option("Added to the raw scores, such as the log of an exposure.")] = None,
    holdout: Annotated[
        float | None,
        _scoring_option("SHARE", f"Score on this share of the rows; 0 for none. By default, {_DEFAULT_HOLDOUT}."),
    ] = None,
    cv: Annotated[int | None, _scoring_option("FOLDS", "Score by cross-validation.", min=2)] = None,
    validation: Annotated[
        str | None, _scoring_option("FILE", "Score on this table. Boosted trees also stop early on it.")
    ] = None,
    scheduler: Annotated[
        str | None,
        _model_option("ADDRESS", "Fit on this Dask cluster. DATA is then a folder or glob of Parquet files."),
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Fit a model to a table, score it on rows that it didn't see, and save one fitted on all the rows.

    Example: aranya train penguins.csv --target species --out penguins.aranya
    """
    if sum(choice is not None for choice in (holdout, cv, validation)) > 1:
        raise ValueError("Give only one of --holdout, --cv and --validation.")
    if holdout is not None and not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and under 1. Got {holdout:g}.")
    if out is not None:
        check_output(out, [data, validation])
    family, parameters = find_family(model), parse_settings(settings or ())
    task = task or task_of_settings(parameters)
    if task is Task.ranking and group is None:
        raise ValueError("Ranking needs each row's query. Pass --group COLUMN.")
    progress = (lambda text: None) if quiet else terminal.progress

    source = (data, reading, Roles(target, weight, group, offset), task, ignore or (), categorical or ())
    with nullcontext(read_training(*source)) if scheduler is None else read_on_cluster(scheduler, *source) as table:
        defaults = {"random_state": seed} | ({"verbose": 0} if quiet else {})
        estimator = make_estimator(family, table.task, parameters, defaults)
        check_offset(estimator, table.roles)
        if weight is not None and not takes(estimator.fit, "sample_weight"):
            raise ValueError(f"{type(estimator).__name__} takes no --weight.")
        summary = (
            table.summarize(data, estimator) if isinstance(table, ClusterTable) else _summarize(data, table, estimator)
        )
        if not as_json:
            _show_table(summary, is_task_given=task is not None)

        started = time.monotonic()
        scored_on: str | None
        share = _DEFAULT_HOLDOUT if holdout is None else holdout
        if isinstance(table, ClusterTable):
            fitted, scored_on, scores = table.score(estimator, validation, cv, share, seed, progress)
        elif validation is not None:
            fitted, scored_on, scores = _fit_with_validation(estimator, table, validation, reading, progress)
        else:
            fitted, (scored_on, scores) = None, _score_on_own_rows(estimator, table, cv, share, seed, progress)
        if scores and not as_json:
            show_scores(f"\nScores on {scored_on}", scores, table.task)

        if out is None:
            terminal.note("No model was saved. Pass --out FILE to save one.")
        else:
            if fitted is None:
                progress(f"Fitting on all {summary['rows']:,} rows")
                fitted = table.fit(estimator) if isinstance(table, ClusterTable) else fit(estimator, table.rows)
            remember(fitted, table.roles, table.spellings, reading)
            fitted.save(out)
            if not as_json:
                terminal.show(f"\nSaved {out}: a {type(fitted).__name__} fitted on all {summary['rows']:,} rows.")
    if as_json:
        seconds = round(time.monotonic() - started, 3)
        terminal.show_json(summary | {"scored_on": scored_on, "scores": scores, "out": out, "seconds": seconds})


def _score_on_own_rows(
    estimator: Any, table: TrainingTable, folds: int | None, share: float, seed: int, progress: Callable[[str], None]
) -> tuple[str | None, Scores]:
    sets = held_out_sets(table.rows, folds, share, seed)
    if not sets:
        if share:
            terminal.note(
                f"There are too few {'groups' if table.roles.group else 'rows'} to hold some out for a score."
            )
        return None, {}
    scored_on = f"{folds} cross-validation folds" if folds else f"{np.count_nonzero(sets[0]):,} held-out rows"
    return scored_on, score_held_out(estimator, table.rows, sets, progress)


def _fit_with_validation(
    estimator: Any, table: TrainingTable, path: str, reading: ReadOptions, progress: Callable[[str], None]
) -> tuple[Any, str, Scores]:
    # The file is read as the model will read later ones, which takes no more of it than this outline.
    outline = clone(estimator)
    outline.schema_ = Schema(tuple(_as_column(name, column) for name, column in table.readings.items()), named=True)
    if table.task is Task.classification:
        outline.classes_ = np.array(sorted(set(table.rows.y.tolist())), table.rows.y.dtype)
    remember(outline, table.roles, table.spellings, reading)
    rows = read_for_model(path, reading, outline, table.roles.for_scoring(table.task), optional=("weight",))
    known = with_known_classes(rows, outline)
    if not len(known):
        raise ValueError(f"{display_name(path)} has none of the classes {listed(outline.classes_.tolist())}.")
    stops = stops_on_validation(estimator)
    progress(f"Fitting on all {len(table.rows):,} rows")
    fitted = fit(estimator, table.rows, known if stops else None)
    scored_on = f"{len(rows):,} rows of {display_name(path)}" + (" (which also chose when to stop)" if stops else "")
    return fitted, scored_on, score(fitted, rows, table.rows)


def _as_column(name: str, column: Reading) -> Column:
    return Column(name, column.kind, tuple(_levels(column)))


def _levels(column: Reading) -> list[Any]:
    if column.kind != "category":
        return []
    return pc.unique(column.values.cast(column.values.type.value_type).drop_null()).to_pylist()


def _summarize(path: str, table: TrainingTable, estimator: Any) -> dict[str, Any]:
    columns = []
    for name, column in table.readings.items():
        gaps = pc.sum(pc.is_null(column.values, nan_is_null=pa.types.is_floating(column.values.type))).as_py()
        levels = {"levels": len(_levels(column))} if column.kind == "category" else {}
        columns.append({"name": name, "kind": column.kind, **levels, "gaps": gaps, "remark": column.remark})
    classes = {"classes": sorted(set(table.rows.y.tolist()))} if table.task is Task.classification else {}
    return {
        "data": display_name(path),
        "rows": len(table.rows),
        "target": table.roles.target,
        "task": table.task,
        **classes,
        "model": type(estimator).__name__,
        "columns": columns,
        "other_columns": {name: why for name, why in table.unused.items() if why != "target"},
    }


def _show_table(summary: dict[str, Any], *, is_task_given: bool) -> None:
    terminal.show(f"Read {summary['rows']:,} rows of {summary['data']}:")
    columns = summary["columns"]
    # In a wide table, the plain columns of numbers are only counted.
    shown = [c for c in columns if len(columns) <= _MOST_LISTED_COLUMNS or c["kind"] != "number" or c["remark"]]
    lines = [[column["name"], column["kind"], _details(column, summary["rows"])] for column in shown]
    if len(shown) < len(columns):
        lines.append([f"({len(columns) - len(shown):,} columns)", "number", ""])
    terminal.show_table(lines + [[name, why, ""] for name, why in summary["other_columns"].items()])
    classes = summary.get("classes", [])
    task = f"classification into {listed(classes)}" if classes else summary["task"]
    could_differ = not is_task_given and not (classes and isinstance(classes[0], str | bool))
    hint = " (inferred; see --task)" if could_differ else ""
    if could_differ and "group" in summary["other_columns"].values():
        hint = " (inferred; to rank within the groups, pass --task ranking)"
    terminal.show(terminal.one_line(f"Target {summary['target']}: {task}{hint}"))


def _details(column: dict[str, Any], rows: int) -> str:
    parts = [_counted(column["levels"], "level")] if "levels" in column else []
    if column.get("levels") == rows > 20:
        parts.append("all different (an id? see --ignore)")
    parts += [_counted(column["gaps"], "gap")] if column["gaps"] else []
    return ", ".join(filter(None, [*parts, column["remark"]]))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
