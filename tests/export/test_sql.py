"""Exported queries, run on real engines, against `predict`."""

import sqlite3
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
import zoo
from numpy.testing import assert_allclose, assert_array_equal

import aranya
from aranya.export import to_sql
from aranya.model.model import model_of
from aranya.transforms.target_encoding import TargetEncoding, combine_levels

AWKWARD = [
    "it's", 'say "no"', "back\\slash\\", "\\'; DROP TABLE data; --", "100%", "%s", "?", ":name", "$1", "select", "NULL",
    "v0", "source", "prediction",
    "line\nbreak", "a\r\nb", "/* c */", "{a,b}", "[1]", "a.b", "Ünï", "Москва", "日本", "🌳",
]  # fmt: skip


def assert_agrees(db, model, X, table=None, predict_options=None, **options):
    result = db.score(model, X if table is None else table, **options)
    predicted = model.predict(X, **predict_options or {})
    if not model_of(model).classes:
        assert_allclose(result.to_numpy(float).reshape(predicted.shape), predicted, rtol=1e-12, atol=1e-9)
        return result
    shares = model.predict_proba(X, **predict_options or {})
    is_clear = np.diff(np.sort(shares)[:, -2:])[:, 0] > 1e-9
    assert_array_equal(result["prediction"][is_clear], predicted[is_clear])
    if shares.shape[1] == 2:
        assert_allclose(result.iloc[:, -1], shares[:, model.model_.positive_class], rtol=0, atol=1e-9)
    else:
        assert_allclose(result.iloc[:, :-1], shares, rtol=0, atol=1e-9)
    return result


def random_table(random, rows):
    """A frame with awkward names and levels, and a signal in each of its columns."""
    words = random.permutation(AWKWARD)
    zone = random.choice([None, "Europe/Berlin", "America/St_Johns", "+05:30"])
    times = pd.to_datetime(random.integers(-(10**14), 2 * 10**15, rows), unit="us")
    columns = [
        random.normal(size=rows) * 10.0 ** random.integers(-8, 9),
        random.integers(-3, 4, rows),
        (random.integers(0, 30, rows) / 10).astype(np.float32),
        random.random(rows) < 0.5,
        random.choice(words[:8], rows),
        random.choice(words, rows),
        np.char.add("shop ", random.integers(0, 90, rows).astype(str)),
        pd.Categorical(random.choice([-5, 0, 3, 70], rows)),
        times.tz_localize("UTC").tz_convert(zone) if zone else times,
    ]
    X = pd.DataFrame(dict(zip(random.permutation(AWKWARD), columns, strict=False)))
    first, second, third = (X.iloc[:, at].to_numpy(float) for at in range(3))
    signal = first / first.std() + np.sin(third / (second + 0.5)) + X.iloc[:, 3] + 0.3 * random.normal(size=rows)
    for at in range(4, 8):
        signal += random.normal(size=99)[pd.factorize(X.iloc[:, at])[0]]
    dates = X.iloc[:, 8].dt
    signal += (dates.hour > 11) + 1.0 * (dates.weekday > 3) + (dates.month > 6) + (dates.day > 15)
    for name in X.columns[[0, 2, 4, 6, 7, 8]]:
        X[name] = X[name].mask(random.random(rows) < 0.07)
    return X, signal.to_numpy()


def with_surprises(X, random):
    """New rows have unseen levels, other cases and spaces, infinities, and missing values where the fit had none."""
    X = X.copy()
    for name in X.columns[[4, 5, 6]]:
        for change in (str.upper, str.lower, " {} ".format, "new {}".format):
            X[name] = X[name].mask(random.random(len(X)) < 0.04, X[name].map(change, na_action="ignore"))
    X[X.columns[0]] = X.iloc[:, 0].mask(random.random(len(X)) < 0.05, random.choice([np.inf, -np.inf, 0.0], len(X)))
    X[X.columns[1]] = X.iloc[:, 1].astype("Int64").mask(random.random(len(X)) < 0.05)
    X[X.columns[7]] = X.iloc[:, 7].astype("Int64").mask(random.random(len(X)) < 0.05, 11)
    return X


