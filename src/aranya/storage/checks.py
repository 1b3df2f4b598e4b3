"""All that the compiled core and the encoders take on trust. Each check raises ValueError with the cause."""

import math
import re
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from aranya.data.cells import Kind
from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.feature import Derived
from aranya.data.input_schema import NumberColumns
from aranya.data.levels import MATCHERS
from aranya.data.schema import Schema
from aranya.data.words import Vocabulary
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS
from aranya.model.stack import TreeStack
from aranya.transforms.combination import Combination

MAX_SOURCES = 1000  # of one derived feature
_SHORT_FLOATS = {"gain": np.float32, "rarities": np.float32, "value": np.float16}
MAX_NODES = 2**31 - 1
MAX_FEATURES = 2**30 - 1
MAX_SPARSE_COLUMNS = 2**26  # a file only states their number, but loading takes memory for each

_KINDS = get_args(Kind)


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def is_index(value: Any, size: float) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < size


def check_array(owner: Any, name: str, kinds: str, *shape: int | None) -> np.ndarray:
    """Return a field after checking its type and shape. None allows any length, and most floats must be float64."""
    array = getattr(owner, name)
    label = f"{type(owner).__name__}.{name}"
    require(isinstance(array, np.ndarray), f"{label} is not an array")
    floats = (np.float64, _SHORT_FLOATS.get(name, np.float64))
    is_exact = array.dtype.kind != "f" or array.dtype in floats
    require(array.dtype.kind in kinds and is_exact, f"{label} has the wrong type, {array.dtype}")
    sides_match = all(wanted in (None, side) for wanted, side in zip(shape, array.shape, strict=False))
    require(array.ndim == len(shape) and sides_match, f"{label} has the wrong shape, {array.shape}")
    return array


def check_finite(owner: Any, name: str, *shape: int | None) -> np.ndarray:
    array = check_array(owner, name, "if", *shape)
    require(np.isfinite(array).all(), f"{type(owner).__name__}.{name} holds NaN or infinity")
    return array


def _within(array: np.ndarray, low: int, high: int) -> bool:
    return array.size == 0 or (low <= int(array.min()) and int(array.max()) <= high)


def check_trees(trees: TreeStack) -> None:
    sizes = check_array(trees, "sizes", "i", None)
    left = check_array(trees, "left", "i", None)
    require(0 < len(sizes) <= len(left) <= MAX_NODES, f"there must be a tree, and at most {MAX_NODES:,} nodes")
    require(_within(sizes, 1, len(left)) and (sizes & 1).all(), "a tree's size is not a positive odd number")
    require(sizes.sum(dtype=np.int64) == len(left), "the trees' sizes don't add up to the number of nodes")
    splits = (len(left) - len(sizes)) // 2
    leaves = len(left) - splits
    _check_children(sizes.astype(np.int64), left, check_array(trees, "right", "i", splits))

    require(_within(check_array(trees, "feature", "i", splits), 0, MAX_FEATURES), "a feature index is out of range")
    require(not np.isnan(check_array(trees, "threshold", "if", splits)).any(), "a threshold is NaN")
    check_array(trees, "missing_left", "b", splits)
    check_array(trees, "gain", "if", splits)
    _check_category_sets(trees, splits)

    width = check_finite(trees, "value", leaves, None).shape[1]
    require(width > 0, "the leaves have no values")
    require(len(check_finite(trees, "inner_value", None, width)) in (0, splits), "only some splits have values")
    require(check_finite(trees, "cover", leaves).min() >= 0, "a leaf's weight is negative")
    require(check_array(trees, "rows", "i", leaves).min() >= 0, "a leaf's row count is negative")
    check_array(trees, "impurity", "if", leaves)


