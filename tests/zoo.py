"""Every public estimator behind one way to fit and compare, for tests that hold for all of them."""

from numbers import Real

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import aranya
from aranya.estimators.base import Estimator

PUBLIC = [
    value for value in map(vars(aranya).get, aranya.__all__) if isinstance(value, type) and issubclass(value, Estimator)
]
ALL = [kind for kind in PUBLIC if kind is not aranya.IsolationForest]  # that learn a target


def is_distilled(kind):
    return kind.__name__.startswith("BornAgain")


def is_additive(kind):
    return kind.__name__.startswith("Additive")


def is_ranker(kind):
    return kind.__name__.endswith("Ranker")


def is_survival(kind):
    return kind.__name__.endswith("Survival")


def takes(kind, *names):
    return set(names) <= set(kind._get_param_names())


SUPERVISED = [kind for kind in ALL if not is_distilled(kind)]
CLASSIFIERS = [kind for kind in SUPERVISED if kind.__name__.endswith("Classifier")]
REGRESSORS = [kind for kind in SUPERVISED if kind.__name__.endswith("Regressor")]


def each(kinds=ALL, *, taking=()):
    """Run a test with each of these classes that has the parameters `taking`, as `kind`."""
    return pytest.mark.parametrize("kind", [k for k in kinds if takes(k, *taking)], ids=lambda kind: kind.__name__)


def make(kind, **params):
    """A small, seeded estimator. An ensemble hands the parameters that it lacks to its tree."""
    small = {"n_estimators": 10, "max_iter": 10, "n_bags": 3, "n_samples": 3000, "random_state": 0}
    if kind.__name__.startswith(("Boosted", "GradientBoosting", "Hist", "Additive")):
        small["learning_rate"] = 0.4
    if takes(kind, "max_iter") and "n_estimators" in params:
        params["max_iter"] = params.pop("n_estimators")
    if is_additive(kind):  # whose trees are its own affair
        params = {name: value for name, value in params.items() if name not in ("max_depth", "max_features")}
    if takes(kind, "estimator") and (of_tree := [name for name in params if not takes(kind, name)]):
        tree = aranya.DecisionTreeClassifier if kind in CLASSIFIERS else aranya.DecisionTreeRegressor
        depth = {"max_depth": 3} if kind.__name__.startswith("AdaBoost") else {}
        params["estimator"] = tree(**depth | {name: params.pop(name) for name in of_tree})
    return kind(**{name: value for name, value in small.items() if takes(kind, name)} | params)


def with_rounds(model, count):
    """Set the number of trees or rounds, by the name that the model has for it."""
    return model.set_params(**{"max_iter" if takes(type(model), "max_iter") else "n_estimators": count})


def target(kind, signal):
    """Turn a number per row into the sort of target that `kind` takes."""
    signal = np.asarray(signal, float)
    return signal if kind.__name__.endswith("Regressor") else (signal > signal.mean()).astype(int)


def fit(kind, X, y, sample_weight=None, groups=None, **params):
    """Fit any kind to a table. A ranker gets queries of 20 rows, and a born-again tree a small forest to imitate."""
    if is_distilled(kind):
        forest = aranya.RandomForestClassifier if "Classifier" in kind.__name__ else aranya.RandomForestRegressor
        categories = {name: params.pop(name) for name in ["categorical_features"] if name in params}
        return make(kind, **params).set_params(estimator=fit(forest, X, y, sample_weight, **categories)).fit(X)
    return refit(make(kind, **params), X, y, sample_weight, groups)


def refit(model, X, y, sample_weight=None, groups=None):
    if is_distilled(type(model)):
        return model.fit(X)
    if is_ranker(type(model)):
        return model.fit(X, y, sample_weight, groups=np.arange(len(y)) // 20 if groups is None else groups)
    return model.fit(X, outcomes(type(model), y), sample_weight)


def outcomes(kind, y):
    """For survival, durations and events, of which those with the higher targets come sooner."""
    if not is_survival(kind) or np.ndim(y) != 1 or np.asarray(y).dtype.kind not in "ifO":
        return y
    both = pd.DataFrame({"duration": y, "event": 1})
    both["duration"] = [4 - cell if isinstance(cell, Real) and np.isfinite(cell) else cell for cell in both["duration"]]
    return both


def scores(model, X):
    """The finest prediction that a model gives."""
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_same(first, second, X, X_second=None):
    """Both models predict the same, bit for bit, and not merely a constant."""
    expected = scores(first, X)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_array_equal(scores(second, X if X_second is None else X_second), expected)


def agreement(model, X, signal):
    """The correlation of the model's scores with the signal that its target came from."""
    values = scores(model, X)
    values = values[:, -1] if values.ndim == 2 else values
    return 0.0 if np.ptp(values) == 0 else np.corrcoef(values, signal)[0, 1]


def numbers(rows=200, columns=4, seed=0):
    """A table of floats, and a signal in its first three columns."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, 2 * X[:, 0] + X[:, 1] * X[:, 2] + 0.2 * random.normal(size=rows)


def mixed_frame(rows=240, seed=0):
    """A frame with each kind of column and missing values in most, and a signal that depends on all of them."""
    random = np.random.default_rng(seed)
    size = random.normal(size=rows)
    count = random.integers(0, 9, rows)
    member = random.random(rows) < 0.5
    colour = random.integers(0, 4, rows)
    shop = random.integers(0, 40, rows)
    day = random.integers(0, 900, rows)
    signal = size + 0.2 * count + member + 1.5 * (colour % 2) + (shop % 3 == 0) + (day % 7 < 2) + day / 900
    frame = pd.DataFrame(
        {
            "size": size,
            "count": count,
            "member": member,
            "colour": np.array(["red", "green", "blue", "grey"], object)[colour],
            "shop": [f"shop {number}" for number in shop],
            "day": np.datetime64("2021-01-01", "us") + day * np.timedelta64(1, "D"),
        }
    )
    for name in ("size", "colour", "day"):
        frame[name] = frame[name].mask(random.random(rows) < 0.08)
    return frame, signal