@pytest.fixture(scope="module", params=range(12))
def random_model(request):
    random = np.random.default_rng(request.param)
    X, signal = random_table(random, 700)
    names = X.columns
    params = {"random_state": request.param, "n_jobs": 1}
    if request.param % 2:
        requests = [(operation, names[2], names[1]) for operation in ("ratio", "product", "difference")]
        requests += [("against", names[0], names[4]), ("linear", *names[:3])]
        params |= {"n_estimators": 25, "min_samples_leaf": 3, "derived_features": requests, "target_statistics": True}
    else:
        params |= {"learning_rate": 0.3}  # the defaults, but with fewer trees
    classes = np.array(random.permutation(AWKWARD))
    ranks = signal.argsort().argsort()
    model, y = [
        (aranya.BoostedTreesRegressor(**params), signal),
        (aranya.BoostedTreesClassifier(**params), classes[ranks * 2 // len(ranks)]),
        (aranya.BoostedTreesClassifier(**params), classes[ranks * 4 // len(ranks)]),
    ][request.param % 3]
    return model.fit(X[:500], y[:500]), with_surprises(X[400:], random)


def test_random_models_with_awkward_names_and_levels(db, random_model):
    assert_agrees(db, *random_model)


@zoo.each([kind for kind in zoo.ALL if kind is not aranya.AdaBoostRegressor])
def test_every_estimator(db, kind):
    X, signal = zoo.mixed_frame()
    assert_agrees(db, zoo.fit(kind, X, zoo.target(kind, signal)), zoo.mixed_frame(seed=1)[0])


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "poisson", "exposure": "years"},
        {"loss": "quantile", "quantile": [0.1, 0.11, 0.9]},
        {"offset_column": "years"},
        {"monotonic_cst": {"grade": 1}},
        {"time_column": "day", "trend": "multiplicative", "n_estimators": "auto"},
    ],
    ids=str,
)
def test_links_terms_and_ordered_categories(db, params):
    X, signal = zoo.mixed_frame(400)
    X["years"] = np.linspace(0.1, 2, 400)
    X["day"] = pd.date_range("2020-01-01", periods=400)
    X["grade"] = pd.cut(X["size"], [-9, -1, 0, 1, 9], labels=["low", "fair", "good", "high"])
    y = np.exp(signal / 3 + np.arange(400) / 100)
    assert_agrees(db, zoo.make(aranya.BoostedTreesRegressor, **params).fit(X[:300], y[:300]), X)


def test_an_offset(db):
    X, signal = zoo.mixed_frame()
    offset = np.linspace(-1, 1, len(X))
    model = zoo.make(aranya.BoostedTreesClassifier).fit(X, signal > 3, offset=offset)
    assert_agrees(db, model, X, X.assign(prior=offset), {"offset": offset}, offset="prior")
    assert db.score(model, X.assign(prior=np.nan), offset="prior").isna().all(axis=None)
    with pytest.raises(ValueError, match="Name its column in offset="):
        to_sql(model)


def test_the_positive_class_and_its_threshold(db):
    X, signal = zoo.mixed_frame()
    model = zoo.fit(
        aranya.BoostedTreesClassifier, X, np.where(signal > 4, "bad", "good"), pos_label="bad", threshold=0.1
    )
    result = assert_agrees(db, model, X)
    assert list(result) == ["prediction", "probability"]
    assert_array_equal(result.prediction == "bad", result.probability >= 0.1)


@pytest.mark.parametrize("kind", [aranya.BoostedTreesClassifier, aranya.RandomForestClassifier])
def test_several_targets(db, kind):
    X, signal = zoo.mixed_frame()
    model = zoo.fit(kind, X, np.column_stack([signal > 3, X["count"] > 4]).astype(int), n_estimators=9)
    result = db.score(model, X)
    assert_array_equal(result[["prediction_0", "prediction_1"]], model.predict(X))
    shares = np.column_stack([of_target[:, 1] for of_target in model.model_.probabilities_by_target(X)])
    assert_allclose(result[["probability_0", "probability_1"]], shares, atol=1e-9)


def test_values_on_and_beside_each_threshold(db):
    random = np.random.default_rng(0)
    values = random.normal(size=3000) * 10.0 ** random.integers(-30, 30, 3000)
    model = aranya.DecisionTreeRegressor().fit({"x": values}, random.normal(size=3000))
    edges = model.ensemble_.trees.threshold
    X = pd.DataFrame({"x": [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf)]})
    assert_agrees(db, model, X)
    assert_agrees(db, model, X.astype(np.float32))


