"""A streamed fit gives the model of the same rows in memory, to the last byte of its file."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from streamed_tables import mixed_table, saved, write_parts

from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor, BoostedTreesSurvival

PLAIN = {"n_estimators": 6, "random_state": 0}
TABLE = mixed_table()


def assert_streams_alike(estimator, table, folder, seed=0, y="price", **named):
    source = write_parts(table, folder / "parts", seed)
    others = [*([y] if isinstance(y, str) else y), *named.values()]
    beside = {role: table[name] for role, name in named.items()}
    expected = clone(estimator).fit(table.drop(columns=others), table[y], **beside)
    streamed = clone(estimator).fit(source, y, **named)
    assert saved(streamed, folder) == saved(expected, folder)
    return streamed


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_in_random_parts(seed, tmp_path):
    random = np.random.default_rng(seed)
    table = mixed_table(seed, int(random.integers(1100, 2000)), in_time_order=seed % 4 == 1)
    features = random.permutation(table.columns[:-1])[: random.integers(7, 12)]
    table = table[[*features, "price"]]
    if seed % 4 == 2:
        table = pd.concat([table[:900], table[:900].sample(frac=1, random_state=0)])
    kind = BoostedTreesRegressor
    if seed % 3 == 2:
        kind = BoostedTreesClassifier
        table["price"] = pd.qcut(table["price"], 2 + seed % 2, labels=False).map({0: "low", 1: "mid", 2: "high"})
    stopping = {"early_stopping": True, "target_statistics": True} if seed >= 4 else {}
    assert_streams_alike(kind(**PLAIN, **stopping), table, tmp_path, seed)


@pytest.mark.parametrize("in_time_order", [False, True])
def test_the_defaults(in_time_order, tmp_path):
    table = mixed_table(1, 1200, in_time_order=in_time_order)
    model = assert_streams_alike(BoostedTreesRegressor(random_state=0), table, tmp_path)
    assert (model.choices_["validation"] == "latest") == in_time_order
    assert model.schema_.text_features and "weekday of sold" in model.choices_["derived_features"]


@pytest.mark.parametrize(
    "settings",
    [
        {"derived_features": [("ratio", "area", "rooms"), ("linear", "area", "age"), ("against", "area", "town")]},
        {"ignored_features": ["notes", "age"], "categorical_features": ["rooms"], "monotonic_cst": {"area": 1}},
        {"loss": "poisson", "exposure": "area", "subsample": 0.6, "max_features": 0.5},
        {"time_column": "sold", "trend": "additive", "early_stopping": True},
        {"loss": "quantile", "quantile": [0.2, 0.8], "early_stopping": True, "refit": False},
    ],
)
def test_settings(settings, tmp_path):
    table = TABLE.assign(sold=TABLE.sold.where(TABLE.index != 7, pd.Timestamp("1921-01-01")))
    assert_streams_alike(BoostedTreesRegressor(**PLAIN, **settings), table, tmp_path)


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (BoostedTreesRegressor(early_stopping=True), {"sample_weight": "weight", "groups": "shop", "offset": "base"}),
        (BoostedTreesRegressor(), {"y": ["price", "base"]}),
        (BoostedTreesClassifier(class_weight="balanced"), {"y": "shop"}),
        (BoostedTreesRanker(), {"y": "weight", "groups": "shop"}),
        (BoostedTreesSurvival(), {"event": "has_lift"}),
    ],
)
def test_named_columns(estimator, named, tmp_path):
    rows = np.arange(len(TABLE))
    table = TABLE.assign(weight=rows % 3, shop=pd.Categorical([f"g{row * 7 % 12}" for row in rows]), base=rows % 5 / 2)
    assert_streams_alike(estimator.set_params(**PLAIN), table.drop(columns="notes"), tmp_path, **named)


def test_an_ordered_category_keeps_its_order(tmp_path):
    size = pd.cut(TABLE.area, [0, 40, 60, 90, np.inf], labels=["small", "medium", "large", "huge"])
    table = TABLE.assign(area=size)
    table.to_parquet(path := tmp_path / "table.parquet", row_group_size=400)
    estimator = BoostedTreesRegressor(**PLAIN, monotonic_cst={"area": 1})
    expected = clone(estimator).fit(table.drop(columns="price"), table.price)
    assert saved(estimator.fit(path, "price"), tmp_path) == saved(expected, tmp_path)


@pytest.mark.parametrize("refit", [True, False])
def test_validation_rows(refit, tmp_path):
    later = mixed_table(5, 1100).astype({"area": np.float64})
    X_val = later.drop(columns="price")
    estimator = BoostedTreesRegressor(**PLAIN, early_stopping=True, refit=refit)
    expected = saved(estimator.fit(TABLE.drop(columns="price"), TABLE.price, X_val=X_val, y_val=later.price), tmp_path)
    source = write_parts(TABLE, tmp_path / "parts")
    for validation in ({"X_val": write_parts(later, tmp_path / "later"), "y_val": "price"}, {"X_val": X_val}):
        assert saved(estimator.fit(source, "price", **{"y_val": later.price, **validation}), tmp_path) == expected


def test_a_warm_start_and_new_leaves(tmp_path):
    later = mixed_table(5, 1000)
    source = write_parts(later, tmp_path / "later")

    def results(X, y):
        model = BoostedTreesRegressor(**PLAIN, target_statistics=True, warm_start=True)
        model.fit(TABLE.drop(columns="price"), TABLE.price)
        refitted = model.refit_leaves(X, y)
        return saved(refitted, tmp_path), saved(model.set_params(n_estimators=9).fit(X, y), tmp_path)

    assert results(source, "price") == results(later.drop(columns="price"), later.price)


@pytest.mark.parametrize(
    "open_source",
    [
        str,
        pyarrow.dataset.dataset,
        lambda path: pyarrow.dataset.dataset(path).filter(pyarrow.dataset.field("rooms") > 0),
        lambda path: pyarrow.dataset.dataset(path).scanner(),
        lambda path: pyarrow.dataset.dataset(pyarrow.parquet.read_table(path)),
        pl.scan_parquet,
        lambda path: duckdb.read_parquet(str(path)),
    ],
)
def test_each_kind_of_source(open_source, tmp_path):
    if open_source is pl.scan_parquet and not hasattr(pl.LazyFrame, "collect_batches"):
        pytest.skip("This polars gives no batches, and is refused by name.")
    TABLE.to_parquet(path := tmp_path / "table.parquet", row_group_size=400)
    expected = BoostedTreesRegressor(**PLAIN).fit(TABLE.drop(columns="price"), TABLE.price)
    assert saved(BoostedTreesRegressor(**PLAIN).fit(open_source(path), "price"), tmp_path) == saved(expected, tmp_path)


def test_hive_partitions_are_columns(tmp_path):
    table = TABLE.dropna(subset="town").sort_values(["rooms", "town"], kind="stable")
    table.to_parquet(parts := tmp_path / "parts", partition_cols=["rooms", "town"])
    X = table[[*table.columns.drop(["rooms", "town", "price"]), "rooms", "town"]]
    expected = saved(BoostedTreesRegressor(**PLAIN).fit(X, table.price), tmp_path)
    for source in (parts, pyarrow.dataset.dataset(parts, partitioning="hive")):
        assert saved(BoostedTreesRegressor(**PLAIN).fit(source, "price"), tmp_path) == expected


def test_a_small_table_needs_no_disk(tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert_streams_alike(BoostedTreesRegressor(**PLAIN), TABLE, tmp_path)


def test_the_targets_may_be_an_array(tmp_path):
    X = TABLE.drop(columns="price")
    labels = ["dear" if price > 50 else "cheap" for price in TABLE.price]
    streamed = BoostedTreesClassifier(**PLAIN).fit(write_parts(X, tmp_path), labels)
    assert_array_equal(streamed.predict_proba(X), BoostedTreesClassifier(**PLAIN).fit(X, labels).predict_proba(X))
