"""Awkward columns, for every estimator."""

import resource
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from zoo import (
    ALL,
    SUPERVISED,
    agreement,
    assert_same,
    each,
    fit,
    is_additive,
    make,
    mixed_frame,
    numbers,
    outcomes,
    scores,
    takes,
    target,
)

import aranya
from aranya.export import to_onnx

BOOSTED = [kind for kind in ALL if kind.__name__.startswith("BoostedTrees")]


def fit_mixed(kind, X=None):
    frame, signal = mixed_frame()
    return fit(kind, frame if X is None else X, target(kind, signal))


@each(ALL)
def test_named_columns_are_matched_by_name(kind):
    X = mixed_frame()[0]
    model = fit_mixed(kind)
    assert_same(model, model, X, X[X.columns[::-1]].assign(extra=[[1]] * len(X)))
    with pytest.raises(ValueError, match=r"lacks.*'colour'"):
        model.predict(X.drop(columns="colour"))
    for use in (model.predict, lambda twice: fit_mixed(kind, twice)):
        with pytest.raises(ValueError, match="more than one column named 'size'"):
            use(X[[*X.columns, "size"]])
    with pytest.raises(ValueError, match=r"5 features.*expecting 6"):
        model.predict(np.zeros((3, 5)))


@each(BOOSTED)
def test_validation_columns_are_matched_by_name(kind):
    (X, signal) = mixed_frame()
    (X_val, signal_val) = mixed_frame(seed=1)
    queries = np.arange(len(X)) // 20
    rest = {"groups": queries, "groups_val": queries} if kind is aranya.BoostedTreesRanker else {}
    y, y_val = (outcomes(kind, target(kind, values)) for values in (signal, signal_val))

    def curve(X_val):
        model = make(kind).fit(X, y, X_val=X_val, y_val=y_val, **rest)
        return model.validation_loss_.tolist()

    assert curve(X_val) == curve(X_val[X.columns[::-1]].assign(extra="x")) != []
    with pytest.raises(ValueError, match="'day'"):
        curve(X_val.drop(columns="day"))


@each(ALL)
def test_names_are_kept_exactly(kind, tmp_path):
    names = [" two words ", 'a,"b"[0]<c>{d}', "温度", "مساحة\n2", "Größe", "größe"]
    model = fit_mixed(kind, mixed_frame()[0].set_axis(names, axis=1))
    model.save(tmp_path / "model.aranya")
    assert aranya.load(tmp_path / "model.aranya").feature_names_in_.tolist() == names
    if hasattr(model, "ensemble_"):
        assert [value.name for value in to_onnx(model).graph.input] == names


def containers(frame):
    table = pa.Table.from_pandas(frame)
    colours = ["red", "unused", "grey", "green", "blue"]
    halves = [pa.Table.from_pandas(half.astype({"shop": "category"})) for half in (frame[:30], frame[30:])]
    return {
        "objects": frame.astype(object),
        "nullable": frame.convert_dtypes(),
        "Arrow-backed": frame.convert_dtypes(dtype_backend="pyarrow"),
        "categories": frame.astype({"colour": pd.CategoricalDtype(colours, ordered=True), "shop": "category"}),
        "another index": frame.set_axis(frame.index[::-1]),
        "text": frame.astype({"day": "str", "size": "str"}),
        "another unit": frame.astype({"day": "datetime64[ns]", "count": np.uint8}),
        "polars": pl.from_arrow(table),
        "polars enums": pl.from_arrow(table).cast({"colour": pl.Enum(colours), "shop": pl.Categorical, "day": pl.Date}),
        "Arrow": table,
        "Arrow batch": table.to_batches()[0],
        "Arrow dictionaries": pa.concat_tables(halves),
        "dict": table.to_pydict(),
        "list of dicts": table.to_pylist(),
        "array": frame.to_numpy(),
    }


@each(ALL)
def test_every_container_gives_the_same_model(kind):
    X = mixed_frame()[0]
    model = fit_mixed(kind)
    for name, held in containers(X).items():
        other = fit_mixed(kind, held)
        assert [(c.kind, c.levels) for c in other.schema_.columns] == [
            (c.kind, c.levels) for c in model.schema_.columns
        ], name
        assert_same(model, other, X, held)
        assert_same(model, model, X, held)


@each(ALL)
def test_one_row_at_a_time(kind):
    X = mixed_frame()[0][:25]
    model = fit_mixed(kind)
    for rows in (X.to_dict("records"), pa.Table.from_pandas(X).to_pylist(), [X[i : i + 1] for i in range(25)]):
        np.testing.assert_array_equal(np.concatenate([scores(model, row) for row in rows]), scores(model, X))


