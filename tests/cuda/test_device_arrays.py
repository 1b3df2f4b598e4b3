"""Arrays that are on the GPU already: how they are taken in and handed back, and fits that bin them there."""

import ctypes
import gc
import importlib.util
import os

import numpy as np
import pytest
from cuda_models import ByDlpack, ByInterface, assert_same, from_dlpack, on_gpu, table

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor, BoostedTreesSurvival, DeviceError
from aranya.cuda.arrays import DeviceArray
from aranya.cuda.exchange import borrow
from aranya.data import device_binning
from aranya.data.binning import apply_bins, bin_table
from aranya.data.device_matrix import DeviceMatrix

PLAIN = {"n_estimators": 2, "max_leaf_nodes": 6, "random_state": 0}
FRAME, SIGNAL = table(1100)
X = FRAME.astype(float).assign(empty=np.nan).to_numpy()

LAYOUTS = {
    "by row": lambda array: array,
    "by column": lambda array: array.T,
    "some rows": lambda array: array[5:200],
    "some columns": lambda array: array[:, 3:90],
    "some of both, by column": lambda array: array.T[2:70, 1:250],
    "steps": lambda array: array[::3, 1::2],
    "backwards": lambda array: array[::-1, ::-1],
    "a column": lambda array: array[:, 7],
    "no rows": lambda array: array[:0],
}


@pytest.mark.sanitized
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_travels_whole(device, layout):
    """The stand-in's pieces end within rows."""
    values = np.random.default_rng(0).normal(size=(301, 107))
    view = LAYOUTS[layout]
    for threads in (1, 3):
        np.testing.assert_array_equal(DeviceArray.of(device, view(values), threads).to_host(threads), view(values))
    for protocol in (ByDlpack, ByInterface):
        borrowed = borrow(device, protocol(view(DeviceArray.of(device, values))))
        np.testing.assert_array_equal(borrowed.to_host(), view(values))


def test_repeated_cells_travel_once(device):
    values = np.broadcast_to(np.arange(3.0)[:, None], (3, 10_000))
    before = device.traffic()["bytes_to_device"]
    array = DeviceArray.of(device, values)
    assert device.traffic()["bytes_to_device"] - before == 24
    np.testing.assert_array_equal(array.to_host(), values)


def test_a_matrix_on_the_gpu_is_indexed_as_numpy_would(device):
    matrix = DeviceMatrix(DeviceArray.of(device, X), X.dtype)
    rows = np.array([5, -1, 5, 0])
    for key in (3, -1, rows, X[:, 0] > 1, np.s_[:, 2], np.s_[::7], np.s_[rows, :3], np.s_[rows[:, None], [4, 1]]):
        np.testing.assert_array_equal(matrix[key], X[key], strict=True)
    joined = np.concatenate([matrix.take(np.array([9, 2]), axis=0), matrix])
    assert isinstance(joined, DeviceMatrix)
    np.testing.assert_array_equal(joined[:], np.vstack([X[[9, 2]], X]))
    with pytest.raises(IndexError):
        matrix[len(X)]


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"])
def test_codes_are_the_cpus_for_every_type(device, dtype, monkeypatch):
    monkeypatch.setattr(device_binning, "_BYTES_AT_ONCE", 40_000)
    random = np.random.default_rng(0)
    values = np.frombuffer(random.bytes(600 * 35 * np.dtype(dtype).itemsize), dtype).reshape(600, 35).copy()
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan
        values[:4, 1] = np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal
    values = values.view("u1") > 99 if dtype == "?" else values
    values[:, 0] = random.integers(0, 100, 600)
    floats = values.astype(np.result_type(np.float32, values.dtype))
    bins = bin_table(floats[:150], np.arange(35) == 0, 255, None, 1).bins
    for source in (floats, np.asfortranarray(floats), DeviceMatrix(DeviceArray.of(device, values), floats.dtype)):
        codes = device_binning.apply_bins_on_gpu(device, source, bins, 2).codes
        np.testing.assert_array_equal(codes[:], apply_bins(floats, bins, 1).codes)


def check_fit(device, kind, X, y, params=None, protocol=ByDlpack, **arguments):
    params = PLAIN | (params or {})
    there = {name: on_gpu(device, value, protocol) for name, value in {"X": X, "y": y, **arguments}.items()}
    assert_same(kind(**params).fit(X, y, **arguments), kind(**params, device="cuda").fit(**there))


def libraries():
    """Ways to make an array on the GPU another library's. CuPy and PyTorch join in where they can run."""
    names = ["cupy", "torch"] if os.environ.get("ARANYA_TEST_GPU") == "1" else []
    real = [importlib.import_module(name).from_dlpack for name in names if importlib.util.find_spec(name)]
    return [ByDlpack, ByInterface, *real]


