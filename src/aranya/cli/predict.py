"""`aranya predict`."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

import aranya
from aranya.cli import options, terminal
from aranya.cli.file_rows import FileRows, Roles, opened, read_side_columns
from aranya.cli.model_reader import ModelReader, check_offset, find_roles
from aranya.cli.options import FLAG, as_in_training, column_option, option, out_option
from aranya.cli.output import UNWRITTEN_TABLE_SUFFIXES, check_output, write_table
from aranya.cli.positive_class import with_options
from aranya.cli.reason_columns import ReasonColumns
from aranya.io.layout import ReadOptions
from aranya.model.model import Model, Task, model_of
from aranya.model.outputs.anomaly import Anomaly

_SECONDS_BETWEEN_COUNTS = 5


def predict(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    out: Annotated[str | None, out_option("FILE", "A .csv, .tsv, .parquet, .json or .jsonl file to write.")] = None,
    probabilities: Annotated[bool, option(FLAG, "Add each class's probability.", "--probabilities", "--proba")] = False,
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    reasons: Annotated[int | None, option("K", "Add each row's K main reasons, in plain words.", min=1)] = None,
    reasons_for: Annotated[
        str | None, option("CLASS", "Give only reasons that make this class likelier. Or pick a target.")
    ] = None,
    interval: Annotated[
        float | None, option("SHARE", "Add bounds that hold this share of targets, such as 0.9.")
    ] = None,
    quantile: Annotated[
        list[float] | None, option("LEVEL", "Add this quantile of the target, such as 0.9. Repeatable.", min=0, max=1)
    ] = None,
    survival_at: Annotated[
        list[float] | None, option("TIME", "Add the chance of lasting past this time. Repeatable.")
    ] = None,
    id: Annotated[list[str] | None, column_option("Copy this column to the output. Repeatable.")] = None,
    offset: options.Offset = None,
    verbatim: Annotated[
        bool, option(FLAG, "In CSV, put no apostrophe before text that looks like a formula.", "--verbatim")
    ] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Predict each row of a table, as CSV on standard output or in a file.

    Columns are matched by name, and rows are read in batches, so the table may be larger than memory.
    """
    out = None if out == "-" else out
    if out is not None:
        check_output(out, [model_file, data], UNWRITTEN_TABLE_SUFFIXES)
    model = model_of(aranya.load(model_file))
    kind = model.name
    if probabilities and model.task is not Task.classification:
        raise ValueError(f"--probabilities needs a classifier, and this is a {kind}.")
    if interval is not None and (model.task is not Task.regression or model.history.choices is None):
        raise ValueError(f"--interval needs a BoostedTreesRegressor, and this is a {kind}.")
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval must be between 0 and 1, such as 0.9. Got {interval:g}.")
    if interval is not None and model.intervals is None:
        raise ValueError(
            "This model has no intervals. They need early stopping, 10 held-out rows and one quantile at most."
        )
    if survival_at and model.task is not Task.survival:
        raise ValueError(f"--survival-at needs a BoostedTreesSurvival, and this is a {kind}.")
    model = with_options(model, positive, threshold)
    if reasons is None and reasons_for is not None:
        raise ValueError("--reasons-for needs --reasons K, the number of reasons to give.")
    explainer = None if reasons is None else ReasonColumns(model, reasons, reasons_for)
    roles = Roles(offset=offset or Roles.of(model).offset)
    check_offset(model, roles)
    count = 0
    is_silent = quiet or (not out and sys.stdout.isatty())

    def predictions() -> Iterator[pa.Table]:
        nonlocal count
        due = time.monotonic() + _SECONDS_BETWEEN_COUNTS
        for rows, ids, cells in _read_batches(data, reading, model, roles, id or ()):
            found = _predict_columns(model, rows, probabilities, interval)
            if quantile:
                values = model.predict_quantiles(rows.X, quantile, rows.offset)
                found |= {f"quantile_{level:.15g}": column for level, column in zip(quantile, values.T, strict=True)}
            if survival_at:
                chances = model.predict_survival(rows.X, survival_at, rows.offset)
                found |= {f"survival_{at:.15g}": column for at, column in zip(survival_at, chances.T, strict=True)}
            if explainer:
                found |= explainer.of(rows, cells)
            if clashes := [name for name in ids if name in found]:
                raise ValueError(f"--id {clashes[0]!r} has the name of a column of predictions. Rename it.")
            yield pa.table(ids | found)
            count += len(rows)
            if time.monotonic() > due and not is_silent and not sys.stderr.isatty():  # which has a bar
                terminal.progress(f"{count:,} rows so far")
                due = time.monotonic() + _SECONDS_BETWEEN_COUNTS

    with terminal.progress_bar(is_silent):
        write_table(predictions(), out, as_json=as_json, verbatim=verbatim)
    if out and not quiet:
        terminal.progress(f"Wrote {count:,} predictions to {out}")


def _read_batches(
    path: str, reading: ReadOptions, model: Model, roles: Roles, ids: Sequence[str]
) -> Iterator[tuple[FileRows, dict[str, pa.Array], Mapping[str, pa.Array]]]:
    """Yield the rows, their ids, and their cells as the file has them."""
    with opened(path, as_in_training(reading, model), [*model.schema.names, *ids]) as table:
        roles = find_roles(table, roles)
        id_names = table.find_listed(ids, "for --id")
        source = ModelReader(table, reading, model, [*id_names, *roles.given().values(), *table.source.not_features])
        for batch in table.batches(source.columns):
            rows = FileRows(source.features(batch), None, **read_side_columns(source.reader, batch, roles))
            yield rows, {name: _plain(batch.columns[name]) for name in id_names}, batch.columns
        source.reader.remark_on_unseen()


def _plain(cells: pa.Array) -> pa.Array:
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    return cells.cast(pa.string()) if cells.type in (pa.large_string(), pa.string_view()) else cells


def _predict_columns(model: Model, rows: FileRows, probabilities: bool, interval: float | None) -> dict[str, Any]:
    offset = rows.offset
    columns = {}
    if model.task is Task.classification:
        outputs = list(zip(model.classes, model.probabilities_by_target(rows.X, offset), strict=True))
        for output, (classes, shares) in enumerate(outputs):
            suffix = f"_{output}" if outputs[1:] else ""
            chosen = model.decision_rule.choose(shares)
            columns[f"prediction{suffix}"] = pa.array(classes.tolist()).take(chosen)
            if probabilities:
                columns |= {f"probability{suffix}_{label}": shares[:, place] for place, label in enumerate(classes)}
        return columns
    values: np.ndarray = model.predict(rows.X, offset)
    if isinstance(model.output, Anomaly):
        columns |= {"prediction": model.output.labels(values), "anomaly_score": values}
    elif values.ndim == 1:
        columns["prediction"] = values
    else:
        names = [f"quantile_{level:g}" for level in list(model.quantiles)]
        columns |= zip(names or [f"prediction_{output}" for output in range(values.shape[1])], values.T, strict=True)
    if interval is not None:
        columns["lower"], columns["upper"] = model.predict_interval(rows.X, interval, offset).T
    return columns
