"""Trees as nested CASEs, for SQLite and PostgreSQL.

Each number is first turned into its bin among its thresholds, and each category into a bit. A threshold is then written
once, a split is a short test of integers, and no test meets NULL.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from aranya.export.sql.dialects import BranchingDialect
from aranya.export.sql.emitter import Emitter
from aranya.export.sql.query import Value, combined, in_groups
from aranya.export.sql.splits import LEVELS_A_MASK, NumberFeature, SetFeature, Splits
from aranya.model.ensemble import Ensemble
from aranya.model.tree import Tree

_MAX_NESTING = 8  # SQLite's parser has a stack of 100, and each level takes 6

# Takes a threshold's or a set's index, whether missing values go left, and whether to be true of the left side.
Condition = Callable[[int, bool, bool], str]


def sums_of_trees(emitter: Emitter, dialect: BranchingDialect, ensemble: Ensemble, splits: Splits) -> list[Value]:
    """Return the weighted sum of the trees for each output."""
    columns: list[Value] = []
    conditions = []
    for feature in splits.features:
        if isinstance(feature, SetFeature):
            read, condition = _set_condition(emitter, dialect, feature)
        else:
            read, condition = _number_condition(emitter, dialect, feature)
        columns += read
        conditions.append(condition)

    by_output: list[list[str]] = [[] for _ in range(ensemble.n_outputs)]
    first_split = 0
    for tree, weight, first_output in zip(ensemble.trees, ensemble.weights, ensemble.outputs.tolist(), strict=True):
        nodes = np.flatnonzero(~tree.is_leaf).tolist()
        of_tree = slice(first_split, first_split + len(nodes))
        first_split = of_tree.stop
        tests = zip(nodes, splits.feature[of_tree].tolist(), splits.test[of_tree].tolist(), strict=True)
        by_node = {node: (conditions[feature], test) for node, feature, test in tests}
        for output, values in enumerate(tree.value.T * weight, first_output):
            by_output[output].append(_case(dialect, tree, values.tolist(), by_node))

    sums = []
    for cases in by_output:
        sql = in_groups(cases or [dialect.number(0.0)], lambda group: "(" + "\n  + ".join(group) + ")")
        sums.append(combined(dialect.sum_of_trees(sql), *columns))
    return sums


def _number_condition(
    emitter: Emitter, dialect: BranchingDialect, feature: NumberFeature
) -> tuple[Sequence[Value], Condition]:
    """Return the column of bins, and its tests. A missing value is below every bin, and its `abs` is the last."""
    (value,) = emitter.emit(feature.expression)
    value = emitter.query.column(value)
    if not feature.is_bin:
        count = dialect.count_below(value.sql, feature.thresholds)
        value = emitter.query.column(combined(f"COALESCE({count}, -{len(feature.thresholds)})", value))

    def condition(threshold: int, missing_left: bool, is_left: bool) -> str:
        operand = value.sql if missing_left or feature.is_bin else f"abs({value.sql})"
        return f"{operand}<{threshold + 1}" if is_left else f"{operand}>{threshold}"

    return [value], condition


def _set_condition(
    emitter: Emitter, dialect: BranchingDialect, feature: SetFeature
) -> tuple[Sequence[Value], Condition]:
    """Return the columns with the code's bit and, if one mask can't hold all codes, its mask. And their tests."""
    column = emitter.query.column
    code = column(emitter.emit(feature.expression)[0])
    bit = column(combined(f"CAST(1 AS BIGINT) << CAST({code.sql} % {LEVELS_A_MASK} AS INTEGER)", code))
    which_mask = column(combined(f"{code.sql} / {LEVELS_A_MASK}", code))
    has_one_mask = feature.n_codes <= LEVELS_A_MASK

    def mask_of(codes: Sequence[int]) -> str:
        masks: dict[int, int] = defaultdict(int)
        for member in codes:
            masks[member // LEVELS_A_MASK] |= 1 << member % LEVELS_A_MASK
        if has_one_mask:
            return str(masks[0]) if masks[0] < 2**10 else dialect.compared(str(masks[0]), bit.sql)
        branches = " ".join(f"WHEN {number} THEN {mask}" for number, mask in masks.items())
        return f"CASE {which_mask.sql} {branches} ELSE 0 END"

    written = [mask_of(codes) for codes in feature.sets]

    def condition(place: int, missing_left: bool, is_left: bool) -> str:
        return f"{bit.sql}&{written[place]}{'>' if is_left else '='}0"

    return [bit] if has_one_mask else [bit, which_mask], condition


def _case(dialect: BranchingDialect, tree: Tree, values: list[float], tests: dict[int, tuple[Condition, int]]) -> str:
    """Write a tree of one value to a leaf.

    The larger side of each split goes on as further WHENs, and only the smaller is nested. So a tree of any depth
    nests no deeper than the logarithm of its size.
    """
    left = tree.left.tolist()
    right = tree.right.tolist()
    missing_left = tree.missing_left.tolist()
    n_leaves = [1] * tree.n_nodes
    for node in reversed(tests):
        if n_leaves[left[node]] == n_leaves[right[node]] == 1 and values[left[node]] == values[right[node]]:
            values[node] = values[left[node]]  # as for one class of many, where most leaves are 0
        else:
            n_leaves[node] = n_leaves[left[node]] + n_leaves[right[node]]

    def branches(node: int, nesting: int, given: str) -> tuple[list[str], int]:
        """Return the WHENs for a subtree, each starting with the conditions `given`, and the leaf that is left."""
        whens = []
        while n_leaves[node] > 1:
            condition, test = tests[node]
            is_left = n_leaves[left[node]] <= n_leaves[right[node]]
            holds = given + condition(test, missing_left[node], is_left)
            smaller, node = (left[node], right[node]) if is_left else (right[node], left[node])
            if nesting == _MAX_NESTING:
                inner, smaller = branches(smaller, nesting, f"{holds} AND ")
                whens += inner
            whens.append(f"WHEN {holds} THEN {written(smaller, nesting + 1)}")
        return whens, node

    def written(node: int, nesting: int) -> str:
        if n_leaves[node] == 1:
            return dialect.leaf(values[node], sets_type=node == 0)
        whens, last = branches(node, nesting, "")
        return f"CASE {' '.join(whens)} ELSE {dialect.leaf(values[last], sets_type=True)} END"

    return written(0, 1)
