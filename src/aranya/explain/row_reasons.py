"""The main reasons for each row's prediction, in plain words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from aranya.data.table import Table
from aranya.data.targets import read_offset
from aranya.data.wording import format_cell, printable
from aranya.explain.hybrids import as_dense
from aranya.explain.models import output_index
from aranya.explain.reason_wording import change, fact, subjects
from aranya.explain.shap_game import Game, quadrature
from aranya.model.links import LINKS, LOG_LINKS, softmax
from aranya.model.model import Model

Direction: TypeAlias = Literal["both", "raises", "lowers"]

_VALUES_AT_ONCE = 2**23
_NOISE = 1e-10  # of a row's largest effect: what rounding leaves of none
_SLOPE_POINTS = 48
_SHORTEST_MOVE = 1e-6


@dataclass(frozen=True, slots=True)
class Reason:
    """What one column does to one row's prediction. `str(reason)` is the sentence.

    Attributes
    ----------
    column : str
        The column's name.
    value : str or None
        The row's cell as text, or None if it is missing.
    output : str
        The class or target that it speaks of.
    effect : float
        The change in the probability or the prediction. For a model that multiplies, such as one of counts or of
        risks, it is the relative change: 0.2 for 20% more.
    text : str
        The sentence.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"rooms": [1, 2]}, [100, 150])
    >>> [[reason]] = aranya.explain.reasons(model, {"rooms": [2]})
    >>> reason.column, reason.value, round(reason.effect)
    ('rooms', '2', 25)
    """

    column: str
    value: str | None
    output: str
    effect: float
    text: str

    def __str__(self) -> str:
        return self.text


def reasons(
    model: Any,
    X: Any,
    k: int = 3,
    *,
    output: Any = None,
    direction: Direction = "both",
    background: Any = None,
    offset: Any = None,
    n_jobs: int | None = None,
) -> list[list[Reason]]:
    """Give the columns that move each row's prediction most, as sentences in the table's own names and values.

    Parameters
    ----------
    model : fitted estimator or Model
        Any sum of trees.
    X : table
        The rows to explain.
    k : int, default 3
        The most reasons for a row. A column with no effect is never given, so there may be fewer.
    output : class or name, optional
        What to speak of. By default: the positive one of two classes, the predicted one of more, and the middle one
        of several quantiles. A model of several targets needs it, as a name or a position.
    direction : {"both", "raises", "lowers"}, default "both"
        Give only the columns that raise that output, or only those that lower it.
    background : table, optional
        Rows to compare with, such as approved applications. By default, the training rows. See `shap_values`.
    offset : array-like, optional
        As in `predict`. It moves the probabilities that the effects start from, and is never itself a reason.
    n_jobs : int, optional
        The number of threads, by default the model's.

    Returns
    -------
    list of list of Reason
        For each row, largest effect first.

    Examples
    --------
    >>> import aranya
    >>> X = {"income": [20, 20, 60, 60, 60], "home": ["rented", "owned", "rented", "rented", "owned"]}
    >>> model = aranya.DecisionTreeClassifier().fit(X, ["late", "paid", "paid", "paid", "paid"])
    >>> for reason in aranya.explain.reasons(model, X, output="late", background=X)[0]:
    ...     print(reason)
    income is 20, which raises the chance of 'late' by 50 percentage points
    home is rented, which raises the chance of 'late' by 30 percentage points
    """
    game = Game(model, X, background, n_jobs, "reasons")
    return reasons_in(game, k, output, direction, offset, lambda at: game.model.schema.read_texts(Table(X), [at])[:, 0])


def reasons_in(
    game: Game, k: int, output: Any, direction: Direction, offset: Any, written: Callable[[int], Any]
) -> list[list[Reason]]:
    """`written(index)` gives a category column's cells as text, since the model has no name for those new to it."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1. Got {k!r} instead.")
    if direction not in ("both", "raises", "lowers"):
        raise ValueError(f"direction must be 'both', 'raises' or 'lowers'. Got {direction!r} instead.")
    model = game.model
    columns = model.schema.columns
    written = cache(written)
    topics = list(subjects(model).items())
    chosen = _chosen_output(model, output)
    starts = _starts(game, offset)

    def reason(row: int, index: int, place: int, cell: float, effect: float) -> Reason:
        column = columns[place]
        name, subject = topics[index]
        if math.isnan(cell):
            value = written(place)[row] if column.kind == "category" else None
        else:
            value = format_cell(column, cell)
        text = printable(f"{fact(column, value)}, which {change(model, subject, effect)}")
        return Reason(column.name, value, name, effect, text)

    found = []
    step = max(1, _VALUES_AT_ONCE // (len(columns) * game.n_outputs))
    for first in range(0, len(starts), step):
        rows = slice(first, first + step)
        outputs, effects = _effects(model, starts[rows], game.solve(rows) / model.decision_scale, chosen)
        sizes = np.abs(effects) if direction == "both" else effects if direction == "raises" else -effects
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :k]
        counts = (np.take_along_axis(sizes, order, 1) > _NOISE * np.abs(effects).max(axis=1, keepdims=True)).sum(axis=1)
        effects = np.take_along_axis(np.expm1(effects) if model.link in LOG_LINKS else effects, order, 1)
        cells = np.take_along_axis(as_dense(game.inputs[rows]), order, 1)
        by_row = zip(*(array.tolist() for array in (outputs, counts, order, cells, effects)), strict=True)
        for row, (index, count, *parts) in enumerate(by_row, first):
            found.append([reason(row, index, *details) for details in islice(zip(*parts, strict=True), count)])
    return found