def test_nan_is_missing_as_null_is(db):
    model = aranya.DecisionTreeRegressor().fit({"x": [0, 1, 2, np.nan]}, [0, 5, 9, 0])
    assert db.score(model, pa.table({"x": [np.nan, None, np.inf]})).prediction.tolist() == [0, 0, 9]


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        (["red", "Red", "dark red", "RED "], ["RED", "red ", "rED", "DarkRed", "dark\xa0red\t", ""]),
        (["Straße", "élan", "ΣΟΦΌΣ", "İz"], ["STRASSE", "straße ", "ÉLAN", "e\u0301lan", "σοφός", "elan"]),
        (["a\0b", "ab", "c\0"], ["c", "\0"]),
        (["007", "7", "x"], ["07", " 7"]),
        ([2**60, 2**60 + 1, -4], [2**60 + 2]),
        ([0.1, 0.7, 2.0], [float(np.float32(0.1)), 0.3]),
        ([True, False], []),
        (list(pd.to_datetime(["2020-01-01 00:00", "2020-01-01 10:30"])), [pd.Timestamp("2021-01-01")]),
    ],
    ids=range(8),
)
def test_levels_are_matched_as_predict_matches_them(db, levels, new):
    model = aranya.DecisionTreeRegressor(categorical_features=["x"])
    model.fit(pa.table({"x": [*levels, None]}), np.arange(len(levels) + 1.0))
    cells = [cell for cell in [*levels, *new, None] if db.dialect != "postgres" or "\0" not in str(cell)]
    assert_agrees(db, model, pa.table({"x": cells}))


def test_thousands_of_levels_and_their_crosses(db):
    random = np.random.default_rng(0)
    codes = random.integers(0, [1500, 60], (6000, 2))
    X = pd.DataFrame(
        {"user": np.char.add("u", codes[:, 0].astype(str)), "shop": np.char.add("s", codes[:, 1].astype(str))}
    )
    y = random.normal(size=1500)[codes[:, 0]] + random.normal(size=60)[codes[:, 1]]
    crossed = zoo.make(aranya.BoostedTreesRegressor, target_statistics=True).fit(X[:5000], y[:5000]).model_
    # Make the trees read a table of the pairs that were seen, in the place of an encoding of one column.
    counts = tuple(crossed.schema.level_counts[:2].tolist())
    keys = np.unique(combine_levels(crossed.encode_inputs(X[:5000]), (0, 1), counts))
    cross = TargetEncoding((0, 1), counts, "mean target", keys, random.normal(size=len(keys)), 0.0)
    crossed = replace(crossed, schema=replace(crossed.schema, derived=(cross,) * len(crossed.schema.derived)))
    for model in (crossed, aranya.DecisionTreeRegressor(max_depth=5).fit(X[:5000], y[:5000])):
        assert_agrees(db, model, X[4700:5300])


def test_deep_bushy_and_many_trees(db):
    x = np.arange(2048.0)
    X = pd.DataFrame({"x": x})
    assert_agrees(db, aranya.DecisionTreeRegressor().fit(X, x), X)  # as bushy as can be
    chain = aranya.DecisionTreeClassifier().fit(X[:1200], x[:1200] % 2)
    assert chain.get_depth() > 1000
    assert_agrees(db, chain, X[::40])
    many = aranya.BoostedTreesRegressor(n_estimators=2500, max_leaf_nodes=2).fit(X[:200], np.sin(x[:200]))
    assert_agrees(db, many, X[:50])
    assert_agrees(db, aranya.DecisionTreeRegressor().fit(X, x * 0 + 3), X[:3])


def test_hundreds_of_derived_features_keep_the_query_small(db):
    X, signal = zoo.numbers(400, 25)
    X = pd.DataFrame(X).add_prefix("x")
    ratios = [("ratio", first, second) for first in X for second in X if first < second]
    model = aranya.BoostedTreesRegressor(n_estimators=60, derived_features=ratios, max_features=0.1).fit(X, signal)
    assert len(np.unique(model.ensemble_.trees.feature)) > 200
    assert_agrees(db, model, X.round())
    assert len(to_sql(model, dialect=db.dialect)) < 100 * len(model.ensemble_.trees.feature) + 400 * len(ratios)


def test_too_many_columns_are_refused_by_name():
    model = aranya.ExtraTreesRegressor(30, max_features=1, random_state=0).fit(*zoo.numbers(300, 1800))
    with pytest.raises(ValueError, match=r"PostgreSQL allows 1,664.*duckdb"):
        to_sql(model, dialect="postgres")


def test_imported_models(db):
    X, signal = zoo.numbers(400)
    X[:, 3] = np.arange(400) % 7
    X[::5, 0] = 0
    signal += 3 * (X[:, 3] % 2)
    peers = [
        lightgbm.LGBMRegressor(n_estimators=5, zero_as_missing=True, verbose=-1, n_jobs=1).fit(
            X, signal, categorical_feature=[3]
        ),
        xgboost.XGBClassifier(n_estimators=5, missing=0.0, n_jobs=1).fit(X, signal > 1),
    ]
    X[:8, 3] = [-1, 9, 1.5, -0.5, np.nan, 3, 0, 100]
    for peer in peers:
        assert_agrees(db, aranya.import_model(peer), X, pd.DataFrame(X).add_prefix("x"))