def _check_children(sizes: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """With every child after its parent, and one parent for each node but the root, there can be no cycle."""
    require(_within(left, -1, MAX_NODES) and _within(right, 1, MAX_NODES), "a child index is out of range")
    roots = sizes.cumsum() - sizes
    split_counts = sizes // 2
    is_split = left >= 0
    counted = np.add.reduceat(is_split, roots, dtype=np.int32)
    require((counted == split_counts).all(), "a tree doesn't have one more leaf than it has splits")
    parents = np.flatnonzero(is_split)
    starts = roots.repeat(split_counts)
    ends = (roots + sizes).repeat(split_counts)
    reached = np.zeros(len(left), bool)
    reached[roots] = True
    for side in (left[parents], right):
        children = starts + side
        require((children < ends).all(), "a child index is out of range")
        require((children > parents).all(), "a child doesn't come after its parent, which could make a cycle")
        reached[children] = True
    require(reached.all(), "a node has two parents")


def _check_category_sets(trees: TreeStack, splits: int) -> None:
    counts = check_array(trees, "category_counts", "i", splits)
    levels = check_array(trees, "categories", "i", None)
    fits = _within(counts, 0, min(len(levels), MAX_NODES)) and counts.sum(dtype=np.int64) == len(levels)
    require(fits, "the category sets' sizes don't add up to their levels")
    require(_within(levels, 0, MAX_NODES), "a category level is out of range")
    has_set = counts > 0
    rises = levels[1:] > levels[:-1]
    rises[counts[has_set].cumsum(dtype=np.int64)[:-1] - 1] = True  # from one set to the next
    require(rises.all(), "a category set is not sorted")
    require(not trees.missing_left[has_set].any(), "a category split sends missing values left")


def check_ensemble(ensemble: Ensemble) -> None:
    trees = ensemble.trees
    require(isinstance(trees, TreeStack), "an ensemble has no trees")
    require(is_index(ensemble.n_features, MAX_FEATURES + 1), f"there are not 0 to {MAX_FEATURES:,} features")
    require(_within(trees.feature, 0, ensemble.n_features - 1), "a feature index is out of range")
    check_finite(ensemble, "weights", len(trees))
    n_outputs = len(check_finite(ensemble, "baseline", None))
    outputs, rounds = (check_array(ensemble, name, "i", len(trees)) for name in ("outputs", "rounds"))
    require(_within(outputs, 0, n_outputs - trees.width), "an output index is out of range")
    require(_within(rounds, 0, len(trees) - 1) and (rounds[1:] >= rounds[:-1]).all(), "the rounds are out of order")
    require(isinstance(ensemble.link, str) and ensemble.link in LINKS, f"the link {ensemble.link!r} is unknown")
    require(n_outputs == 1 or "logistic" not in ensemble.link, "a logistic link has more than one output")
    require(isinstance(ensemble.divisor, Real) and 0 < ensemble.divisor < math.inf, "the divisor is not positive")


def check_features(ensemble: Any, level_counts: np.ndarray) -> None:
    """Check an ensemble against the table that it reads, which has so many levels in each column."""
    require(isinstance(ensemble, Ensemble), "the trees are missing")
    require(ensemble.n_features == len(level_counts), "the trees and the schema differ in their number of features")
    trees = ensemble.trees
    limits = level_counts[trees.feature.repeat(trees.category_counts)]
    require((trees.categories < limits).all(), "a category set has a level that its column lacks")


def check_column(column: Column) -> None:
    levels = column.levels
    require(isinstance(column.name, str) and column.kind in _KINDS, "a column has no name, or an unknown kind")
    require(type(levels) is tuple and (column.kind == "category" or not levels), "a column's levels are malformed")
    are_plain = all(isinstance(level, str | int | float) and level == level for level in levels)
    require(are_plain and len(set(levels)) == len(levels), "a column's levels are not distinct plain values")
    has_zone = isinstance(column.zone, str) and column.kind == "datetime"
    require(has_zone or column.zone in (None, ""), "a column's time zone is malformed")
    require(column.spelling is None or _is_spelling(column.spelling), "a column's spelling is malformed")
    require(column.prose in ("", "free", "recurring"), "a column's kind of text is unknown")
    has_words = isinstance(column.vocabulary, Vocabulary) and column.kind == "category"
    require(has_words or column.vocabulary is None, "a column's vocabulary is malformed")
    require(column.ordered is False or (column.ordered is True and levels), "only categories are ordered")
    is_matched = column.matching in MATCHERS and (column.matching == "likeness" or levels)
    if is_matched and column.matching == "codes":
        is_matched = all(is_index(level, 2**31) for level in levels[1:]) and levels == (-1, *sorted(levels[1:]))
    require(is_matched, "a column's levels don't suit the way that they are matched")


def check_conventions(conventions: Conventions) -> None:
    flags = ("underscores", "codes_in_arrays", "absent_is_missing", "rounds_integers")
    are_flags = all(type(getattr(conventions, name)) is bool for name in flags)
    ends = conventions.missing_range
    is_range = type(ends) is tuple and [*map(type, ends)] in ([], [float, float])
    are_columns = type(conventions.missing_range_columns) in (tuple, type(None))
    require(are_flags and is_range and are_columns, "the conventions are malformed")


def check_vocabulary(vocabulary: Vocabulary) -> None:
    terms = vocabulary.terms
    are_terms = type(terms) is tuple and all(type(term) is str for term in terms) and 0 < len(terms) == len(set(terms))
    require(are_terms, "a vocabulary's terms are not distinct strings")
    require(type(vocabulary.keeps_symbols) is bool, "a vocabulary's tokenizer is unknown")
    rarities = check_finite(vocabulary, "rarities", len(terms))
    require(rarities.dtype == np.float32 and _within(rarities, 1, 100), "a vocabulary's weights are out of range")


def _is_spelling(spelling: Any) -> bool:
    forms = {
        "decimal": "[.,]",
        "unit": ".+",
        "clock": "hours|minutes",
        "date_order": "dmy|mdy|ymd",
        "last_year": r"\d+",
        "offsets": "local",
        "magnitudes": "suffixes",
        "largest_fraction": r"\d+(\.\d+)?(e[-+]\d+)?",
    }
    return isinstance(spelling, dict) and all(
        key in forms and isinstance(value, str) and re.fullmatch(forms[key], value) for key, value in spelling.items()
    )


def check_combination(combination: Combination) -> None:
    require(combination.is_well_formed(), "a counter's combination is malformed")


def check_number_columns(columns: NumberColumns) -> None:
    fits = is_index(columns.size, MAX_SPARSE_COLUMNS + 1) and columns.size > 0
    require(fits, f"a sparse table doesn't have 1 to {MAX_SPARSE_COLUMNS:,} columns")


def check_schema(schema: Schema) -> None:
    columns = schema.columns
    is_whole = type(columns) in (tuple, NumberColumns) and type(schema.derived) is tuple and type(schema.named) is bool
    require(is_whole, "the schema is malformed")
    if not isinstance(columns, NumberColumns):
        require(columns and all(isinstance(column, Column) for column in columns), "the schema has no columns")
        require(len(set(schema.names)) == len(columns), "two columns have the same name")
    categories = schema.of_kind("category")
    are_known = all(is_index(index, len(columns)) and index in categories for index in schema.trimmed)
    require(type(schema.trimmed) is tuple and are_known, "a trimmed column is not one of categories")
    are_known = type(schema.ignored) is tuple and all(is_index(index, len(columns)) for index in schema.ignored)
    require(are_known and len(set(schema.ignored)) < max(1, len(columns)), "an ignored column is out of range")
    require(
        schema.has_date_index is False or (schema.has_date_index is True and schema.named), "the index is malformed"
    )
    if schema.conventions is not None:
        is_whole = isinstance(schema.conventions, Conventions)
        are_known = is_whole and all(
            is_index(at, len(columns)) for at in schema.conventions.missing_range_columns or ()
        )
        require(are_known, "the conventions are malformed")
    require(all(isinstance(feature, Derived) for feature in schema.derived), "a derived feature is of an unknown kind")
    require(len({feature.reads_hashes for feature in schema.derived}) < 2, "counters are mixed with other features")
    for feature in schema.derived:
        sources = feature.sources
        are_in_range = (
            type(sources) is tuple
            and 0 < len(sources) <= MAX_SOURCES
            and all(is_index(at, len(columns)) for at in sources)
        )
        require(are_in_range, "a source column is out of range")
        require(
            feature.suits([columns[at] for at in sources]),
            f"a {feature.tag} is malformed, or doesn't match its columns",
        )
