"""Damaged and ill-meant files are refused with the cause, before compiled code sees them."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from unzipped import Unzipped, npy
from zoo import assert_same, fit, mixed_frame, numbers

import aranya
from aranya import _core

ENSEMBLE = ("model", "ensemble")
TREES = ("model", "ensemble", "trees")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    X, signal = mixed_frame(400)
    path = tmp_path_factory.mktemp("saved") / "model.aranya"
    labels = np.digitize(signal, [2, 3.5])
    params = {"n_estimators": 3, "target_statistics": True, "random_state": np.random.RandomState(0)}
    fit(aranya.BoostedTreesClassifier, X, labels, **params).save(path)
    return path


@pytest.fixture
def parts(saved):
    return Unzipped(saved)


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """Asserts that loading fails for a cause, without the compiled predictor being built."""

    def check(parts, cause, **how):
        monkeypatch.setattr(_core, "Predictor", lambda *_: pytest.fail("compiled code saw the file"))
        with pytest.raises(ValueError, match=f"Can't load .*{cause}"):
            aranya.load(parts.write(tmp_path / "bad.aranya", **how))

    return check


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again_unchanged_loads(saved, parts, compression, tmp_path):
    parts.arrays = {name: array.astype(array.dtype.newbyteorder(">")) for name, array in parts.arrays.items()}
    assert_same(aranya.load(saved), aranya.load(parts.write(tmp_path / "same.aranya", compression)), mixed_frame()[0])


def test_a_flipped_bit_anywhere_and_any_truncation(tmp_path):
    path = tmp_path / "model.aranya"
    fit(aranya.DecisionTreeRegressor, *numbers(), max_depth=1).save(path)
    whole = path.read_bytes()
    flips = [(place, place % 8) for place in range(0, len(whole), 3)]
    flips += [(place, bit) for place in range(len(whole) - 40, len(whole)) for bit in range(8)]
    damaged = [whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :] for place, bit in flips]
    damaged += [whole[:size] for size in [*range(0, len(whole), 97), *range(len(whole) - 40, len(whole))]]
    for data in [*damaged, whole + b"\n"]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match="Can't load"):
            aranya.load(path)


def put(place, value):
    def change(array):
        array = array.astype(np.result_type(array.dtype, type(value), np.int64 if array.dtype.kind == "i" else bool))
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ((*TREES, "left"), put(0, 10_000), "child index is out of range"),
        ((*TREES, "left"), put(0, 2**32 + 1), "child index is out of range"),
        ((*TREES, "left"), put(-1, -2), "child index is out of range"),
        ((*TREES, "left"), put(0, 0), "cycle"),
        ((*TREES, "left"), put(0, -1), "one more leaf"),
        ((*TREES, "left"), lambda left: left.astype(float), "wrong type"),
        ((*TREES, "right"), put(1, 1), "cycle"),
        ((*TREES, "right"), put(0, 1), "two parents"),
        ((*TREES, "right"), put(0, -1), "child index is out of range"),
        ((*TREES, "right"), lambda right: right[1:], "wrong shape"),
        ((*TREES, "sizes"), lambda sizes: sizes + np.array([1, -1] + [0] * 7), "odd"),
        ((*TREES, "sizes"), put(0, 1), "don't add up"),
        ((*TREES, "sizes"), lambda sizes: sizes[:0], "must be a tree"),
        ((*TREES, "feature"), put(0, -1), "feature index"),
        ((*TREES, "feature"), put(0, 1000), "feature index"),
        ((*TREES, "feature"), np.zeros_like, "level that its column lacks"),
        ((*TREES, "threshold"), put(0, np.nan), "threshold is NaN"),
        ((*TREES, "missing_left"), np.ones_like, "missing values left"),
        ((*TREES, "missing_left"), lambda sides: (sides * np.uint8(2)).view(bool), "not bool"),
        ((*TREES, "category_counts"), put(0, 77), "don't add up"),
        ((*TREES, "categories"), put(0, -1), "level is out of range"),
        ((*TREES, "categories"), np.zeros_like, "not sorted"),
        ((*TREES, "value"), put(0, np.inf), "NaN or infinity"),
        ((*TREES, "value"), lambda value: value[:, :0], "no values"),
        ((*TREES, "value"), lambda value: value.astype(np.float32), "wrong type"),
        ((*TREES, "inner_value"), lambda _: np.zeros((1, 1)), "only some splits"),
        ((*TREES, "cover"), put(0, -1), "negative"),
        ((*ENSEMBLE, "outputs"), put(0, 3), "output index"),
        ((*ENSEMBLE, "outputs"), put(0, -1), "output index"),
        ((*ENSEMBLE, "rounds"), put(-1, 2**40), "rounds"),
        ((*ENSEMBLE, "rounds"), put(-1, 0), "rounds"),
        ((*ENSEMBLE, "weights"), lambda weights: weights[1:], "wrong shape"),
        (("model", "classes", 0), lambda classes: classes[:2], "number of classes"),
        (("model", "classes", 0), np.zeros_like, "distinct labels"),
        (("model", "schema", "derived", -1, "keys"), lambda keys: keys[::-1], "statistic is malformed"),
        (("model", "schema", "derived", -1, "values"), lambda values: values[1:], "statistic is malformed"),
    ],
)
def test_a_wrong_array(parts, refused, path, change, cause):
    parts.change(*path, to=change)
    refused(parts, cause)


@pytest.mark.parametrize(
    ("path", "name", "value", "cause"),
    [
        (ENSEMBLE, "link", "system", "link 'system' is unknown"),
        (ENSEMBLE, "link", "logistic", "more than one output"),
        (ENSEMBLE, "n_features", 10**9, "number of features"),
        (ENSEMBLE, "divisor", 0, "divisor"),
        (ENSEMBLE, "trees", None, "no trees"),
        (ENSEMBLE, "weights", {"array": "../secret.npy"}, "malformed value"),
        (("model", "schema", "columns", 1), "name", "size", "same name"),
        (("model", "schema", "columns", 3), "levels", {"tuple": ["a", "a"]}, "distinct"),
        (("model", "schema", "derived", 0), "source", 0, "doesn't match its columns"),
        (("model", "schema", "derived", 0), "source", -1, "out of range"),
        (("model", "schema", "derived", 0), "part", "era", "calendar part is malformed"),
        (("model", "schema", "derived", -1), "level_counts", {"tuple": [1]}, "doesn't match"),
        (("model",), "schema", None, "no schema"),
        (("model",), "n_targets", 2, "number of targets"),
        (("model",), "task", "ranking", "classes don't match the task"),
        (("model",), "ensemble", None, "neither an ensemble nor members"),
        (("model",), "predict", 1, "has a field that this version"),
        ((), "method", "boosted trees ranker", "has no parameter"),
        ((), "method", "popen", "'popen', which this version"),
        ((), "parameters", {"dict": [["n_jobs", "many"]]}, "n_jobs"),
        ((), "parameters", {"dict": [["predict", 1]]}, "has no parameter"),
        (("model", "history"), "seed", {"record": "Popen", "fields": {"args": "true"}}, "'Popen', which this version"),
        (("model", "history"), "seed", {"class": "Popen", "fields": {"args": "true"}}, "'popen', which this version"),
        (("model", "history"), "seed", {"range": [0, 10**15, 1]}, "malformed value"),
    ],
)
def test_a_wrong_field(parts, refused, path, name, value, cause):
    parts.fields(*path)[name] = value
    refused(parts, cause)


def test_a_random_state_that_points_outside_its_key(parts, refused):
    parts.fields("parameters", "random_state")["random_state"][1] = 10**6
    refused(parts, "RandomState")


def test_a_newer_format(parts, refused):
    parts.document["format"] = 4
    refused(parts, "newer format 4.*Upgrade")


def test_a_pickle_is_never_run(parts, refused, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.pickle").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ValueError, match="not an Aranya model file"):
        aranya.load(tmp_path / "model.pickle")
    parts.change("model", "classes", 0, to=lambda _: np.array([Marker()]))
    refused(parts, "holds object")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shape", [(10**12,), (2**62, 4), (0, 10**15), (-1, 0)])
def test_a_huge_claimed_shape(parts, refused, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    parts.change(*TREES, "value", to=lambda _: header.getvalue())
    refused(parts, "claims a shape")


def test_a_zip_bomb(parts, refused):
    parts.change(*TREES, "value", to=lambda _: npy(np.zeros(2**25, np.int8)))
    refused(parts, "over the limit", compression=zipfile.ZIP_DEFLATED)
    refused(parts, "other than deflate", compression=zipfile.ZIP_BZIP2)


@pytest.mark.parametrize(("depth", "cause"), [(50, "deeper than the limit"), (100_000, "malformed")])
def test_deep_json(parts, refused, depth, cause):
    parts.document = b'{"format":1,"model":' + b"[" * depth + b"]" * depth + b"}"
    refused(parts, cause)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        *[("positive_class", value, "positive class is not 0 or 1") for value in (2, -1, True, 0.5, None)],
        *[("threshold", value, "threshold is not between 0 and 1") for value in (1.5, -0.2, "0.3", [0.3])],
    ],
)
def test_a_faulty_decision_rule(parts, refused, field, value, cause):
    parts.fields("model")[field] = value
    refused(parts, cause)
