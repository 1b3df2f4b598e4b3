"""Keeps in a model only the derived features and the levels that it uses.

Other levels may be many, and private, as e-mail addresses are. One that no split names goes right at every split on its
column, and so does a level that the model doesn't know. Leaving it out therefore changes no prediction.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import compress

import numpy as np
import scipy.sparse

from aranya.data.cells import Level
from aranya.data.column import Column, infer_column
from aranya.data.communicator import SINGLE_WORKER, Communicator
from aranya.data.table import Table
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model
from aranya.model.terms import GroupIntercept, columns_read
from aranya.transforms.fitting import Specified

# Lists no longer than these are ordinary, and stay whole.
_RECURRING_LEVELS = 255
_OTHER_LEVELS = 8


def trim_levels(model: Model, keeps_idle_features: bool = False) -> Model:
    """Drop the unused levels of the long lists. A model that is meant to be continued may yet use an idle feature."""
    schema = model.schema
    long = {index for index in schema.of_kind("category") if not _is_ordinary(schema.columns[index])}
    others = [*(model.members.estimators if model.members else ()), *([] if model.start is None else [model.start])]
    inner_models = [other.model_ for other in others if isinstance(getattr(other, "model_", None), Model)]
    # Another library's estimator reads the user's own table, and may use any level.
    if not long or len(inner_models) < len(others):
        return model
    model = model if keeps_idle_features else _without_idle_features(model, long)
    long -= {source for feature in model.schema.derived if not feature.reads_text for source in feature.sources}
    long -= {column for term in model.terms for column in columns_read(term)}
    of_others = {level for inner in inner_models for column in inner.schema.columns for level in column.levels}
    spread = model.intervals.spread if model.intervals else None
    ensembles = [ensemble for ensemble in (model.ensemble, spread) if ensemble]
    kept = {}
    for index in long:
        levels = schema.columns[index].levels
        used = {
            code
            for ensemble in ensembles
            for code in ensemble.trees.categories[_is_of_column(ensemble, index)].tolist()
        }
        named = [level for code, level in enumerate(levels) if code in used or level in of_others]
        if len(named) < len(levels):
            kept[index] = _reading_alike(schema.columns[index], named)
    return _with_levels(model, kept)


def restore_levels(model: Model, tables: Iterable[Table], communicator: Communicator = SINGLE_WORKER) -> Model:
    """Give a model the levels of the tables that a warm start brings, so that new trees can use them."""
    schema = model.schema
    if schema.hashed_columns:
        return reduce(Model.with_texts_of, tables, model)
    categories = [index for index in schema.of_kind("category") if not _places_matter(schema.columns[index])]
    found: dict[int, set[Level]] = {index: set() for index in (schema.trimmed if schema.conventions else categories)}
    if not found:
        return model
    for table in (table for table in tables if not scipy.sparse.issparse(table.matrix)):
        places = schema.find_columns(table, model.name)
        for index, levels in found.items():
            column = schema.columns[index]
            in_table = infer_column(column.name, table.cells(places[index]), True).levels
            levels.update(level for level in in_table if np.isnan(column.code_of(level)))
    parts = communicator.gather(found)
    new_levels = {index: set().union(*(part[index] for part in parts)) for index in found}
    return _with_levels(
        model, {index: {*schema.columns[index].levels, *new} for index, new in new_levels.items() if new}
    )


def _places_matter(column: Column) -> bool:
    """Whether the levels' places are an order, or another library's codes."""
    return column.ordered or column.matching != "likeness"


def _is_ordinary(column: Column) -> bool:
    return _places_matter(column) or len(column.levels) <= (_RECURRING_LEVELS if column.recurs else _OTHER_LEVELS)


def _reading_alike(column: Column, used: list[Level]) -> set[Level]:
    """Return the used levels, and what else it takes for the column to read the same cells in the same way."""
    kept = set(used)
    if any(isinstance(level, str) for level in column.levels):
        # A stand-in says that the column holds text, and whether numbers may be given for it.
        if any(map(_is_number, column.levels)) and not any(
            isinstance(level, str) and _is_number(level) for level in used
        ):
            kept.add("0")
        elif not used:
            kept.add("")
    if not used or all(type(level) is int for level in column.levels):
        return kept
    shorter = replace(column, levels=_in_order(kept))
    # Any other level that the shorter list reads would pass for one of those.
    return kept | {level for level in column.levels if not math.isnan(shorter.code_of(level))}


def _is_number(level: Level) -> bool:
    return not isinstance(level, str) or level.lstrip("+-").replace(".", "", 1).isdigit()


def _in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def _without_idle_features(model: Model, columns: set[int]) -> Model:
    """Drop what is derived from these columns but never split on, since it would keep every level."""
    schema = model.schema
    ensemble = model.ensemble
    if ensemble is None or not schema.derived:
        return model
    n_columns = len(schema.columns)
    used = [schema.derived[place - n_columns] for place in set(ensemble.trees.feature.tolist()) if place >= n_columns]
    busy = {feature.sources for feature in used if not feature.reads_text}
    stays = [
        feature.reads_text or feature.sources in busy or columns.isdisjoint(feature.sources)
        for feature in schema.derived
    ]
    return _keeping_features(model, stays)


def without_unused_features(model: Model) -> Model:
    """Drop the features that the tuner offered and no tree splits on, so that prediction needn't compute them."""
    assert model.ensemble is not None
    used = set(np.unique(model.ensemble.trees.feature).tolist())
    features = enumerate(model.schema.derived, len(model.schema.columns))
    stays = [place in used or not isinstance(feature, Specified) for place, feature in features]
    return model if all(stays) else _keeping_features(model, stays)


