"""Trees as lists of nodes, with a short loop that walks them, for DuckDB.

DuckDB takes seconds and gigabytes to plan a large model's nested CASEs, and next to nothing to read a list.

A node is one integer with three fields: its feature's place in the row, its test, and its left child's place, which the
right child follows. A split on a set is negative, and its test is where its bits start. A leaf is its own left child,
and tests a constant.
"""

import numpy as np

from aranya.export.sql.dialects import DuckDB
from aranya.export.sql.emitter import Emitter
from aranya.export.sql.query import Value, combined
from aranya.export.sql.splits import SetFeature, Splits
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack

_MOST_BITS = 2**31  # `get_bit` takes an INTEGER


def sums_of_trees(emitter: Emitter, dialect: DuckDB, ensemble: Ensemble, splits: Splits) -> list[Value]:
    """Return the weighted sum of the trees for each output."""
    column = emitter.query.column
    trees = ensemble.trees
    row, cells = _row(emitter, dialect, splits, trees.missing_left)
    thresholds, bits, tests = _tests(splits)
    places, children = _layout(trees)
    is_split = trees.left >= 0

    child_bits = len(places).bit_length()
    test_bits = int(tests.max(initial=1)).bit_length()
    has_set = trees.category_counts > 0
    nodes = np.empty(len(places), np.int64)
    nodes[places[~is_split]] = places[~is_split] + 1
    nodes[places[is_split]] = (
        (np.where(has_set, -cells, cells) << (test_bits + child_bits)) | (tests << child_bits) | (children + 1)
    )

    node_list = column(Value(dialect.array(nodes)))
    threshold_list = column(Value(dialect.array(thresholds)))
    bit_string = column(Value(f"unhex('{np.packbits(bits).tobytes().hex()}')::BIT"))
    feature = f"(node >> {test_bits + child_bits})"
    test = f"((node >> {child_bits}) & {2**test_bits - 1})"
    child = f"(node & {2**child_bits - 1})"
    goes_right = (
        f"CASE WHEN node < 0 THEN get_bit({bit_string.sql}, ({test} + {row.sql}[1 - {feature}])::INTEGER) "
        f"ELSE ({row.sql}[1 + {feature}] > {threshold_list.sql}[1 + {test}])::INTEGER END"
    )
    step = f"lambda node, depth: {node_list.sql}[{child} + {goes_right}]"

    # Trees of one depth are walked together: before version 2, `list_reduce` is wrong if its lists differ in length.
    roots = nodes[trees.sizes.cumsum(dtype=np.int64) - trees.sizes]
    depths = np.array([tree.depths.max(initial=1) for tree in trees])
    walks = [
        f"list_transform({dialect.array(roots[depths == depth])}, "
        f"lambda root: list_reduce(range({depth}), {step}, root))"
        for depth in np.unique(depths).tolist()
    ]
    leaves = column(combined("flatten([" + ",\n  ".join(walks) + "])", row, node_list, threshold_list, bit_string))

    values = np.zeros((len(places), trees.width))
    values[places[~is_split]] = trees.value * ensemble.weights.repeat(trees.sizes // 2 + 1)[:, None]
    value_lists = [column(Value(dialect.array(of_output))) for of_output in values.T]
    first_outputs = ensemble.outputs[depths.argsort(kind="stable")]
    sums = [emitter.constant(0.0)] * ensemble.n_outputs
    for first_output in np.unique(first_outputs).tolist():
        chosen = dialect.array(np.flatnonzero(first_outputs == first_output) + 1)
        for output, value_list in enumerate(value_lists, first_output):
            total = f"list_sum(list_transform({chosen}, lambda tree: {value_list.sql}[{leaves.sql}[tree]]))"
            sums[output] = combined(total, leaves, value_list)
    return sums


def _row(emitter: Emitter, dialect: DuckDB, splits: Splits, missing_left: np.ndarray) -> tuple[Value, np.ndarray]:
    """Return a list of the features, after the leaves' constant, and the place that each split reads.

    A feature is listed once for each side that its missing values take. In DuckDB, NaN is above every number.
    """
    distinct, places = np.unique(2 * splits.feature + missing_left, return_inverse=True)
    features = [emitter.query.column(emitter.emit(feature.expression)[0]) for feature in splits.features]
    cells = [
        f"COALESCE({dialect.as_double(features[key // 2].sql)}, '{'-inf' if key % 2 else 'NaN'}')"
        for key in distinct.tolist()
    ]
    row = combined(f"[{', '.join([dialect.number(0.0), *cells])}]", *features)
    return emitter.query.column(row), places.astype(np.int64) + 1


def _tests(splits: Splits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all thresholds, all sets as a bit for each code that is set if it goes right, and each split's place."""
    n_bits = sum(len(feature.sets) * feature.n_codes for feature in splits.features if isinstance(feature, SetFeature))
    if n_bits >= _MOST_BITS:
        raise ValueError("This model's sets of categories are too large for DuckDB. Fit one with fewer leaves.")
    bits = np.ones(max(n_bits, 1), bool)
    thresholds = [0.0]  # the leaves'
    starts = []
    strides = []
    next_bit = 0
    for feature in splits.features:
        if isinstance(feature, SetFeature):
            starts.append(next_bit)
            strides.append(feature.n_codes)
            for codes in feature.sets:
                bits[next_bit + np.array(codes)] = False
                next_bit += feature.n_codes
        else:
            starts.append(len(thresholds))
            strides.append(1)
            thresholds += feature.thresholds.tolist()
    tests = np.array(starts, np.int64)[splits.feature] + np.array(strides, np.int64)[splits.feature] * splits.test
    return np.array(thresholds), bits, tests


def _layout(trees: TreeStack) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's place in an order that has siblings side by side, and the place of each split's left child."""
    sizes = trees.sizes.astype(np.int64)
    tree_of_split = np.arange(len(trees)).repeat(sizes // 2)
    roots = sizes.cumsum() - sizes
    children = 2 * np.arange(len(tree_of_split)) + tree_of_split + 1
    places = np.empty(len(trees.left), np.int64)
    places[roots] = roots
    places[roots[tree_of_split] + trees.left[trees.left >= 0]] = children
    places[roots[tree_of_split] + trees.right] = children + 1
    return places, children