@each(ALL)
@pytest.mark.filterwarnings("ignore:.*never saw")
def test_categories_are_matched_by_value_and_unseen_ones_go_with_the_missing_values(kind):
    X = mixed_frame()[0].astype({"colour": "category"})
    model = fit_mixed(kind, X)
    assert_same(
        model, model, X, X.assign(colour=X["colour"].cat.set_categories(["red", "pink", "grey", "green", "blue"]))
    )
    assert_same(model, model, X.assign(colour=None, shop=None), X.assign(colour="pink", shop="a new one"))


@each(SUPERVISED)
def test_a_hundred_thousand_levels(kind):
    codes = np.concatenate([np.arange(100_000), np.arange(60_000) % 2])
    X = pa.table({"level": pa.DictionaryArray.from_arrays(codes, np.arange(100_000))})
    signal = codes == 1
    small = {"n_estimators": 2} if takes(kind, "n_estimators") else {}
    model = fit(kind, X, target(kind, signal), max_depth=2, **small)
    assert len(model.schema_.columns[0].levels) <= 2
    assert agreement(model, X, signal) > 0.95


@each(ALL)
def test_the_size_of_a_level_s_code_makes_no_difference(kind, tmp_path):
    codes = np.arange(200.0)[:, None] % 5
    sizes = []
    for X in (codes, codes * 5_000_000):
        model = fit(kind, X, target(kind, codes[:, 0] % 2), categorical_features=[0])
        assert agreement(model, X, codes[:, 0] % 2) > 0.95
        model.save(tmp_path / "model.aranya")
        sizes.append((tmp_path / "model.aranya").stat().st_size)
    assert sizes[1] < sizes[0] + 100


@each(ALL)
def test_a_column_of_unique_ids_does_no_harm(kind):
    X, signal = numbers(1600)
    plain = pd.DataFrame(X)
    with_ids = plain.assign(id=[f"row {number}" for number in range(len(X))])
    models = [(fit(kind, table[:800], target(kind, signal[:800])), table) for table in (plain, with_ids)]
    without, within = (agreement(model, table[800:], signal[800:]) for model, table in models)
    assert within > without - 0.03


@each(ALL)
def test_dates_are_instants(kind):
    seconds = np.random.default_rng(0).permutation(200)
    X = pd.DataFrame({"at": pd.Timestamp("2025-03-30 00:59", tz="UTC") + pd.to_timedelta(seconds, "s")})
    model = fit(kind, X, target(kind, seconds >= 100))
    assert agreement(model, X, seconds >= 100) > 0.95
    local = X["at"].dt.tz_convert("Europe/Berlin")  # where the clocks jump in the middle of these
    for same in (local, local.astype(str)):
        assert_same(model, model, X, same.to_frame())
    with pytest.raises(ValueError, match="'at' was a datetime column"):
        model.predict(pd.DataFrame({"at": seconds}))


@each(BOOSTED)
def test_boosted_trees_learn_the_weekday_for_later_dates(kind):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600)})
    weekend = X["day"].dt.day_of_week.to_numpy() >= 5
    assert agreement(fit(kind, X[:400], target(kind, weekend[:400])), X[400:], weekend[400:]) > 0.95


@each(ALL)
@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 2.0**-30), (0, 2.0**-1000), (0, 2.0**1000)])
def test_shifted_or_scaled_features_give_the_same_partition(kind, shift, scale):
    X, signal = numbers()
    X = X.argsort(axis=0).argsort(axis=0) - 100.0
    y = target(kind, signal)
    assert_same(fit(kind, X, y), fit(kind, shift + X * scale, y), X, shift + X * scale)


@each(ALL)
def test_infinities_are_the_extremes(kind):
    X = np.tile([-np.inf, -1.7e308, 0, 1.7e308, np.inf], 40)[:, None]
    for signal in (X[:, 0] == np.inf, X[:, 0] == -np.inf):
        assert agreement(fit(kind, X, target(kind, signal)), X, signal) > 0.95
    X, signal = numbers()
    model = fit(kind, X, target(kind, signal))
    signs = np.sign(X)
    assert_same(model, model, signs * 100, signs * np.inf)


@each(SUPERVISED)
@pytest.mark.parametrize("values", [(0.0, 1.0), (1.0, 0.0), ("a", "b"), ("b", "a")])
def test_a_missing_value_seen_only_in_predict_follows_the_weight(kind, values):
    is_heavy = np.arange(200) % 4 == 0  # fewer rows, but more weight
    X = pd.DataFrame({"x": np.where(is_heavy, *values)})
    model = fit(kind, X, target(kind, is_heavy), np.where(is_heavy, 12, 1))
    heavy, light, missing = scores(model, {"x": [*values, None]}).tolist()
    assert missing == heavy != light


@each(ALL)
@pytest.mark.parametrize("present", [1.0, True, "yes"])
def test_a_column_of_one_value_and_missing_values_can_be_split_on(kind, present):
    is_missing = np.arange(200) % 3 == 0
    X = pd.DataFrame({"flag": [None if missing else present for missing in is_missing]})
    assert agreement(fit(kind, X, target(kind, is_missing)), X, is_missing) > 0.95


