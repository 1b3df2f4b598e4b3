"""Whether the classic families are any good on fresh rows, at their true defaults."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.ensemble
import sklearn.tree
from sklearn.base import is_classifier
from zoo import ALL, each, is_distilled, takes

import aranya

# Those that grow exact trees. The quantile forest's are the random forest's.
CLASSIC = [
    kind for kind in ALL if not kind.__name__.startswith(("Boosted", "Additive", "Hist", "RandomForestQuantile"))
]
SUPERVISED = [kind for kind in CLASSIC if not is_distilled(kind)]
REGRESSORS = [kind for kind in SUPERVISED if not is_classifier(kind())]
ROWS = 800
FRESH = 1000


def skill(kind, X, signal, rows=ROWS, **params):
    """R², or the share of a constant's mistakes that are avoided, on the rows after the first `rows`."""
    model = kind(random_state=0, **params)
    y = (signal > 0.5) * 1 if is_classifier(model) else signal
    score = model.fit(X[:rows], y[:rows]).score(X[rows:], y[rows:])
    return 1 - (1 - score) / min(y[rows:].mean(), 1 - y[rows:].mean()) if is_classifier(model) else score


def planted(name):
    """A frame whose column `x` decides a signal near 0 or 1, beside a column of noise."""
    random = np.random.default_rng(0)
    size = ROWS + FRESH
    u = random.random(size)
    level = random.integers(60, size=size)
    column, is_high = {
        "number": (u, u > 0.6),
        "skewed": (np.exp(40 * u), u > 0.6),
        "tied": (np.maximum(u - 0.7, 0).round(1), u > 0.75),
        "epoch seconds": (1.7e9 + level, level > 35),
        "boolean": (u > 0.6, u > 0.6),
        "missing": (np.where(u > 0.6, np.nan, level), u > 0.6),
        "date": (np.datetime64("2024-01-01", "s") + level * np.timedelta64(1, "D"), level > 35),
        "few levels": ([f"level {code % 6}" for code in level], level % 3 == 1),
        "many levels": ([f"level {code}" for code in level], level % 3 == 1),
    }[name]
    return pd.DataFrame({"noise": random.normal(size=size), "x": column}), is_high + 0.1 * random.normal(size=size)


@each(CLASSIC)
def test_a_signal_is_found_in_each_kind_of_column(kind):
    names = ["number", "skewed", "tied", "epoch seconds", "boolean", "missing", "date", "few levels", "many levels"]
    if is_distilled(kind):  # which is slow, and reads its columns as its teacher does
        names = names[-1:]
    skills = {name: skill(kind, *planted(name)) for name in names}
    assert min(skills.values()) > 0.8, skills


VARIANTS = [
    *((kind, {"criterion": "entropy"}) for kind in SUPERVISED if takes(kind, "class_weight")),
    *((aranya.DecisionTreeRegressor, {"criterion": name}) for name in ("absolute_error", "poisson")),
    *((aranya.RandomForestRegressor, {"criterion": name}) for name in ("absolute_error", "poisson")),
    (aranya.ExtraTreesRegressor, {"criterion": "poisson"}),
    *((aranya.AdaBoostRegressor, {"loss": name}) for name in ("square", "exponential")),
    *((aranya.GradientBoostingRegressor, {"loss": name}) for name in ("absolute_error", "huber", "quantile")),
    (aranya.GradientBoostingClassifier, {"loss": "exponential"}),
]


@pytest.mark.parametrize(("kind", "params"), VARIANTS, ids=lambda part: getattr(part, "__name__", str(part)))
@pytest.mark.parametrize("name", ["tied", "many levels"])
def test_a_signal_is_found_under_each_loss_when_most_targets_tie(kind, params, name):
    X, signal = planted(name)
    tie = 0.01 if params.get("criterion") == "poisson" else 0  # which allows no leaf of zeros alone
    assert skill(kind, X, np.where(signal > 0.5, signal, tie), **params) > 0.8


