"""A tree as text: if-then rules, one row's path, and an outline."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from aranya.data.table import column_of
from aranya.data.wording import MISSING, format_cell, format_count, format_table, printable
from aranya.explain.conditions import Condition, is_just_under
from aranya.explain.readable import ReadableTree
from aranya.model.model import model_of


@dataclass(frozen=True, eq=False)
class Rule:
    """The conditions that lead to a node, and what the tree says there.

    Attributes
    ----------
    conditions : tuple of Condition
    prediction : class or value
        For a booster's tree, what it adds to the raw score.
    rows : int
        How many training rows meet it.
    share : float
        Their share of the training weight.

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.rules(model)[0].rows
    2
    """

    conditions: tuple[Condition, ...]
    prediction: Any  # a class or a value; for a booster's tree, what it adds to the raw score
    value: np.ndarray = field(repr=False)  # class shares or values
    rows: int  # of the training rows
    share: float  # of their weight
    node: int
    outcome: str = field(repr=False)

    @property
    def test(self) -> str:
        """All conditions as text."""
        return " and ".join(condition.text(bracketed=len(self.conditions) > 1) for condition in self.conditions)

    def __str__(self) -> str:
        start = f"if {self.test} then" if self.conditions else "always"
        return f"{start} {self.outcome}  [{format_count(self.rows, 'row')}]"


class Rules(list[Rule]):
    """A tree's rules, of which each row meets exactly one. Prints as a rule on each line.

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.rules(model)
    if age <= 35 then 0 (100%)  [2 rows]
    if age > 35 then 1 (100%)  [2 rows]
    """

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    __repr__ = __str__


@dataclass(frozen=True, eq=False)
class Path(Rule):
    """The tests that one row passes, in order, each beside the row's own cell."""

    cells: tuple[str, ...]
    nodes: tuple[int, ...]

    def __str__(self) -> str:
        steps = [(str(condition), f"({cell})") for condition, cell in zip(self.conditions, self.cells, strict=True)]
        return f"{format_table(steps)}\nso {self.outcome}  [{format_count(self.rows, 'row')}]".lstrip()


def rules(model: Any, *, tree: int | None = None, max_depth: int | None = None, missing: Any = "auto") -> Rules:
    """Return a tree as if-then rules, one for each leaf, with the tests on each column merged.

    Parameters
    ----------
    model : fitted estimator or Model
    tree : int, optional
        Which of an ensemble's trees.
    max_depth : int, optional
        Deeper branches become one rule.
    missing : "auto", bool or list of columns, default "auto"
        Whose conditions say where missing values go. "auto" picks the columns where a split sends them to its
        smaller side.

    Returns
    -------
    Rules
        A list of `Rule`, which prints as a rule on each line.

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.rules(model)[0].test
    'age <= 35'
    """
    reader = ReadableTree(model, tree, missing)
    found = Rules()
    above: list[dict[str, Condition]] = []  # the merged conditions at each depth of the current path
    for node, depth, condition, ends in reader.walk(max_depth):
        merged = dict(above[depth - 1]) if depth else {}
        if condition is not None:
            earlier = merged.get(condition.column)
            merged[condition.column] = condition if earlier is None else earlier & condition
        above[depth:] = [merged]
        if ends:
            found.append(Rule(tuple(merged.values()), *_ending(reader, node)))
    return found


