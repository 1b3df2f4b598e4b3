"""Any model whose trees allow it, as tables: in Python, pictures, the report, CSV and SQL."""

import html
import io

import lightgbm
import numpy as np
import pandas as pd
import pytest
from command_runner import run
from databases import DIALECTS, database
from zoo import mixed_frame

import aranya
from aranya.explain import rating_tables
from aranya.plot.canvas import offscreen

X, SIGNAL = mixed_frame(500)
SIGNAL = SIGNAL + X["member"] * X["count"] / 2
NEW = mixed_frame(300, seed=1)[0].replace({"shop": {"shop 1": "a new shop"}})
NUMBERS = X[["size", "count"]]
MODELS = {
    "additive": lambda: aranya.AdditiveTreesRegressor(n_bags=3, n_pairs=4, random_state=0).fit(X, SIGNAL),
    "stumps": lambda: aranya.BoostedTreesRegressor(n_estimators=200, max_depth=1).fit(X, SIGNAL),
    "encoded": lambda: aranya.BoostedTreesRegressor(n_estimators=60, max_depth=2, target_statistics=True).fit(
        X, SIGNAL
    ),
    "classes": lambda: aranya.BoostedTreesClassifier(n_estimators=20, max_depth=2).fit(X, SIGNAL.round() % 3),
    "forest": lambda: aranya.RandomForestClassifier(10, max_depth=2).fit(X, SIGNAL > 3),
    "adaboost": lambda: aranya.AdaBoostClassifier(n_estimators=20).fit(X, SIGNAL > 3),
    "constant": lambda: aranya.AdditiveTreesRegressor().fit(X, np.ones(len(X))),
    "two features": lambda: aranya.BoostedTreesRegressor(n_estimators=20, features_per_path=2).fit(X, SIGNAL),
    "pairwise": lambda: aranya.HistGradientBoostingRegressor(interaction_cst="pairwise", max_iter=20).fit(X, SIGNAL),
}


@pytest.fixture(scope="module")
def additive():
    return MODELS["additive"]()


@pytest.mark.parametrize("name", MODELS)
def test_the_tables_add_up_to_the_raw_score(name):
    model = MODELS[name]()
    tables = rating_tables(model)
    for rows in (X, NEW):
        raw = model.model_.decision_function(rows)
        np.testing.assert_allclose(tables.intercept + tables.contributions(rows).sum(axis=1), raw, atol=1e-9, rtol=0)


def test_an_imported_model_has_tables_that_average_0():
    booster = lightgbm.LGBMRegressor(max_depth=2, n_estimators=30, n_jobs=1, verbose=-1).fit(NUMBERS, SIGNAL)
    tables = rating_tables(aranya.import_model(booster))
    np.testing.assert_allclose(tables.raw_scores(NUMBERS), booster.predict(NUMBERS), atol=1e-9, rtol=0)
    np.testing.assert_allclose(tables.contributions(NUMBERS).mean(axis=0), 0, atol=1e-6)


def test_deeper_trees_are_refused_with_the_way_out():
    with pytest.raises(ValueError, match=r"RandomForestRegressor has no rating tables.*AdditiveTrees"):
        rating_tables(aranya.RandomForestRegressor(2).fit(X, SIGNAL))


def test_the_csv_alone_gives_the_predictions(tmp_path):
    frame = X[["size", "count", "colour"]].replace({"colour": {"red": "=red()"}})
    model = aranya.AdditiveTreesRegressor(n_bags=2, pairs=[("size", "colour")], loss="gamma").fit(frame, SIGNAL + 9)
    model.save(tmp_path / "model.aranya")
    assert ",'=red()," in run("tables", tmp_path / "model.aranya").out
    cells = pd.read_csv(
        io.StringIO(run("tables", tmp_path / "model.aranya", "--verbatim").out), float_precision="round_trip"
    )

    def matches(cell, suffix):
        if pd.isna(cell["column" + suffix]):
            return True
        values = frame[cell["column" + suffix]]
        if cell["band" + suffix] in ("missing", "other or missing"):
            return values.isna()
        if values.name == "colour":
            return values == cell["band" + suffix]
        return values.notna() & ~(values <= cell["above" + suffix]) & ~(values > cell["up_to" + suffix])

    predictions = np.ones(len(frame))
    for cell in cells.to_dict("records"):
        predictions *= np.where(matches(cell, "") & matches(cell, "_2"), cell["relativity"], 1)
    np.testing.assert_allclose(predictions, model.predict(frame), rtol=1e-9)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_sql_is_a_look_up_in_each_table(dialect):
    with database(dialect) as opened:
        for name in ("additive", "stumps", "constant"):
            model = MODELS[name]()
            query = aranya.export.to_sql(model, dialect="duckdb")
            assert query.count("COALESCE") <= len(rating_tables(model).tables) + 2 * X.shape[1]
            np.testing.assert_allclose(opened.score(model, NEW)["prediction"], model.predict(NEW), atol=1e-9)


def test_a_curve_is_drawn_at_its_values(additive):
    table = rating_tables(additive)["size"]
    with offscreen():
        band, curve = (patch.get_data() for patch in aranya.plot.rating_table(additive, "size").patches)
    np.testing.assert_array_equal(curve.values, table.values[:-1])
    np.testing.assert_array_equal(curve.edges[1:-1], table.bands[0].edges)
    np.testing.assert_allclose(band.values - band.baseline, 4 * table.errors[:-1])


def test_the_report_has_every_table(additive):
    section = aranya.report(additive, X, SIGNAL).html.partition("The whole model")[2]
    assert all(html.escape(table.name) in section for table in rating_tables(additive))
    assert "Standard error" in section


@pytest.mark.parametrize("n_finite", [1, 5])
def test_a_column_with_the_log_of_0_is_drawn(n_finite):
    logs = np.resize([-np.inf, *range(n_finite)], 120)
    model = aranya.AdditiveTreesRegressor(n_bags=2, random_state=0).fit({"log": logs}, np.exp(logs))
    assert rating_tables(model)["log"].bands[0].edges[0] == -np.inf
    with offscreen():
        ax = aranya.plot.rating_table(model, "log")
    assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()
    assert ax.patches or ax.get_yticklabels()[0].get_text() == "log <= -inf"


def test_a_number_that_an_imported_model_takes_for_missing_is_in_that_label():
    booster = lightgbm.LGBMRegressor(max_depth=1, zero_as_missing=True, n_jobs=1, verbose=-1).fit(NUMBERS, SIGNAL)
    assert rating_tables(aranya.import_model(booster))["count"].bands[0].labels[-1] == "missing or 0"
