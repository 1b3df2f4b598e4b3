"""The core's boosting loop gives the plain loop's boosters, bit for bit, and so does its refit of given trees."""

from dataclasses import fields, replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from aranya import losses
from aranya.boosting.booster import train_booster
from aranya.boosting.callbacks import Callback
from aranya.boosting.cpu import _share_threads
from aranya.boosting.fold import Fold
from aranya.boosting.params import BoosterParams
from aranya.boosting.refit import Splits
from aranya.data.binning import bin_table
from aranya.data.rows import Rows
from aranya.growth.stopping import StoppingRule
from aranya.losses.log_link import MeanOnLogLink, QuantileOnLogLink
from aranya.losses.ranking import LambdaRank
from aranya.losses.several import SeveralTargets
from aranya.losses.survival import Cox
from aranya.validation.splits import Split

CATEGORICAL = np.array([False, False, False, True, False])
PARAMS = BoosterParams(n_estimators=12, learning_rate=0.4, max_leaf_nodes=9, min_samples_leaf=5, seed=3)


class EveryRound(Callback):
    """Notes whether the rounds came with their trees, as only the plain loop's do."""

    def __init__(self, needs_every_round, threads=None):
        self.needs_every_round = needs_every_round
        self.threads = threads
        self.saw_trees = []

    def after_round(self, latest, progress):
        self.saw_trees.append(bool(latest.members))

    def free_threads(self):
        return self.threads and self.threads[len(self.saw_trees) % len(self.threads)]