@pytest.mark.parametrize("protocol", libraries())
def test_predictions_stay_on_the_gpu(device, protocol):
    model = BoostedTreesRegressor(**PLAIN).fit(X, SIGNAL)
    there = on_gpu(device, X, protocol)
    predictions = model.predict(there)
    assert type(predictions) is {ByDlpack: from_dlpack, ByInterface: DeviceArray}.get(protocol, type(there))
    np.testing.assert_array_equal(borrow(device, predictions).to_host(), model.predict(X))


@pytest.mark.parametrize("protocol", libraries())
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_fit_gives_the_model_of_the_host_table(device, protocol, dtype):
    values = np.nan_to_num(10 * X).astype(dtype) if dtype == "i8" else X.astype(dtype)
    check_fit(device, BoostedTreesClassifier, values, np.digitize(SIGNAL, [0, 1]), protocol=protocol)


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({}, {"sample_weight": np.arange(len(X)) % 3, "offset": SIGNAL / 2}),
        ({}, {"X_val": X[:200], "y_val": SIGNAL[:200]}),
        ({"refit": True}, {"X_val": X[:200], "y_val": SIGNAL[:200]}),
        ({"early_stopping": True}, {}),
        ({"categorical_features": [5, 6]}, {}),
        ({"ignored_features": [0]}, {}),
        ({"offset_column": 3}, {}),
        ({"derived_features": [["ratio", 0, 3]]}, {}),
        ({"target_statistics": True}, {}),
        ({"trend": "additive", "time_column": 0}, {}),
        ({"time_column": 0, "monotonic_cst": [1, 0, 0, 0, 0, 0, 0, 0]}, {}),
    ],
    ids=lambda value: " ".join(value),
)
def test_settings_that_read_the_table(device, params, arguments):
    check_fit(device, BoostedTreesRegressor, X, SIGNAL, params, **arguments)


def test_ranking_survival_and_a_warm_start(device):
    check_fit(device, BoostedTreesRanker, X, np.digitize(SIGNAL, [0.5, 1.5]), groups=np.arange(len(X)) % 50)
    check_fit(device, BoostedTreesSurvival, X, np.exp(-SIGNAL), event=X[:, 4] > 1)
    models = []
    for name, source in (("cpu", X), ("cuda", on_gpu(device, X))):
        model = BoostedTreesRegressor(**PLAIN, warm_start=True, device=name).fit(source, SIGNAL)
        models.append(model.set_params(n_estimators=3).fit(source, SIGNAL))
    assert_same(*models)


def test_a_large_table_stays_on_the_gpu(device):
    """Only the sample that the bins are found on comes to the host."""
    values = np.random.default_rng(0).normal(size=(600_000, 4)).astype(np.float32)
    there = on_gpu(device, values)
    params = {"n_estimators": 1, "max_leaf_nodes": 2, "random_state": 0, "n_jobs": 1}
    before = device.traffic()
    model = BoostedTreesRegressor(**params, device="cuda").fit(there, values[:, 0])
    after = device.traffic()
    assert after["bytes_to_host"] - before["bytes_to_host"] < values.nbytes / 2
    assert after["bytes_to_device"] - before["bytes_to_device"] < values.nbytes  # the targets, and the sample's places
    assert_same(BoostedTreesRegressor(**params).fit(values, values[:, 0]), model)


@pytest.mark.parametrize("protocol", ["dlpack", "interface", "interface of version 2"])
def test_the_producers_stream_is_waited_for(use_gpu, host_gpu, protocol):
    """The stand-in does nothing on a stream until something waits for it."""
    device = use_gpu(on_host=True)
    array = DeviceArray.empty(device, (100,))
    values = np.arange(100.0)
    pointer = ctypes.c_void_p
    stream = pointer(1)
    host_gpu.cuCtxPushCurrent(None)
    if protocol != "interface of version 2":
        host_gpu.cuStreamCreate(ctypes.byref(stream), 1)
    host_gpu.cuMemcpyAsync(pointer(array.address), pointer(values.ctypes.data), ctypes.c_size_t(800), stream)
    assert not np.array_equal(array.to_host(), values)
    if protocol == "dlpack":
        producer = ByDlpack(array, lambda consumer: host_gpu.order_streams(stream, pointer(consumer)))
    else:
        producer = ByInterface(array, **({"stream": stream.value} if protocol == "interface" else {"version": 2}))
    np.testing.assert_array_equal(borrow(device, producer).to_host(), values)
    host_gpu.cuCtxPopCurrent(None)


