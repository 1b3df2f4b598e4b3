"""Prediction on the GPU gives the CPU's result, bit for bit."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cuda_models import ByInterface, from_dlpack, on_gpu, table

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.cuda.arrays import DeviceArray
from aranya.data import expression as ex
from aranya.data.calendar import CALENDAR_PARTS
from aranya.data.device_program import Compiler, NeedsHostError, Program
from aranya.data.evaluator import evaluate
from aranya.model import on_device
from aranya.model.links import LINKS
from aranya.model.model import Model

FRAME, SIGNAL = table(900)
X = FRAME.astype(float).to_numpy()
CLASSES = np.digitize(SIGNAL, [0, 0.5, 1])
NEW = table(300, seed=1)[0].astype(float).to_numpy(copy=True)
NEW[:7, :] = np.array([np.nan, np.inf, -np.inf, -0.0, 1e30, 2.5, -1])[:, None]
NEW[7:40] = X[:33]
PLAIN = {"n_estimators": 12, "max_leaf_nodes": 12, "min_samples_leaf": 3, "random_state": 0}
METHODS = ("predict", "predict_proba", "decision_function")


@pytest.fixture
def check(device, monkeypatch):
    """Holds each of a model's answers to the host's. Only with `by_host` may the CPU walk a tree for them."""

    def check(model, values=NEW, by_host=False, **arguments):
        for method in (getattr(model, name) for name in METHODS if hasattr(model, name)):
            expected = method(values, **arguments)
            with monkeypatch.context() as patch:
                if not by_host:
                    patch.setattr(Model, "raw", None)
                found = method(on_gpu(device, values), **arguments)
            pairs = zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]
            for there, here in pairs:
                assert isinstance(there, from_dlpack) == (here.dtype.kind in "fiub")
                result = there.result.to_host() if isinstance(there, from_dlpack) else there
                np.testing.assert_array_equal(result, here, strict=True)

    return check


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (BoostedTreesRegressor(**PLAIN), SIGNAL),
        (BoostedTreesRegressor(**PLAIN, loss="poisson"), np.exp(SIGNAL)),
        (BoostedTreesRegressor(**PLAIN, loss="quantile", quantile=[0.4, 0.5, 0.6]), SIGNAL),
        (BoostedTreesRegressor(**PLAIN | {"min_samples_leaf": 900}), SIGNAL),
        (BoostedTreesClassifier(**PLAIN), SIGNAL > 0.5),
        (BoostedTreesClassifier(**PLAIN, threshold=0.3, pos_label=-1), np.where(SIGNAL > 0.5, 4, -1).astype("i1")),
        (BoostedTreesClassifier(**PLAIN), CLASSES.astype("f4")),
        (BoostedTreesClassifier(**PLAIN, vector_leaves=True), np.array(list("abcd"))[CLASSES]),
        (BoostedTreesClassifier(**PLAIN), np.column_stack([SIGNAL > 0, X[:, 0] > 0])),
        (BoostedTreesClassifier(**PLAIN, threshold=0.7), np.column_stack([SIGNAL > 0, X[:, 0] > 0])),
        (aranya.DecisionTreeRegressor(), SIGNAL),
        (aranya.RandomForestClassifier(10, random_state=0), CLASSES),
        (aranya.ExtraTreesClassifier(3, random_state=0), np.column_stack([CLASSES, SIGNAL > 0])),
        (aranya.RandomForestRegressor(3, random_state=0), np.column_stack([SIGNAL, X[:, 0]])),
        (aranya.GradientBoostingClassifier(n_estimators=5, loss="exponential"), SIGNAL > 0),
        (aranya.AdaBoostClassifier(n_estimators=5), CLASSES),
        (aranya.BaggingRegressor(n_estimators=3, max_features=0.6), SIGNAL),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kind_of_model(check, model, y):
    check(model.fit(FRAME, y))


@pytest.mark.parametrize("dtype", ["f2", "f4", "i2", "u8"])
def test_types_of_cells(check, dtype):
    """Thresholds lie between float64 neighbours that float32 can't tell apart."""
    values = np.abs(np.nan_to_num(X)).astype(dtype)
    close = values.astype(float) + 1e-12 * np.random.default_rng(0).normal(size=X.shape) * (np.arange(7) < 5)
    model = aranya.DecisionTreeRegressor(categorical_features=[5, 6]).fit(close, SIGNAL)
    check(model, values)
    check(model, close)