def targets_for(loss, signal, rng):
    noisy = signal + rng.normal(size=len(signal))
    if isinstance(loss, SeveralTargets):
        return {
            "y": noisy,
            "outcomes": np.column_stack([targets_for(loss.each, signal, rng)["y"] for _ in loss.scales]),
        }
    if isinstance(loss, Cox):
        return {"y": noisy, "outcomes": np.column_stack([np.exp(noisy).round(1), rng.random(len(noisy)) < 0.7])}
    if isinstance(loss, LambdaRank):
        return {"y": 1.0 * np.digitize(noisy, [0, 1, 2]), "groups": np.arange(len(noisy)) // 20}
    if loss.link in ("logistic", "softmax"):
        return {"y": 1.0 * np.digitize(noisy, np.arange(max(1, loss.n_outputs - 1)) / 2)}
    return {
        "y": np.exp(noisy / 2) if loss.link.endswith("exp") else noisy.round(1)
    }  # rounded, so that rows sit on a kink


def make_fold(loss, n_rows=1500, weighted=False, sparse=False, seed=0, max_bins=255):
    """The first column is constant, so that the grower numbers the features differently."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    X[:, 0] = 0
    X[:, 3] = rng.integers(0, 12, n_rows)
    signal = X[:, 1] + np.sin(2 * X[:, 2]) * (X[:, 3] % 3) + (X[:, 4] > 0.5)
    X[:, 2:4][rng.random((n_rows, 2)) < 0.1] = np.nan
    table = scipy.sparse.csr_array(np.where(np.abs(X) < 0.5, 0, X)) if sparse else X
    rows = Rows(table, weight=rng.uniform(0.2, 3, n_rows) if weighted else None, **targets_for(loss, signal, rng))
    binned = bin_table(table, CATEGORICAL & (not sparse), max_bins, None, 1)
    held_out = np.arange(n_rows) // 20 % 5 == 0
    return Fold(loss, 1.0, rows, binned).divided(Split(~held_out, held_out), features=True)


def assert_same(first, second):
    for field in fields(first.ensemble.trees):
        arrays = [getattr(booster.ensemble.trees, field.name) for booster in (first, second)]
        assert_array_equal(*arrays, strict=True, err_msg=field.name)
    for name in ("outputs", "rounds", "baseline"):
        assert_array_equal(getattr(first.ensemble, name), getattr(second.ensemble, name), strict=True)
    for name in ("n_rounds", "train_curve", "validation_curve", "validation_raw"):
        assert_array_equal(getattr(first, name), getattr(second, name), strict=True, err_msg=name)
    np.testing.assert_equal(first.score_curves, second.score_curves)


def both_ways(fold, params, splits=None):
    callbacks = [EveryRound(needs_every_round=True), EveryRound(needs_every_round=False)]
    plain, fused = (train_booster(fold, params, [callback], splits) for callback in callbacks)
    assert all(callbacks[0].saw_trees) and not any(callbacks[1].saw_trees)
    assert_same(plain, fused)
    return fused


SEVERAL_OUTPUTS = [
    losses.SoftmaxLoss(9),
    SeveralTargets(losses.SquaredError(), tuple(np.linspace(0.3, 2, 9))),
    SeveralTargets(losses.LogLoss(), (1.0, 1.0)),
    SeveralTargets(losses.Poisson(), (0.5, 2.0)),
]
LOSSES = [
    losses.SquaredError(),
    losses.LogLoss(),
    losses.Poisson(),
    losses.Gamma(),
    losses.Tweedie(1.3),
    losses.AbsoluteError(),
    losses.Huber(),
    losses.Huber(quantile=0.001),
    losses.Quantile((0.9,)),
    losses.Quantile((0.1, 0.5, 0.7)),
    MeanOnLogLink(),
    QuantileOnLogLink(losses.AbsoluteError()),
    QuantileOnLogLink(losses.Quantile((0.2, 0.8))),
    LambdaRank(),
    Cox(),
    *SEVERAL_OUTPUTS,
]
CASES = [*((loss, False) for loss in LOSSES), *((loss, True) for loss in SEVERAL_OUTPUTS)]
every_loss = pytest.mark.parametrize(("loss", "vector_leaves"), CASES, ids=lambda case: type(case).__name__)


@every_loss
@pytest.mark.parametrize("weighted", [False, True])
def test_every_loss_gives_the_plain_loops_booster(loss, vector_leaves, weighted):
    fold = make_fold(loss, weighted=weighted)
    params = replace(PARAMS, vector_leaves=vector_leaves)
    both_ways(fold, params)
    monotone = () if vector_leaves else (0, 1, -1, 0, 1)
    both_ways(fold, replace(params, subsample=0.7, l1_regularization=0.5, max_features=0.6, monotone=monotone))


@pytest.mark.parametrize("loss", [losses.LogLoss(), losses.Huber(), losses.AbsoluteError()], ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_table_on_threads_that_come_and_go(loss, weighted, monkeypatch):
    fold = make_fold(loss, 90_000, weighted)
    params = replace(PARAMS, n_estimators=4, subsample=0.9)
    expected = both_ways(fold, params)
    monkeypatch.setattr("aranya.boosting.booster._SECONDS_A_CALL", 0)
    callback = EveryRound(needs_every_round=False, threads=[1, 3, 2])
    assert_same(expected, train_booster(fold, params, [callback]))
    assert len(callback.saw_trees) == 4


@pytest.mark.parametrize("loss", [losses.SoftmaxLoss(3), losses.Quantile((0.1, 0.5, 0.7))], ids=repr)
def test_a_round_of_two_trees_side_by_side_and_one_shared(loss):
    fold = make_fold(loss, 120_000)
    params = replace(PARAMS, n_estimators=2, subsample=0.9)
    assert _share_threads(fold.binned, outputs=3, threads=2) == (2, 2)
    assert_same(both_ways(fold, replace(params, threads=2)), train_booster(fold, params))


@pytest.mark.parametrize(
    "rule", [StoppingRule(3), StoppingRule(3, 0.01), StoppingRule(3, 0, 0.02), StoppingRule(3, 1e-3, windowed=True)]
)
def test_early_stopping_keeps_the_same_rounds(rule):
    booster = both_ways(make_fold(losses.SquaredError()), replace(PARAMS, n_estimators=200, early_stopping=rule))
    assert booster.n_rounds == booster.validation_curve.argmin() + 1 <= len(booster.validation_curve) < 200


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("leaves", "sparse"), [(9, False), (256, False), (400, False), (9, True)])
def test_held_out_rows_reach_the_leaves_that_their_values_do(leaves, sparse):
    fold = make_fold(losses.SquaredError(), 3000, sparse=sparse)
    booster = train_booster(fold, replace(PARAMS, max_leaf_nodes=leaves, min_samples_leaf=1, subsample=0.8))
    assert booster.ensemble.trees[0].n_leaves == leaves
    assert_array_equal(booster.validation_raw.T, booster.ensemble.raw(fold.validation_rows.features))
    errors = booster.ensemble.raw(fold.rows.features)[:, 0] - fold.rows.y
    assert_allclose(booster.train_curve[-1], np.mean(errors**2) / 2)


def test_a_subclass_of_a_built_in_loss_keeps_the_plain_loop():
    class Doubled(losses.SquaredError):
        def gradient(self, y, raw):
            return 2 * (raw - y)

    callback = EveryRound(needs_every_round=False)
    train_booster(make_fold(Doubled()), PARAMS, [callback])
    assert callback.saw_trees == [True] * PARAMS.n_estimators


def test_the_first_round_is_grown_whatever_the_deadline():
    booster = train_booster(make_fold(losses.LogLoss()), replace(PARAMS, deadline=-1.0))
    assert booster.n_rounds == 1 and booster.ran_out_of_time


@every_loss
def test_a_refit_on_the_same_rows_changes_nothing_and_goes_on_alike(loss, vector_leaves):
    fold = make_fold(loss, weighted=True)
    params = replace(PARAMS, vector_leaves=vector_leaves, monotone=() if vector_leaves else (0, 1, 0, 0, 0))
    first_rounds = train_booster(fold, replace(params, n_estimators=7)).ensemble
    assert_same(both_ways(fold, params, Splits(first_rounds, params.learning_rate)), train_booster(fold, params))


@pytest.mark.parametrize(("n_rows", "sparse", "threads"), [(60, False, 1), (2000, True, 1), (70_000, False, 3)])
def test_a_refit_on_other_rows_and_bins_takes_newton_steps(n_rows, sparse, threads):
    loss = losses.LogLoss()
    splits = train_booster(make_fold(loss, sparse=sparse, max_bins=40), PARAMS).ensemble
    fold = make_fold(loss, n_rows, weighted=True, sparse=sparse, seed=1)
    params = replace(PARAMS, n_estimators=8, subsample=0.5, threads=threads)
    refitted = both_ways(fold, params, Splits(splits, 0.2)).ensemble
    assert_array_equal(refitted.trees.feature, splits.first_rounds(8).trees.feature)

    rows = fold.rows
    raw = np.full(len(rows), refitted.baseline[0])
    for tree in refitted.trees:
        leaves = tree.apply(rows.features)
        cover, gradient, hessian = (
            np.bincount(leaves, rows.weight * values, tree.n_nodes)
            for values in (1, loss.gradient(rows.y, raw), loss.hessian(rows.y, raw))
        )
        values = -0.2 * gradient / (hessian + 1)
        assert_allclose(tree.value[tree.is_leaf, 0], values[tree.is_leaf], atol=1e-9)
        assert_allclose(tree.cover[tree.is_leaf], cover[tree.is_leaf])
        assert tree.rows[0] == len(rows)
        raw += values[leaves]


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_grown_rounds_take_their_own_learning_rate(vector_leaves):
    fold = make_fold(losses.SoftmaxLoss(3))
    params = replace(PARAMS, n_estimators=3, vector_leaves=vector_leaves)
    splits = Splits(train_booster(fold, replace(params, n_estimators=2)).ensemble, 0.1)
    slow, fast = (both_ways(fold, replace(params, learning_rate=rate), splits).ensemble for rate in (0.2, 0.4))
    for number, slow_tree, fast_tree in zip(slow.rounds, slow.trees, fast.trees, strict=True):
        assert_array_equal(fast_tree.value, slow_tree.value * (2 if number == 2 else 1))


def test_a_refit_keeps_a_threshold_of_minus_infinity():
    X = np.repeat([-np.inf, 0.0, 1.0], 30)[:, None]
    rows = Rows(X, np.repeat([5.0, 0.0, 1.0], 30))
    fold = Fold(losses.SquaredError(), 1.0, rows, bin_table(X, np.zeros(1, bool), 255, None, 1))
    grown = train_booster(fold, PARAMS)
    assert -np.inf in grown.ensemble.trees.threshold
    assert_same(train_booster(fold, PARAMS, splits=Splits(grown.ensemble, PARAMS.learning_rate)), grown)


def test_trees_of_another_shape_are_refused():
    splits = train_booster(make_fold(losses.LogLoss()), PARAMS).ensemble
    with pytest.raises(ValueError, match="rounds of 3"):
        train_booster(make_fold(losses.SoftmaxLoss(3)), PARAMS, splits=Splits(splits, 0.1))