def _keeping_features(model: Model, stays: list[bool]) -> Model:
    """`stays` has an entry for each derived feature."""
    schema = model.schema
    ensemble = model.ensemble
    assert ensemble is not None
    n_columns = len(schema.columns)
    trees = ensemble.trees.with_features(np.cumsum([True] * n_columns + stays) - 1)
    schema = replace(schema, derived=tuple(compress(schema.derived, stays)))
    model = replace(model, schema=schema, ensemble=replace(ensemble, trees=trees, n_features=schema.n_features))
    choices = model.history.choices
    return model.noting(choices=choices and {**choices, "derived_features": schema.feature_names[n_columns:]})


def _with_levels(model: Model, levels: Mapping[int, set[Level]]) -> Model:
    """Give columns other lists, which have every level that is split on. Both lists are sorted, so sets stay so."""
    if not levels:
        return model
    schema = model.schema
    columns = list(schema.columns)
    trimmed = set(schema.trimmed)
    new_codes = {}  # of each old level, and last of a missing value
    for index, kept in levels.items():
        old_levels = columns[index].levels
        columns[index] = replace(columns[index], levels=_in_order(kept))
        if not kept.issuperset(old_levels):
            columns[index] = replace(columns[index], recurs=False)  # unknown levels are now usual
            trimmed.add(index)
        places = {level: place for place, level in enumerate(columns[index].levels)}
        new_codes[index] = np.array([*(places.get(level, -1) for level in old_levels), len(places)], np.int32)

    def recoded(ensemble: Ensemble) -> Ensemble:
        categories = ensemble.trees.categories.astype(np.int32)
        for index, codes in new_codes.items():
            is_of_column = _is_of_column(ensemble, index)
            categories[is_of_column] = codes[categories[is_of_column]]
        terms = [term.recoded(new_codes) if isinstance(term, GroupIntercept) else term for term in ensemble.terms]
        return replace(ensemble, trees=ensemble.trees.with_categories(categories), terms=tuple(terms))

    derived = tuple(feature.recoded(new_codes) for feature in schema.derived)
    schema = replace(schema, columns=tuple(columns), derived=derived, trimmed=tuple(sorted(trimmed)))
    model = replace(model, schema=schema, ensemble=model.ensemble and recoded(model.ensemble))
    return model.with_intervals(model.intervals and replace(model.intervals, spread=recoded(model.intervals.spread)))


def _is_of_column(ensemble: Ensemble, column: int) -> np.ndarray:
    """Mark a column's entries in the trees' category sets."""
    return ensemble.trees.feature.repeat(ensemble.trees.category_counts) == column