@each(ALL)
@pytest.mark.parametrize("nothing", [None, np.nan])
def test_a_column_that_was_all_missing_values_may_later_hold_anything(kind, nothing, tmp_path):
    X, signal = numbers()
    frame = pd.DataFrame(X).assign(note=nothing)
    fit(kind, frame, target(kind, signal)).save(tmp_path / "model.aranya")
    model = aranya.load(tmp_path / "model.aranya")
    for value in ("text", 3.5, pd.Timestamp("2025-01-01")):
        assert_same(model, model, frame, frame.assign(note=value))


@each(ALL)
def test_a_sparse_matrix_is_its_dense_form(kind):
    X, signal = numbers(300, 6)
    X[np.abs(X) < 0.7] = 0
    X[::17, 1] = np.nan
    X[:, 4] = 0
    X[5] = 0
    y = target(kind, signal)
    coo = scipy.sparse.coo_array(X)
    # In halves that must be added up, out of order, and with zeros that are stored.
    rows = np.r_[coo.row[::-1], coo.row, 5]
    columns = np.r_[coo.col[::-1], coo.col, 0]
    messy = scipy.sparse.coo_array((np.r_[coo.data[::-1] / 2, coo.data / 2, 0], (rows, columns)), X.shape)
    dense = fit(kind, X, y)
    for sparse in (scipy.sparse.csr_matrix(X), scipy.sparse.csc_array(X), messy):
        model = fit(kind, sparse, y)
        assert_same(dense, model, numbers(300, 6, seed=1)[0])
        assert_same(dense, model, X, sparse)


@each([kind for kind in ALL if not is_additive(kind)])  # which can't be held to one round
def test_a_sparse_matrix_is_never_made_dense(kind):
    rows = np.arange(400_000)  # by 5,000 columns: 2 GB at a byte for each cell
    signal = rows % 2
    X = scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.where(signal, 0, rows % 5000 + 1))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    small = {"n_estimators": 1} if takes(kind, "n_estimators") else {}
    assert agreement(fit(kind, X, target(kind, signal), max_features=1.0, **small), X, signal) > 0.95
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 2**20 * (1024 if sys.platform == "darwin" else 1)


@each(ALL)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_layout_in_memory_works_and_is_never_written_to(kind, dtype, tmp_path):
    X, signal = numbers()
    X[::9, 1] = np.nan
    weights = 1.0 + np.arange(len(X)) % 3
    y = target(kind, signal)
    X = X.astype(dtype)
    expected = fit(kind, X.astype(np.float64), y, weights)

    def mapped(name, array):  # a write to these would crash
        np.save(tmp_path / name, array)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(dtype).reshape(X.shape)
    unaligned[:] = X
    strided = X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3]
    backwards = X[::-1, ::-1].copy()[::-1, ::-1]
    swapped = X.astype(X.dtype.newbyteorder())
    y = mapped("y", y)
    weights = mapped("w", weights.repeat(2))[::2]
    for table in (mapped("X", X), np.asfortranarray(X), strided, backwards, unaligned, swapped):
        table.flags.writeable = False
        assert_same(expected, fit(kind, table, y, weights), X.astype(np.float64), table)
        np.testing.assert_array_equal(table, X)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_of_one_row_is_read_as_its_row_of_a_batch(library):
    at = pd.Series(pd.date_range("2024-03-09 12:00:00.25", periods=6, freq="11h"))
    X = pd.DataFrame(
        {
            "single": np.float32([0.1, 0.2, np.nan, 1e30, -0.0, 7]),
            "single levels": np.float32([0.1, 0.2, 0.1, 0.3, np.nan, 0.2]),
            "long": np.array([2**62 + 1, 2**62, -1, 5, 6, 7]),
            "nullable": pd.array([1, None, 3, 4, 5, 6], "Int8"),
            "flag": pd.array([True, False, None, True, False, True], "boolean"),
            "word": pd.Categorical(["a", None, "b", "c", "a", "b"], ["unused", "c", "b", "a"]),
            "spelled": ["1,234.5", "2", None, "NA", "-3", "4.25"],
            "at": at.mask(at.index == 1),
            "zoned": at.dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
            "day": at.dt.date,
            "span": at - at[0],
        }
    )
    model = aranya.DecisionTreeRegressor(categorical_features=["single levels", "long"]).fit(X, np.arange(6))
    X = X if library == "pandas" else pl.from_pandas(X)
    for names in (list(X.columns)[:count] for count in (2, 3, 4, 6, 10, 11)):
        schema = replace(model.schema_, columns=model.schema_.columns[: len(names)], derived=())
        rows = [schema.encode_inputs(X[names[::-1]][row : row + 1]) for row in range(6)]
        np.testing.assert_array_equal(np.vstack(rows), schema.encode_inputs(X[names]))