def test_a_result_lives_as_long_as_its_consumer(use_gpu, host_gpu):
    """NumPy plays the consumer, since the stand-in's memory is the host's."""
    device = use_gpu(on_host=True)
    values = np.arange(12, dtype=np.int32).reshape(3, 4)
    gc.collect()
    before = host_gpu.bytes_allocated()
    consumer = from_dlpack(DeviceArray.of(device, values).T[1:]).on_stand_in()
    gc.collect()
    np.testing.assert_array_equal(consumer, values.T[1:], strict=True)
    assert host_gpu.bytes_allocated() == before + values.nbytes
    del consumer
    assert host_gpu.bytes_allocated() == before


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"typestr": "<c8"}, TypeError, "Convert it to float32"),
        ({"typestr": ">f8"}, TypeError, "Convert it to float32"),
        ({"mask": object()}, TypeError, "masked"),
        ({"strides": (4, 8)}, ValueError, "aligned"),
        ({"shape": (2, 2, 2), "strides": None}, ValueError, "two dimensions"),
        ({"shape": (8,), "strides": None}, ValueError, "2D array"),
        ({"shape": (0, 8)}, ValueError, "minimum of 1"),
        ({"data": (X.ctypes.data, False)}, DeviceError, "not in a GPU's memory"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else None,
)
def test_arrays_that_cannot_be_read(device, change, error, words):
    array = ByInterface(DeviceArray.of(device, X), **change)
    with pytest.raises(error, match=words):
        BoostedTreesRegressor(**PLAIN, device="cuda").fit(array, SIGNAL)
    with pytest.raises(error, match=words):
        BoostedTreesRegressor(**PLAIN).fit(X, SIGNAL).predict(array)


def test_an_array_on_another_gpu(use_gpu, host_gpu, monkeypatch):
    device = use_gpu(on_host=True)
    array = DeviceArray.of(device, X)
    monkeypatch.setattr(ctypes.c_int.in_dll(host_gpu, "gpu_of_all_memory"), "value", 1)
    monkeypatch.setattr(ByDlpack, "__dlpack_device__", lambda self: (2, 1))
    for protocol in (ByDlpack, ByInterface):
        with pytest.raises(DeviceError, match=r"X is on GPU 1.*CUDA_VISIBLE_DEVICES"):
            BoostedTreesRegressor(**PLAIN, device="cuda").fit(protocol(array), SIGNAL)


ESTIMATORS = [getattr(aranya, name) for name in aranya.__all__ if name.endswith(("Classifier", "Regressor"))]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_estimator_takes_an_array_on_the_gpu_or_refuses_it_by_name(device, kind):
    table = X[:60, [0, 3, 4]]
    target = (SIGNAL[:60] > 1).astype(int)
    there = on_gpu(device, table, ByInterface)
    estimator = kind(**{"n_estimators": 2} if "n_estimators" in kind().get_params() else {})
    with pytest.raises(TypeError, match=r"X is an array on the GPU.*device='cuda'"):
        estimator.fit(there, target)
    with pytest.raises(TypeError, match="y is an array on the GPU"):
        estimator.fit(table, on_gpu(device, target, ByInterface))
    estimator.fit(table, target)
    np.testing.assert_array_equal(estimator.predict(there), estimator.predict(table))
    for name in ("apply", "decision_path", "predict_log_proba", "staged_predict", "staged_predict_proba"):
        if hasattr(estimator, name):
            with pytest.raises(TypeError, match="X is an array on the GPU"):
                list(getattr(estimator, name)(there))


def test_explanations_intervals_and_dask_refuse_an_array_on_the_gpu(device):
    pytest.importorskip("distributed")
    table = X[:300, [0, 3, 4]]
    fitted = BoostedTreesRegressor(n_estimators=2, early_stopping=True).fit(table, SIGNAL[:300])
    survival = BoostedTreesSurvival(n_estimators=2).fit(table, np.exp(SIGNAL[:300]), event=SIGNAL[:300] > 0)
    there = on_gpu(device, table)
    calls = [
        lambda: fitted.predict_interval(there),
        lambda: survival.predict_survival(there, [1.0]),
        lambda: aranya.explain.shap_values(fitted, there),
        lambda: aranya.explain.shap_values(fitted, table, background=there),
        lambda: aranya.explain.partial_dependence(fitted, there, 0),
        lambda: aranya.explain.permutation_importance(fitted, there, SIGNAL[:300]),
        lambda: aranya.report(fitted, there, SIGNAL[:300]),
        lambda: aranya.dask.fit(fitted, there, SIGNAL[:300]),
        lambda: aranya.dask.predict(fitted, there),
    ]
    for call in calls:
        with pytest.raises((TypeError, ValueError), match="is an array on the GPU"):
            call()