def row_path(model: Any, X: Any, row: int = 0, *, tree: int | None = None) -> Path:
    """Return the way that one row of `X` takes from the root to its leaf.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table
    row : int, default 0
    tree : int, optional
        Which of an ensemble's trees.

    Returns
    -------
    Rule
        Its conditions are in the order met, and it prints each beside the row's cell.

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.row_path(model, X, row=3).test
    'age > 35'
    """
    model = model_of(model).with_texts_of(X)
    reader = ReadableTree(model, tree, missing=False)
    inputs = model.encode_inputs(X)
    if not -inputs.shape[0] <= row < inputs.shape[0]:
        raise ValueError(f"X has {inputs.shape[0]} rows, so there is no row {row}.")
    schema = reader.schema
    inputs = inputs[[row]]
    parents = reader.tree.parents
    nodes = [int(reader.tree.apply(schema.derive(inputs))[0])]
    while nodes[-1]:
        nodes.append(int(parents[nodes[-1]]))
    nodes.reverse()
    sources = schema.feature_sources
    conditions = []
    cells = []
    for node, child in pairwise(nodes):
        values = {source: column_of(inputs, source)[0] for source in sources[reader.tree.feature[node]]}
        condition = reader.sides(node)[int(child == reader.tree.right[node])]
        conditions.append(replace(condition, says_missing=bool(np.isnan([*values.values()]).any())))
        cells.append(", ".join(format_cell(schema.columns[source], value) for source, value in values.items()))
    return Path(tuple(conditions), *_ending(reader, nodes[-1]), tuple(cells), tuple(nodes))


def _ending(reader: ReadableTree, node: int) -> tuple[Any, np.ndarray, int, float, int, str]:
    tree = reader.tree
    share = float(tree.cover[node] / tree.cover[0])
    return reader.prediction(node), reader.values[node], int(tree.rows[node]), share, node, reader.outcome(node)


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
    tree: int | None = None,
    missing: Any = "auto",
) -> str:
    """Return a tree as an indented outline, with the arguments and layout of scikit-learn's `export_text`.

    Parameters
    ----------
    decision_tree : fitted estimator or Model
    feature_names, class_names, max_depth, spacing, decimals, show_weights
        As in scikit-learn's `export_text`.
    tree : int, optional
        Which of an ensemble's trees.
    missing : "auto", bool or list of columns, default "auto"
        Whose conditions say where missing values go. "auto" picks the columns where a split sends them to its
        smaller side.

    Returns
    -------
    str

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.export_text(model).splitlines()[0]
    '|--- age <= 35.00'
    """
    if spacing < 1 or decimals < 0 or (max_depth or 0) < 0:
        raise ValueError("spacing must be at least 1, and decimals and max_depth at least 0.")
    model = model_of(decision_tree)
    if feature_names is None and not model.schema.named:
        feature_names = [f"feature_{index}" for index in range(len(model.schema.columns))]
    reader = ReadableTree(model, tree, missing, feature_names, class_names)

    def line(depth: int, text: str) -> str:
        return f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {printable(text)}\n"

    def numbers(values: np.ndarray) -> str:
        return f"[{', '.join(f'{value:.{decimals}f}' for value in values)}]"

    lines = []
    for node, depth, condition, ends in reader.walk(None if max_depth is None else max_depth + 1):
        if condition is not None:
            lines.append(line(depth - 1, _outline_test(condition, decimals)))
        if not ends:
            continue
        if reader.tree.left[node] >= 0:
            lines.append(line(depth, f"truncated branch of depth {_levels_under(reader, node)}"))
        elif reader.has_shares:
            weights = f"weights: {numbers(reader.values[node] * reader.tree.cover[node])} " * show_weights
            lines.append(line(depth, f"{weights}class: {reader.prediction(node)}"))
        else:
            lines.append(line(depth, f"value: {numbers(reader.values[node])}"))
    return "".join(lines)


def _outline_test(condition: Condition, decimals: int) -> str:
    bound = condition.low if condition.high is None else condition.high
    if bound is None or bound == np.inf or condition.is_date:
        return str(condition)
    or_missing = f" or {MISSING}" * (condition.missing and condition.says_missing)
    text = f"{0 if is_just_under(bound, '0') else bound:.{decimals}f}"
    signs = (">=", "< ") if is_just_under(bound, text) else ("> ", "<=")
    return f"{condition.column} {signs[condition.high is not None]} {text}{or_missing}"


def _levels_under(reader: ReadableTree, node: int) -> int:
    tree = reader.tree
    nodes = np.array([node])
    levels = 0
    while len(nodes):
        splits = nodes[tree.left[nodes] >= 0]
        nodes = np.concatenate([tree.left[splits], tree.right[splits]])
        levels += 1
    return levels