@pytest.mark.parametrize("table", ["stage1", "STAGE2", 'my "table"; --', "a.b"])
def test_the_query_makes_a_view_of_any_table(db, table):
    X = pd.DataFrame({"x": [0.0, 1, 2, 3], "prediction": 7})
    model = aranya.DecisionTreeClassifier().fit(X[["x"]], ["a", "A", "x" * 70, "x" * 71])
    db.load(X, table)
    schema = "public" if db.dialect == "postgres" else "main"
    db.connection.execute(f"CREATE VIEW scored AS {to_sql(model, (schema, table), db.dialect, keep=['prediction'])}")
    result = db.run("SELECT * FROM scored")
    db.connection.execute("DROP VIEW scored")
    assert result.iloc[:, -1].tolist() == model.predict(X).tolist()
    assert result.prediction.tolist() == [7] * 4
    assert len(db.run(to_sql(model, table, db.dialect))) == 4


def test_names_that_an_engine_takes_for_one(db):
    first, second = ("x" * 63 + "1", "x" * 63 + "2") if db.dialect == "postgres" else ("age", "Age")
    X = pd.DataFrame({first: [0, 0, 1, 1], second: [0, 1, 0, 1]})
    model = aranya.DecisionTreeRegressor().fit(X, [1, 2, 3, 4])
    with pytest.raises(ValueError, match="Give one another name"):
        to_sql(model, dialect=db.dialect)
    assert_agrees(db, model, X, X.rename(columns={second: "other"}), columns={second: "other"})


def test_a_missing_column_or_text_for_a_number_is_an_error(db):
    model = aranya.DecisionTreeRegressor().fit({"pay": [0.0, 2000]}, [1, 2])
    with pytest.raises(Exception, match="pay"):
        db.score(model, pd.DataFrame({"other": [1.0]}))
    with pytest.raises(Exception, match="1,500"):
        db.score(model, pd.DataFrame({"pay": ["1,500"]}))
    assert db.score(model, pd.DataFrame({"pay": ["1500"]})).prediction.tolist() == [2]


def test_sqlites_ways_to_hold_a_date():
    times = pd.to_datetime(["2020-01-01 00:00:00", "2020-01-01 00:00:01", "2020-01-01 00:00:02", None])
    model = aranya.DecisionTreeRegressor().fit({"t": times}, [1, 2, 3, 4])
    cells = {"2020-01-01": 1, "2020-01-01T00:00:00.4999999": 1, "2020-01-01 01:00:00.6+01:00": 2, 1577836802: 3, "": 4}
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE data (t)")
    connection.executemany("INSERT INTO data VALUES (?)", zip(cells))
    assert connection.execute(to_sql(model, dialect="sqlite")).fetchall() == list(zip(cells.values()))
    connection.execute("INSERT INTO data VALUES ('1/2/2020')")
    with pytest.raises(sqlite3.OperationalError, match="Column t must hold ISO 8601 dates, but has 1/2/2020"):
        connection.execute(to_sql(model, dialect="sqlite")).fetchall()
    connection.close()


def test_what_sql_cannot_compute_is_refused_by_name():
    X, signal = zoo.mixed_frame()
    with pytest.raises(ValueError, match="can't be exported to SQL: it predicts the weighted median"):
        to_sql(zoo.fit(aranya.AdaBoostRegressor, X, signal))
    notes = X.assign(note=[f"a {'good' if value > 3 else 'poor'} day in {at}" for at, value in enumerate(signal)])
    with pytest.raises(ValueError, match=r"words of 'note', which SQL.*text_features"):
        to_sql(zoo.fit(aranya.BoostedTreesRegressor, notes, signal, text_features=["note"]))
    model = zoo.fit(aranya.BoostedTreesRegressor, X, signal).model_
    for options, message in [
        ({"dialect": "oracle"}, "'duckdb', 'sqlite', 'postgres'"),
        ({"table": ""}, "name of a table"),
        ({"columns": {"nope": "x"}}, "not a column of the model"),
        ({"columns": {"size": "a\0"}}, "SQL has no name"),
        ({"offset": ["a", "b"]}, "one column"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_sql(model, **options)
    trees = replace(model.ensemble.trees, value=np.broadcast_to(0.0, (10**7 + 1, 1)))
    with pytest.raises(ValueError, match="too much for SQL"):
        to_sql(replace(model, ensemble=replace(model.ensemble, trees=trees)))
