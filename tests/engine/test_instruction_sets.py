"""Each table of kernels gives the baseline's bits."""

import functools

import numpy as np
import pytest

import aranya
from aranya import _core
from aranya.explain import shap_values

BOOSTING = {"n_estimators": 4, "max_leaf_nodes": 100, "early_stopping": False, "subsample": 0.9}
FOREST = {"n_estimators": 2}
# The estimator, its parameters, the rows, and the classes or else minus the outputs.
CASES = {
    "wide bins": (aranya.BoostedTreesClassifier, BOOSTING, 3001, 3),
    "narrow words": (aranya.BoostedTreesClassifier, BOOSTING, 70_001, 2),
    "words without Hessians": (aranya.BoostedTreesRegressor, BOOSTING, 40_003, -1),
    "long words": (aranya.BoostedTreesRegressor, BOOSTING | {"loss": "poisson", "max_bins": 40}, 40_003, -1),
    "gini": (aranya.RandomForestClassifier, FOREST, 2001, 4),
    "entropy": (aranya.RandomForestClassifier, FOREST | {"criterion": "entropy"}, 2001, 4),
    "squares": (aranya.RandomForestRegressor, FOREST, 2001, -1),
    "poisson": (aranya.RandomForestRegressor, FOREST | {"criterion": "poisson"}, 2001, -1),
    "outputs": (aranya.RandomForestRegressor, FOREST, 1001, -9),
    "random entropy": (aranya.ExtraTreesClassifier, FOREST | {"criterion": "entropy"}, 2001, 4),
    "random poisson": (aranya.ExtraTreesRegressor, FOREST | {"criterion": "poisson"}, 2001, -2),
}


def outcome(case, instructions):
    """The bytes of a model's predictions and SHAP values."""
    kind, params, rows, classes = CASES[case]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 11)).astype(np.float32)
    if case != "narrow words":  # which need finely binned features
        X[:, 7:] = np.clip(np.round(X[:, 7:] * 2), 0, [1, 1, 3, 9])
        X[rng.random(rows) < 0.1, 1] = np.nan
    signal = X[:, [0]] * X[:, [2]] + X[:, [7]] + rng.normal(size=(rows, max(1, -classes)))
    y = signal.argsort(axis=0).argsort(axis=0) * classes // rows if classes > 0 else np.abs(signal).round()
    before = _core.instruction_set()
    assert _core.use_instruction_set(instructions)
    try:
        model = kind(random_state=0, n_jobs=1, **params).fit(X, y.squeeze())
        unseen = X[:777] + np.float32(0.1)
        predictions = model.predict_proba(unseen) if classes > 0 else model.predict(unseen)
        return predictions.tobytes(), shap_values(model, unseen[:70]).values.tobytes()
    finally:
        _core.use_instruction_set(before)


@functools.cache
def outcome_of_baseline(case):
    return outcome(case, "baseline")


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("case", CASES)
def test_a_model_has_the_same_bits_as_another_fit_on_the_baseline(case):
    assert outcome(case, _core.instruction_set()) == outcome_of_baseline(case)
