"""The last sections of a report: the columns, the fit and the settings."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from aranya import plot
from aranya.data.table import Matrix, column_of
from aranya.data.wording import format_cell, format_count, format_share
from aranya.explain.overview import facts, reading
from aranya.model.model import Model
from aranya.plot.curves import recorded_curves
from aranya.report.page import Folded, Picture, Section, Table

_LISTED_COLUMNS = 100
_OPEN_COLUMNS = 15
_WIDE = (8, 3.6)


def settings_section(model: Model) -> Section:
    return Section("The model and its settings", [Table((), [("Method", model.name), *facts(model).items()])])


def learning_section(model: Model) -> Section | None:
    if model.history.oob_curve is not None:
        caption = "Each training row is predicted by the trees that never saw it. "
        caption += "Once this is flat, more trees won't help."
        picture = Picture.of("Out-of-bag score", caption, partial(plot.oob_curve, model), _WIDE)
    elif curves := recorded_curves(model)[1]:
        choices = model.history.choices or {}
        caption = "As recorded while the model was fitted."
        if "validation" in curves:
            caption += " The validation rows were held out, and rounds past their best point only fit noise."
        if len(choices.get("members", ())) > 1:
            caption += " These curves are booster 1's."
        if choices.get("refitted_on_all_rows"):
            caption += " The model was then fitted again on all rows, so its own number of rounds may differ."
        picture = Picture.of("Learning curve", caption, partial(plot.learning_curve, model), _WIDE)
    else:
        return None
    return Section("How it learned", [[picture]])


def columns_section(model: Model, inputs: Matrix, order: list[int]) -> Section:
    schema = model.schema
    missing = missing_counts(inputs) / inputs.shape[0]
    rows = []
    for index in order[:_LISTED_COLUMNS]:
        column = schema.columns[index]
        cells = column_of(inputs, index)
        cells = cells[~np.isnan(cells)]
        if not len(cells) or column.vocabulary:
            span = ""
        elif column.kind in ("category", "boolean"):
            values, counts = np.unique(cells, return_counts=True)
            span = f"most often {format_cell(column, values[counts.argmax()])} ({counts.max() / inputs.shape[0]:.0%})"
        else:
            span = " to ".join(format_cell(column, value, 4) for value in (cells.min(), cells.max()))
        rows.append((column.name, reading(schema, index), span, format_share(missing[index]) if missing[index] else ""))
    text = "The most important come first. A category that the model never saw counts as missing."
    text += f" These are {len(rows)} of the {len(order):,} columns." * (len(rows) < len(order))
    header = ("Column", "Read as", "In these rows", "Missing")
    parts: list[Any] = [text, Table(header, rows[:_OPEN_COLUMNS], (3,))]
    if rest := rows[_OPEN_COLUMNS:]:
        parts.append(Folded(format_count(len(rest), "more column"), Table(header, rest, (3,))))
    return Section("How each column was read", parts)


def missing_counts(inputs: Matrix) -> np.ndarray:
    if scipy.sparse.issparse(inputs):
        return np.bincount(inputs.indices[np.isnan(inputs.data)], minlength=inputs.shape[1])
    return np.isnan(inputs).sum(axis=0)