def test_more_features_than_fit_in_shared_memory(check):
    random = np.random.default_rng(0)
    values = np.where(random.random((500, 90)) < 0.1, np.nan, random.integers(0, 9, (500, 90)))
    model = aranya.ExtraTreesRegressor(4, categorical_features=list(range(0, 90, 3)), random_state=0)
    check(model.fit(values[:300], random.normal(size=300)), values)


def test_thousands_of_levels_and_long_ids(check):
    ids = 2**60 + np.random.default_rng(0).integers(0, 6000, (9000, 1))
    with warnings.catch_warnings(action="ignore"):
        model = aranya.ExtraTreesRegressor(2, categorical_features=[0], random_state=0).fit(
            ids[:8000], ids[:8000, 0] % 97
        )
        check(model, ids)


@pytest.mark.sanitized
def test_derived_features_and_terms(check):
    specs = [["linear", "a", "b", "c"], ["ratio", "a", "c"], ["difference", "a", "b"], ["product", "b", "c"]]
    model = BoostedTreesRegressor(**PLAIN, derived_features=specs, target_statistics=True)
    assert len(model.fit(FRAME, SIGNAL).schema_.derived) > 4
    check(model)
    finite = NEW[7:]
    check(
        BoostedTreesRegressor(**PLAIN, offset_column="c").fit(FRAME, SIGNAL, offset=X[:, 0]),
        finite,
        offset=finite[:, 0],
    )
    exposed = BoostedTreesRegressor(**PLAIN, loss="poisson", exposure="steps")
    check(exposed.fit(FRAME.assign(steps=X[:, 4] + 1), np.exp(SIGNAL)), finite)
    timed = FRAME.assign(a=np.arange(len(X)) / 1000 - 1)
    forecast = BoostedTreesRegressor(**PLAIN, time_column="a", trend="additive").fit(timed, SIGNAL + 9 * timed["a"])
    assert forecast.model_.terms
    check(forecast)


@pytest.mark.parametrize("n_classes", [7, 8, 23, 150])
def test_the_softmax_adds_in_numpys_order(check, n_classes):
    model = BoostedTreesClassifier(n_estimators=2, max_leaf_nodes=4, vector_leaves=True)
    check(model.fit(X, SIGNAL.argsort() % n_classes))


@pytest.mark.parametrize("link", LINKS)
def test_every_link(device, link):
    y = SIGNAL if "logistic" in link else np.column_stack([SIGNAL, -SIGNAL, X[:, 0]])
    model = BoostedTreesRegressor(**PLAIN).fit(X, y).model_
    for scale in (1, 2000):
        linked = replace(model, ensemble=replace(model.ensemble, link=link, weights=scale * model.ensemble.weights))
        np.testing.assert_array_equal(linked.predict(on_gpu(device, NEW)).result.to_host(), linked.predict(NEW))


def test_imported_models(check):
    lightgbm = pytest.importorskip("lightgbm")
    xgboost = pytest.importorskip("xgboost")
    settings = {"n_estimators": 5, "n_jobs": 1}
    source = lightgbm.LGBMClassifier(**settings, verbose=-1, zero_as_missing=True)
    check(aranya.import_model(source.fit(X, CLASSES, categorical_feature=[5, 6])))
    check(aranya.import_model(lightgbm.LGBMRegressor(**settings, verbose=-1).fit(FRAME, SIGNAL)))
    source = xgboost.XGBClassifier(**settings, enable_categorical=True).fit(FRAME, SIGNAL > 0)
    check(aranya.import_model(source, FRAME))
    counts = 2**24 + np.random.default_rng(0).integers(-20, 20, X.shape)
    check(aranya.import_model(xgboost.XGBRegressor(**settings, missing=2.0**24).fit(counts, SIGNAL)), counts)
    check(aranya.import_model(lightgbm.LGBMRegressor(**settings, verbose=-1).fit(counts, SIGNAL)), counts)


def test_what_is_left_to_the_host_still_comes_back_on_the_gpu(check):
    from sklearn.linear_model import Ridge

    complete = np.nan_to_num(X)
    check(aranya.AdaBoostRegressor(n_estimators=3).fit(X, SIGNAL), by_host=True)
    check(aranya.BaggingRegressor(Ridge(), n_estimators=2).fit(complete, SIGNAL), complete, by_host=True)


