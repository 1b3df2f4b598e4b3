"""What the workers must agree on, from summaries of their partitions: columns, classes, weights and groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.data.cells import Labels, Level
from aranya.data.column import Column, category_column, refuse_numbers_as_text
from aranya.data.schema import Schema, column_indices
from aranya.data.table import Table
from aranya.data.targets import encode_classes, read_groups
from aranya.data.team import Item, Team

_PLURALS = {"category": "categories", "datetime": "dates"}


def gather_in_order(team: Team, by_partition: Mapping[int, Item]) -> dict[int, Item]:
    """Return every worker's items, in the order of the partitions that they come from."""
    items = {number: item for own in team.gather(by_partition) for number, item in own.items()}
    return {number: items[number] for number in sorted(items)}


@dataclass(frozen=True)
class Outline:
    """One partition's schema, and how often each level occurs in its columns of plain text."""

    schema: Schema
    text_counts: dict[int, dict[Level, int]]

    @classmethod
    def of(cls, table: Table, categorical: Any) -> "Outline":
        names = [table.name(index) for index in range(table.shape[1])]
        forced, text_counts = column_indices(categorical, names, "categorical_features"), {}
        for index in set(range(len(names))).difference(forced) if table.matrix is None else ():
            if isinstance(cells := table.cells(index), Labels) and not cells.declared:
                counts = np.bincount(cells.codes[cells.codes >= 0], minlength=len(cells.levels))
                text_counts[index] = dict(zip(cells.levels, counts.tolist(), strict=True))
        # Only the whole column can tell whether its text is numbers gone wrong.
        return cls(Schema.infer(table, [*forced, *text_counts]), text_counts)


def agree_on_schema(team: Team, own: Mapping[int, Outline]) -> Schema:
    outlines = gather_in_order(team, own)
    schemas = [outline.schema for outline in outlines.values()]
    for number, schema in zip(outlines, schemas, strict=True):
        if (schema.names, schema.named) != (schemas[0].names, schemas[0].named):
            raise ValueError(f"Partition {number} of X has other columns than the first, or has them in another order.")
    for index in sorted({index for outline in outlines.values() for index in outline.text_counts}):
        counts: Counter[Level] = Counter()
        for outline in outlines.values():
            counts.update(outline.text_counts.get(index, {}))
        _check_text(schemas[0].names[index], counts)
    columns = zip(*(schema.columns for schema in schemas), strict=True)
    return Schema(tuple(map(_merged_column, columns)), schemas[0].named)


def _check_text(name: str, counts: Mapping[Level, int]) -> None:
    levels = Labels(np.arange(len(counts)), list(counts), declared=False)
    try:
        refuse_numbers_as_text(name, levels, np.array(list(counts.values())))
    except ValueError as error:  # it counted levels for rows
        raise ValueError(re.sub(r"but row \d+ has", "but a row has", str(error), count=1)) from None


def _merged_column(columns: Sequence[Column]) -> Column:
    """A partition in which the column has only gaps says nothing of its kind."""
    filled = [column for column in columns if (column.levels if column.kind == "category" else not column.blank)]
    name, kinds = columns[0].name, {column.kind for column in filled}
    if kinds == {"category"}:
        return category_column(name, {level for column in filled for level in column.levels})
    if len(kinds) <= 1:
        return (filled or columns)[0]
    if kinds == {"number", "boolean"}:
        return Column(name)
    found = " and ".join(sorted({_PLURALS.get(kind, "numbers") for kind in kinds}))
    raise ValueError(f"Column {name!r} holds {found} in different partitions. Convert it to one type.")


def agree_on_classes(team: Team, own: Mapping[int, np.ndarray]) -> np.ndarray:
    labels = np.concatenate(list(gather_in_order(team, own).values()))
    return encode_classes(labels)[0] if labels.dtype == object else np.unique(labels)


def agree_on_weights(team: Team, weights: np.ndarray, name: str) -> np.ndarray | None:
    """Scale one worker's weights as `read_weights` would scale those of all."""
    positive = weights[weights > 0]
    count, total, zeros = team.sum(np.array([positive.size, positive.sum(), weights.size - positive.size]))
    if not count:
        raise ValueError(f"{name} is zero for every row. At least one weight must be non-zero.")
    highest = max(team.gather(positive.max(initial=0)))
    if highest <= 1 and team.all((positive == highest).all()):
        return (weights > 0).astype(np.float64) if zeros else None
    return weights / min(1.0, total / count)


def distinct_groups(labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a partition's group labels in order of first appearance, and each row's index among them."""
    codes = read_groups(labels, len(labels), name)
    return labels[np.unique(codes, return_index=True)[1]], codes


def agree_on_groups(team: Team, own: Mapping[int, np.ndarray], name: str) -> dict[int, np.ndarray]:
    """Number each partition's distinct labels in order of first appearance in the whole table."""
    distinct = gather_in_order(team, own)
    labels = np.concatenate(list(distinct.values()))
    ends = np.cumsum([len(part) for part in distinct.values()])
    return dict(zip(distinct, np.split(read_groups(labels, len(labels), name), ends[:-1]), strict=True))
