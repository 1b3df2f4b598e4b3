"""Finds the schema of a table from a summary of each of its partitions."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.cells import Labels, Level, as_labels
from aranya.data.column import Column, column_of_levels
from aranya.data.communicator import Communicator
from aranya.data.input_schema import NumberColumns
from aranya.data.schema import Schema
from aranya.data.selection import forced_categories
from aranya.data.table import Table

_PLURALS = {"category": "categories", "datetime": "dates"}


@dataclass(frozen=True)
class Summary:
    """One partition's schema, how often each level occurs in its categories, and which of those are plain text."""

    schema: Schema
    counts: dict[int, Counter[Level]]
    texts: set[int]

    @classmethod
    def of(cls, table: Table, categorical: Any, ignored: Collection[int] = ()) -> "Summary":
        names = [table.name(index) for index in range(table.shape[1])]
        forced = forced_categories(categorical, names)
        texts = set()
        for index in set(range(len(names))).difference(forced, ignored) if table.matrix is None else ():
            if isinstance(cells := table.cells(index), Labels) and not cells.declared:
                texts.add(index)
        # Only the whole column can tell whether its text is numbers or dates.
        schema = Schema.infer(table, [*forced, *texts], ignored)
        return cls(schema, {index: _count_levels(table, index) for index in schema.of_kind("category")}, texts)


def merge_schemas(summaries: dict[int, Summary]) -> Schema:
    """Return the schema that the whole table would have. `summaries` has one for each partition, by its number."""
    first = next(iter(summaries.values())).schema
    for number, summary in summaries.items():
        if (summary.schema.names, summary.schema.named) != (first.names, first.named):
            raise ValueError(f"Partition {number} of X has other columns than the first, or has them in another order.")
    if all(isinstance(summary.schema.columns, NumberColumns) for summary in summaries.values()):
        return first
    columns = (_merged_column(list(summaries.values()), index) for index in range(len(first.columns)))
    return replace(first, columns=tuple(columns))


def _merged_column(summaries: Sequence[Summary], index: int) -> Column:
    """A partition in which the column has only missing values says nothing of its kind."""
    columns = [summary.schema.columns[index] for summary in summaries]
    filled = [column for column in columns if (column.levels if column.kind == "category" else not column.blank)]
    name = columns[0].name
    kinds = {column.kind for column in filled}
    if kinds == {"category"}:
        counts: Counter[Level] = Counter()
        for summary in summaries:
            counts.update(summary.counts.get(index, {}))
        declared = not any(index in summary.texts for summary in summaries)
        return column_of_levels(name, list(counts), np.array(list(counts.values())), declared, lambda code: "a row")
    if kinds == {"datetime"} and len(zones := {column.zone for column in filled}) > 1:
        found = " and ".join(sorted(zone or "none" for zone in zones))
        raise ValueError(f"Column {name!r} has the time zones {found} in different partitions. Convert it to one.")
    if len(kinds) <= 1:
        return (filled or columns)[0]
    if kinds == {"number", "boolean"}:
        return Column(name)
    found = " and ".join(sorted({_PLURALS.get(kind, "numbers") for kind in kinds}))
    raise ValueError(f"Column {name!r} holds {found} in different partitions. Convert it to one type.")


def with_levels_of(schema: Schema, tables: Iterable[Table], communicator: Communicator) -> Schema:
    """Give each category the levels of all these tables, on every worker."""
    counts: dict[int, Counter[Level]] = {index: Counter() for index in schema.of_kind("category")}
    if not counts:
        return schema
    for table in tables:
        places = schema.find_columns(table, "the model")
        for index, counter in counts.items():
            counter.update(_count_levels(table, places[index]))
    columns = list(schema.columns)
    for index, counter in counts.items():
        total: Counter[Level] = sum(communicator.gather(counter), Counter())
        for number in (level for level in total if not isinstance(level, str)):
            columns[index].check_takes_number(number)
        columns[index] = column_of_levels(columns[index].name, list(total), np.array([*total.values()]), True, str)
    return replace(schema, columns=tuple(columns))


def _count_levels(table: Table, place: int) -> Counter[Level]:
    labels = as_labels(table.cells(place))
    return Counter(dict(zip(labels.levels, labels.counts().tolist(), strict=True)))