def test_bad_rows_get_the_hosts_errors(device):
    model = BoostedTreesRegressor(**PLAIN, offset_column=0).fit(X, SIGNAL)
    late_missing = np.vstack([X, X, NEW[:1]])
    with pytest.raises(ValueError, match="row 1800 has a missing value"):
        model.predict(on_gpu(device, late_missing))
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(on_gpu(device, X[:, :3]))
    words = aranya.DecisionTreeRegressor().fit(pd.DataFrame({"word": np.array(list("abcd"))[CLASSES]}), SIGNAL)
    with pytest.raises(ValueError, match="Give the text itself"):
        words.predict(on_gpu(device, np.append(np.full(1500, np.nan), 1)[:, None]))


def test_scores_take_arrays_on_the_gpu(device):
    weights = np.arange(len(X)) % 3
    there = [on_gpu(device, values, ByInterface) for values in (X, CLASSES, weights)]
    for model in (
        BoostedTreesClassifier(**PLAIN),
        BoostedTreesRegressor(**PLAIN),
        aranya.DecisionTreeClassifier(max_depth=2),
    ):
        assert model.fit(X, CLASSES).score(*there) == model.score(X, CLASSES, weights)


def test_a_large_table_on_the_host(device, monkeypatch):
    """It goes in blocks, and its dates' parts are worked out on the GPU."""
    monkeypatch.setattr(on_device, "_FEWEST_HOST_ROWS", 500)
    monkeypatch.setattr(on_device, "_FEWEST_ROWS_TIMES_TREES", 5000)
    monkeypatch.setattr(on_device, "_CELLS_AT_ONCE", 5000)
    days = pd.Timestamp("2020-01-01", tz="Europe/Berlin") + pd.to_timedelta(X[:, 0] * 300, "D")
    frame = FRAME.assign(day=days)
    model = BoostedTreesClassifier(**PLAIN).fit(frame, (SIGNAL > 0) ^ (days.day_of_week > 4), offset=X[:, 3])
    expected = model.predict_proba(frame, X[:, 0])
    before = device.traffic()["launches"]
    model.set_params(device="cuda").predict_proba(frame[:499], 0)
    assert device.traffic()["launches"] == before
    monkeypatch.setattr(Model, "raw", None)
    np.testing.assert_array_equal(model.predict_proba(frame, X[:, 0]), expected, strict=True)


def evaluated(device, expression, values):
    there = DeviceArray.of(device, values)
    program = Program(device, len(values))
    columns = [program.stored(value) for value in Compiler(program, lambda index: there[:, index]).values(expression)]
    program.run()
    return np.column_stack([column.to_host() for column in columns])


@pytest.mark.parametrize("zone", ["", "-03:30", "America/New_York"])
def test_parts_of_dates(device, zone):
    edges = [0, -1e-9, 86_400, -86_400, 951_782_400, 1_710_054_000, 2.0**53, 2.0**53 - 1e6, -np.inf, np.nan]
    seconds = np.append(np.random.default_rng(0).normal(size=600) * np.logspace(3, 15, 600), edges)[:, None]
    for part in CALENDAR_PARTS:
        expression = ex.PartOfDate(ex.Columns((0,)), part, zone)
        np.testing.assert_array_equal(evaluated(device, expression, seconds), evaluate(expression, seconds))


def test_every_function_of_an_expression(device):
    cells = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.25, 650])
    values = np.column_stack([cells.repeat(len(cells)), np.tile(cells, len(cells))])
    a, b = ex.Columns((0,)), ex.Columns((1,))
    tests = [np.where(test, 1.0, b) for test in (a == b, a < b, a <= b, a > b, a >= b, np.isnan(a))]
    extremes = [np.minimum(a, b), np.maximum(a, b), np.fmax(a, b), np.log(a), np.exp(np.sign(a) * 650)]
    for expression in (a + b, a - b, a * b, a / b, -a, abs(a), *tests, *extremes):
        np.testing.assert_array_equal(evaluated(device, expression, values), evaluate(expression, values))
    for expression in (np.exp(2 * a), np.log(a * 1e-305), np.logaddexp(a, b)):  # which the C library computes
        with pytest.raises(NeedsHostError):
            evaluated(device, expression, values)