def _chosen_output(model: Model, output: Any) -> int | None:
    """Return the place among `subjects` to speak of, or None for each row's predicted class."""
    names = list(subjects(model))
    if output is None and model.n_targets == 1:
        if model.classes:
            return model.positive_class if model.is_binary else None
        if model.quantiles:
            return int(np.abs(np.array(model.quantiles) - 0.5).argmin())
    return output_index(names, output)


def _starts(game: Game, offset: Any) -> np.ndarray:
    """Return the raw scores that the rows have before any column counts."""
    model = game.model
    starts = game.base_values / model.decision_scale
    if offset is None and model.needs_offset and model.classes:
        raise ValueError("This model was fitted with offset=, so its probabilities and their reasons need one too.")
    if offset is not None and model.combine != "sum":
        raise ValueError(f"A {model.name} takes no offset.")
    return starts if offset is None else starts + read_offset(offset, len(starts), game.n_outputs)


def _effects(model: Model, starts: np.ndarray, values: np.ndarray, chosen: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's output, and the columns' effects on it, or on its logarithm for a model that multiplies.

    SHAP values are scaled by the link's mean slope between the start and the row's raw score. Those of log odds then
    add up to the change in probability.
    """
    rows = np.arange(len(values))
    link = LINKS[model.link]
    moves = values.sum(axis=1)
    # Rounded, so that the error of summing SHAP values doesn't break a tie otherwise than `predict` does.
    outputs = link(starts + moves).round(12).argmax(axis=1) if chosen is None else np.full(len(values), chosen)
    if model.link == "softmax":
        return outputs, (values * _softmax_slopes(starts, moves, outputs)[:, None]).sum(axis=2)
    effects = values[rows, :, np.minimum(outputs, values.shape[2] - 1)]  # two classes may have one score
    if model.link not in ("identity", "sorted", "nonnegative", "sorted_nonnegative", *LOG_LINKS):
        middles = starts + moves / 2
        halves = np.maximum(np.abs(moves) / 2, _SHORTEST_MOVE)
        effects *= ((link(middles + halves) - link(middles - halves)) / (2 * halves))[rows, outputs, None]
    return outputs, effects


def _softmax_slopes(starts: np.ndarray, moves: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the mean slope of each row's output probability in every raw score, on the line from the start."""
    rows = np.arange(len(starts))
    slopes = np.zeros_like(starts)
    for position, weight in zip(*quadrature(_SLOPE_POINTS), strict=True):
        shares = softmax(starts + position * moves)
        weighted_share = weight * shares[rows, outputs]
        shares[rows, outputs] = 0
        slopes -= weighted_share[:, None] * shares
        slopes[rows, outputs] += weighted_share * shares.sum(axis=1)
    return slopes
