"""What a careful colleague would point out: leaks, ids, and rows that are the training ones or unlike them."""

import re
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import r2_score

from aranya.data.table import Matrix, Table, column_of
from aranya.data.wording import format_count, format_share
from aranya.evaluation import drift
from aranya.evaluation.truth import Truth, class_codes
from aranya.explain.lags import follows_only_the_past
from aranya.explain.models import class_lists
from aranya.explain.samples import draw_evenly, outcome_strata
from aranya.forests.cart import CartGrower, TreePlan, code_table
from aranya.growth.limits import Limits
from aranya.model.importance import gain_shares, has_importances
from aranya.model.model import Model

_FEWEST_ROWS = 40
_TRIED_ROWS = 6000
_TRIED_COLUMNS = 5
_TRIED_TARGETS = 10
_TRIED_CLASSES = 100
_SEARCHED_COLUMNS = 500
_LISTED = 4
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|key|index|unnamed)($|[^a-z])|[^a-z](no|nr|number)$)|[a-z]I[dD]$")


class Concern(NamedTuple):
    heading: str
    text: str

    def __str__(self) -> str:
        return f"{self.heading} {self.text}"


def reliance(model: Model) -> np.ndarray:
    """Return each column's share of the gain, or equal shares if the model doesn't tell."""
    count = len(model.schema.columns)
    shares = gain_shares(model, "gain") if has_importances(model) else np.zeros(count)
    return shares if shares.any() else np.full(count, 1 / count)


def about_rows(model: Model, X: Any, inputs: Matrix) -> list[Concern]:
    if drift.are_training_rows(model, inputs):
        text = "Scores on them are better than they will be on new rows. Judge the model on rows that it hasn't seen."
        return [Concern("These look like the training rows.", text)]
    if model.history.profile is None:
        return []
    drifts = drift.column_drifts(model, X)
    shares = reliance(model)
    found = sorted((index for index in drifts if drifts[index].has_drifted), key=lambda index: -shares[index])
    text = "; ".join(f"{drifts[index].change} (PSI {drifts[index].psi:.2f})" for index in found[:_LISTED]) + "."
    text += f" So do {format_count(len(found) - _LISTED, 'more column')}." * (len(found) > _LISTED)
    return [Concern("These rows differ from the training rows:", text)] * bool(found)


def leaks(model: Model, inputs: Matrix, truth: Truth) -> list[Concern]:
    """Find the main columns that give the target away by themselves."""
    random = np.random.RandomState(0)
    rows, factors = draw_evenly(outcome_strata(model, truth), _TRIED_ROWS, random)
    if len(rows) < _FEWEST_ROWS:
        return []
    weights = truth.weights[rows] * factors
    half = random.permutation(len(rows)) % 2 == 0
    targets = _targets(model, truth.take(rows))
    shares = reliance(model)
    of_timeline = (truth.timeline.time, *(truth.timeline.keys or ())) if truth.timeline else ()
    found = []
    for index in np.argsort(-shares, kind="stable")[:_TRIED_COLUMNS].tolist():
        column = model.schema.columns[index]
        if column.vocabulary or index in of_timeline:
            continue
        cells = column_of(inputs, index)
        is_category = column.kind == "category"
        explained = [_explained(cells[rows, None], is_category, target, weights, half) for target in targets]
        alone = max(explained)
        # A copy of the class with a few errors explains less, but then the model needs little else.
        needs_little_else = shares[index] >= 0.8 and len(shares) > 4
        if alone < (0.98 if not model.classes else 0.75 if needs_little_else else 0.95):
            continue
        if not _is_lag(model, truth, explained.index(alone), cells, is_category):
            text = (
                f"By itself it explains {format_share(alone)} of the variation in what is predicted. Check that it is "
                "known when a prediction is needed. If it is only filled in afterwards, leave it out and fit again."
            )
            found.append(Concern(f"{column.name} looks like a leak.", text))
    return found


def _is_lag(model: Model, truth: Truth, target: int, cells: np.ndarray, is_category: bool) -> bool:
    y = truth.y[:, target]
    if model.classes:
        if truth.stamps is None:  # undated tables often come class by class, which would pass for a series
            return False
        y = class_codes(y, class_lists(model)[target])
    if is_category:
        levels = np.unique(cells, return_inverse=True)[1]
        cells = (np.bincount(levels, y) / np.bincount(levels))[levels]
    return follows_only_the_past(cells, y, truth.stamps)


def ids(model: Model, X: Any, inputs: Matrix) -> list[Concern]:
    """Find the columns that name or number the rows."""
    n_rows = inputs.shape[0]
    if n_rows < _FEWEST_ROWS or not isinstance(inputs, np.ndarray):
        return []
    shares = reliance(model)
    table = Table(X)
    time = model.history.time_column
    found = []
    most = 2 * (n_rows + (model.history.profile.n_rows if model.history.profile else 0))
    for index in np.argsort(-shares, kind="stable")[:_SEARCHED_COLUMNS].tolist():
        column = model.schema.columns[index]
        cells = inputs[:_TRIED_ROWS, index]
        if column.kind == "category" and not (column.recurs or column.vocabulary):
            texts = model.schema.read_texts(table, [index])[:_TRIED_ROWS, 0].tolist()
            is_id = len(set(texts)) >= 0.98 * len(texts) and sum(" " in str(cell) for cell in texts) < len(texts) / 2
        elif column.kind == "number" and column.name != time and np.isfinite(cells).all() and not (cells % 1).any():
            distinct = len(np.unique(cells)) / len(cells)
            counts_off = np.ptp(cells) < most or (np.diff(cells) > 0).all()
            is_id = distinct >= 0.98 if _ID_NAME.search(column.name) else distinct == 1 and bool(counts_off)
        else:
            continue
        if is_id:
            text = "Nearly every row has a value of its own. "
            if shares[index] < 0.001:
                text += "The model makes little or no use of it, so it can be left out."
            else:
                text += f"It has {format_share(shares[index])} of the gain, which may not carry over to new rows. "
                text += "Leave it out and fit again."
            found.append(Concern(f"{column.name} looks like an id.", text))
    return found[:_LISTED]


def _targets(model: Model, truth: Truth) -> list[np.ndarray]:
    """Classes become a column each, and numbers their ranks, so that a few huge values don't decide."""
    if not model.classes:
        return [rankdata(target)[:, None] for target in truth.y.T[:_TRIED_TARGETS]]
    targets = [class_codes(*pair) for pair in zip(truth.y.T[:_TRIED_TARGETS], class_lists(model), strict=False)]
    return [np.equal.outer(codes, np.argsort(-np.bincount(codes))[:_TRIED_CLASSES]).astype(float) for codes in targets]


def _explained(cells: np.ndarray, is_category: bool, y: np.ndarray, weights: np.ndarray, half: np.ndarray) -> float:
    """Return the R² of a small tree on one column, where each half of the rows is predicted from the other."""
    if not np.ptp(y, axis=0).any():
        return 0.0
    plan = TreePlan(Limits(max(32, 2 * y.shape[1]), min_rows=2), n_outputs=y.shape[1])
    grower = CartGrower(code_table(cells, np.array([is_category]), None, 1), plan)
    predicted = np.empty(y.shape)
    for fitted in (half, ~half):
        tree = grower.grow(y, weights * fitted, 0, 1)
        predicted[~fitted] = tree.value[tree.apply(cells)][~fitted]
    return r2_score(y, predicted, sample_weight=weights, multioutput="variance_weighted")
