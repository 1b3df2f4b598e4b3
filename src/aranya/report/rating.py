"""The section that shows the whole of a model that is a sum of tables."""

from functools import partial
from typing import Any

import numpy as np

from aranya import explain, plot
from aranya.data.wording import format_amount, format_count, format_list, quoted
from aranya.model.model import Model
from aranya.model.tables import NotAdditiveError
from aranya.report.page import Folded, Picture, Section, Table

_SIZE = (6.4, 3.6)
_INCHES_A_LEVEL = 0.17
_MOST_LISTED_CELLS = 300
_MOST_TABLES = 300


def rating_section(model: Model) -> Section | None:
    """A single tree has a section of its own."""
    if model.tree_sum is None or model.combine != "sum":
        return None
    try:
        found = explain.rating_tables(model)
    except NotAdditiveError:
        return None
    if not found.tables:
        return None
    tables = sorted(found.tables, key=lambda table: (len(table.bands), -_size(table).sum()))
    shown = tables[:_MOST_TABLES]
    parts: list[Any] = [_introduction(found) + f" These are the first {len(shown)}." * (len(shown) < len(tables))]
    parts.append([_picture(table) for table in shown])
    for table in shown:
        if len(table.bands) == 1 and len(table.bands[0].labels) <= _MOST_LISTED_CELLS:
            header, rows = table.as_text()
            parts.append(Folded(f"{table.name}, as a table", Table(header, rows, range(1, len(header)))))
    parts.append("The command “aranya tables MODEL --out tables.csv” writes every cell of every table.")
    return Section("The whole model", parts)


def _introduction(found: explain.RatingTables) -> str:
    count = format_count(len(found.tables), "table")
    start = found.intercept if found.base_rate is None else found.base_rate
    numbers = format_list([format_amount(number) for number in np.atleast_1d(start)], 6)
    if found.base_rate is None:
        subject = f" for {quoted(found.outputs[0])}" * found.model.is_binary
        text = f"A row's {found.scale}{subject} is exactly {numbers}, plus one value from each of these {count}."
    else:
        text = f"The prediction for a row is exactly {numbers}, times one relativity from each of these {count}."
    text += " Its exposure or offset comes on top." * bool(found.model.terms or found.model.needs_offset)
    return text + " Shading spans two standard errors to each side." * (found.tables[0].errors is not None)


def _size(table: explain.RatingTable) -> np.ndarray:
    """Return the mean size of a table's values, for each output."""
    sizes = np.abs(table.values).reshape(-1, len(table.outputs))
    return np.average(sizes, axis=0, weights=None if table.shares is None else table.shares.ravel())


def _picture(table: explain.RatingTable) -> Picture:
    """A pair is drawn for the output that it moves most."""
    output = table.outputs[_size(table).argmax()] if len(table.bands) == 2 else None
    height = max(_SIZE[1], 1 + _INCHES_A_LEVEL * min(30, len(table.bands[-1].levels or ())))
    return Picture.of(table.name, "", partial(plot.rating_table, table, output=output), (_SIZE[0], height))