@cache
def noisy(rows):
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(rows + FRESH, 3)), columns=list("abc"))
    return X, (X["a"] + np.sin(2 * X["b"]) + 0.6 * random.normal(size=len(X))).to_numpy()


@each(CLASSIC)
def test_a_useless_or_copied_column_changes_little(kind):
    X, signal = noisy(1500)
    levels = np.random.default_rng(2).integers(450, size=len(X))
    expected = skill(kind, X, signal, 1500)
    columns = [f"level {code}" for code in levels], [f"id {row}" for row in range(len(X))], X["a"]
    for column in columns[: 1 if is_distilled(kind) else None]:
        assert skill(kind, X.assign(more=column), signal, 1500) > expected - 0.05


@each(REGRESSORS)
def test_rare_levels_with_a_real_signal_are_found_and_useless_ones_are_not(kind):
    X, signal = noisy(1500)
    random = np.random.default_rng(2)
    real, useless = random.integers(300, size=(2, len(X)))
    X = X.assign(real=pd.Categorical(real), useless=pd.Categorical(useless))
    assert skill(kind, X, signal + 6 * (real % 2), 1500) > 0.75


@each(SUPERVISED)
def test_another_container_gives_the_same_score(kind):
    X, signal = noisy(200)
    forms = [X.to_numpy(), scipy.sparse.csr_array(X), pl.from_pandas(X), pa.table(X)]
    assert {skill(kind, form, signal, 200) for form in forms} == {skill(kind, X, signal, 200)}


@each(SUPERVISED)
@pytest.mark.parametrize("target", ["normal", "skewed"])
def test_noise_is_fitted_no_worse_than_by_scikit_learn(kind, target):
    random = np.random.default_rng(3)
    levels = random.integers(100, size=1400)
    numbers = random.normal(size=1400)
    y = random.normal(size=1400)
    y = np.exp(y) - 1 if target == "skewed" else y
    theirs = getattr(sklearn.ensemble, kind.__name__, None) or getattr(sklearn.tree, kind.__name__)
    ours = skill(kind, pd.DataFrame({"level": pd.Categorical(levels), "x": numbers}), y, 400)
    assert 1 - ours < 1.2 * (1 - min(0, skill(theirs, numbers[:, None], y, 400)))


@each(REGRESSORS)
def test_a_useless_column_alone_is_no_worse_than_a_constant(kind):
    random = np.random.default_rng(4)
    X = pd.DataFrame({"level": pd.Categorical(random.integers(250, size=ROWS + FRESH))})
    assert skill(kind, X, random.normal(size=len(X))) > -0.05


@each([aranya.DecisionTreeClassifier, aranya.RandomForestClassifier, aranya.GradientBoostingClassifier])
def test_weights_that_follow_the_classes_lend_a_useless_column_no_signal(kind):
    X, signal = noisy(5000)
    X = X.assign(level=pd.Categorical(np.random.default_rng(2).integers(1500, size=len(X))))
    y = signal > 1.5
    assert kind(random_state=0).fit(X, y, np.where(y, 5.5, 1)).feature_importances_[-1] < 0.02


def test_histogram_trees_follow_a_long_tail():
    x = np.random.default_rng(0).lognormal(0, 1.5, (8000, 1))
    assert aranya.RandomForestRegressor(10, max_bins=255, random_state=0).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.95


@each([aranya.RandomForestRegressor, aranya.ExtraTreesRegressor])
def test_a_binned_forest_keeps_every_level(kind):
    random = np.random.default_rng(5)
    levels = random.integers(600, size=7000)
    X = pd.DataFrame({"level": pd.Categorical(levels), "x": random.random(len(levels))})
    exact, binned = (skill(kind, X, levels % 2 + X["x"], 6000, n_estimators=10, max_bins=bins) for bins in (None, 64))
    assert binned > max(0.5, exact - 0.05)
