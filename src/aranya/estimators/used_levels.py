"""A model keeps only the levels that it uses, so that a column of addresses or texts is not stored with it.

A level that no split names goes the way of the gaps, just as an unknown one does, so no prediction changes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from aranya.data.cells import Level
from aranya.data.column import Column, infer_column
from aranya.data.derived import LevelStatistic
from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.data.team import ALONE, Team
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack

_RECURRING_LEVELS, _OTHER_LEVELS = 255, 8  # lists no longer than these are ordinary, and stay whole


def trim_levels(model: Any) -> None:
    """Drop the unused levels of a fitted model's long lists."""
    schema: Schema = model.schema_
    long = {index for index in schema.of_kind("category") if not _is_ordinary(schema.columns[index])}
    members = vars(model).get("members_", []) + ([model.init_estimator_] if "init_estimator_" in vars(model) else [])
    # Another library's estimator reads the user's own table, and may use any level.
    if not long or not all(isinstance(getattr(member, "schema_", None), Schema) for member in members):
        return
    _drop_idle_statistics(model, long)
    long -= {source for feature in model.schema_.derived for source in feature.sources}
    of_members = {level for member in members for column in member.schema_.columns for level in column.levels}
    used = {index: np.zeros(len(schema.columns[index].levels), bool) for index in long}
    for trees in _stacks(vars(model).values()):
        for index, places in _set_places(trees, long):
            used[index][trees.categories[places]] = True
    kept = {}
    for index, marks in used.items():
        levels = schema.columns[index].levels
        named = [level for level, mark in zip(levels, marks.tolist(), strict=True) if mark or level in of_members]
        if len(named) < len(levels):
            kept[index] = _reading_alike(schema.columns[index], named)
    _set_levels(model, kept)


def restore_levels(model: Any, tables: Iterable[Table], team: Team = ALONE) -> None:
    """Give a trimmed model the levels of the tables that a warm start brings, so that new trees can use them."""
    schema: Schema = model.schema_
    if not schema.trimmed:
        return
    found: dict[int, set[Level]] = {index: set() for index in schema.trimmed}
    for table in (table for table in tables if not scipy.sparse.issparse(table.matrix)):
        places = schema.find_columns(table, type(model).__name__)
        for index, levels in found.items():
            column = schema.columns[index]
            own = infer_column(column.name, table.cells(places[index]), True).levels
            levels.update(level for level in own if np.isnan(column.code_of(level)))
    parts = team.gather(found)
    _set_levels(model, {i: set(schema.columns[i].levels).union(*(part[i] for part in parts)) for i in found})


def _is_ordinary(column: Column) -> bool:
    return len(column.levels) <= (_RECURRING_LEVELS if column.recurs else _OTHER_LEVELS)


def _reading_alike(column: Column, used: list[Level]) -> set[Level]:
    """Return the used levels, and what else it takes for the column to read the same cells in the same way."""
    kept = set(used)
    if any(isinstance(level, str) for level in column.levels):
        # A stand-in says that the column holds text, and whether numbers may be given for it.
        if any(map(_is_number, column.levels)) and not any(isinstance(own, str) and _is_number(own) for own in used):
            kept.add("0")
        elif not used:
            kept.add("")
    if not used:
        return kept
    shorter = replace(column, levels=_in_order(kept))
    return kept | {level for level in column.levels if not np.isnan(shorter.code_of(level))}  # or it would pass for one


def _is_number(level: Level) -> bool:
    return not isinstance(level, str) or level.lstrip("+-").replace(".", "", 1).isdigit()


def _in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def _drop_idle_statistics(model: Any, columns: set[int]) -> None:
    """Their keys would keep every level. A model that is meant to be continued may yet split on them."""
    schema: Schema = model.schema_
    if getattr(model, "warm_start", False) or not any(isinstance(own, LevelStatistic) for own in schema.derived):
        return
    ensemble, first = model.ensemble_, len(schema.columns)
    busy = {schema.derived[place - first].sources for place in set(ensemble.trees.feature.tolist()) if place >= first}
    stays = [own.sources in busy or columns.isdisjoint(own.sources) for own in schema.derived]
    numbers = np.cumsum([True] * first + stays) - 1
    trees = replace(ensemble.trees, feature=numbers[ensemble.trees.feature].astype(ensemble.trees.feature.dtype))
    model.schema_ = replace(schema, derived=tuple(own for own, stay in zip(schema.derived, stays, strict=True) if stay))
    model.ensemble_ = replace(ensemble, trees=trees, n_features=model.schema_.n_features)
    model.choices_ = model.choices_ | {"derived_features": model.schema_.feature_names[first:]}


def _set_levels(model: Any, levels: Mapping[int, set[Level]]) -> None:
    """Give columns other lists, which have every level that is split on. Both lists are sorted, so sets stay so."""
    if not levels:
        return
    schema, columns, codes = model.schema_, list(model.schema_.columns), {}
    for index, own in levels.items():
        columns[index] = replace(columns[index], levels=_in_order(own), recurs=False)  # unknown levels are now usual
        places = {level: place for place, level in enumerate(columns[index].levels)}
        codes[index] = np.array([places.get(level, -1) for level in schema.columns[index].levels], np.int32)

    def recoded(trees: TreeStack) -> TreeStack:
        categories = trees.categories.astype(np.int32)
        for index, places in _set_places(trees, codes):
            categories[places] = codes[index][categories[places]]
        return trees.with_categories(categories)

    vars(model).update({name: _with_stacks(value, recoded) for name, value in vars(model).items()})
    model.schema_ = replace(schema, columns=tuple(columns), trimmed=tuple(sorted({*schema.trimmed, *levels})))


def _set_places(trees: TreeStack, columns: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each column with a mask of its entries in `trees.categories`."""
    owners = trees.feature.repeat(trees.category_counts)
    return ((index, owners == index) for index in columns)


def _tree_holders(value: Any) -> dict[str, Any]:
    """Return the fields of a record, such as an ensemble or the intervals, that are trees or sums of them."""
    parts = {own.name: getattr(value, own.name) for own in fields(value)} if is_dataclass(value) else {}
    return {name: part for name, part in parts.items() if isinstance(part, Ensemble | TreeStack)}


def _stacks(values: Iterable[Any]) -> Iterator[TreeStack]:
    for value in values:
        yield from [value] if isinstance(value, TreeStack) else _stacks(_tree_holders(value).values())


def _with_stacks(value: Any, change: Callable[[TreeStack], TreeStack]) -> Any:
    if isinstance(value, TreeStack):
        return change(value)
    parts = _tree_holders(value)
    return replace(value, **{name: _with_stacks(part, change) for name, part in parts.items()}) if parts else value
