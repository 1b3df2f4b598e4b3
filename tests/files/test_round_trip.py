"""What is saved comes back the same, and what can't be saved says why."""

import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor as ImportedTree
from zoo import ALL, SUPERVISED, assert_same, each, fit, mixed_frame, numbers, refit, target, with_rounds

import aranya
from aranya.atomic import atomic_output


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model.aranya")
        return aranya.load(tmp_path / "model.aranya")

    return reload


def plain_params(model):
    return {name: value for name, value in model.get_params().items() if not hasattr(value, "get_params")}


@each(ALL)
def test_a_file_and_a_pickle_keep_predictions_schema_classes_and_parameters(kind, reloaded):
    X, signal = mixed_frame()
    model = fit(kind, X, target(kind, signal))
    for copy in (reloaded(model), pickle.loads(pickle.dumps(model))):
        assert type(copy) is kind
        assert_same(model, copy, mixed_frame(seed=1)[0])
        assert copy.schema_.columns == model.schema_.columns
        assert plain_params(copy) == plain_params(model)
        assert {name for name in vars(copy) if name[0] != "_"} == {name for name in vars(model) if name[0] != "_"}
        np.testing.assert_array_equal(copy.predict(X), model.predict(X), strict=True)
        np.testing.assert_array_equal(getattr(copy, "classes_", 0), getattr(model, "classes_", 0), strict=True)


@each(ALL)
def test_a_clone_of_a_loaded_model_fits_the_same_model(kind, reloaded):
    X, signal = mixed_frame()
    y = target(kind, signal)
    model = fit(kind, X, y)
    assert_same(model, refit(clone(reloaded(model)), X, y), X)


@each(ALL)
def test_the_same_model_gives_the_same_bytes_after_any_use(kind, reloaded, tmp_path):
    X, signal = mixed_frame()
    model = fit(kind, X, target(kind, signal))
    copy = reloaded(model)
    for name in ("estimators_", "tree_", "feature_importances_"):
        getattr(copy, name, None)
    copy.save(tmp_path / "again.aranya")
    assert (tmp_path / "again.aranya").read_bytes() == (tmp_path / "model.aranya").read_bytes()


@each(SUPERVISED, taking=["warm_start"])
def test_a_warm_start_goes_on_from_a_file(kind, reloaded):
    X, signal = mixed_frame()
    y = target(kind, signal)
    model = fit(kind, X, y, warm_start=True)
    copy = reloaded(model)
    assert_same(refit(with_rounds(model, 15), X, y), refit(with_rounds(copy, 15), X, y), X)


def test_default_boosting_keeps_its_statistics_curves_choices_and_intervals(reloaded):
    X, y = mixed_frame(400)
    model = aranya.BoostedTreesRegressor(target_statistics=True, random_state=0).fit(X, y)
    copy = reloaded(model)
    assert copy.schema_.feature_names == model.schema_.feature_names != model.schema_.names
    assert copy.choices_ == model.choices_
    np.testing.assert_array_equal(copy.validation_loss_, model.validation_loss_)
    np.testing.assert_array_equal(copy.predict_interval(X, 0.8), model.predict_interval(X, 0.8))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("monotonic_cst", {0: 1, np.int64(2): -1}),
        ("monotonic_cst", np.array([1, 0, 0, -1], np.int8)),
        ("interaction_cst", [{0, 1}, (2,), range(1, 4)]),
        ("learning_rate", np.float32(0.25)),
        ("loss", aranya.losses.Quantile((0.1, 0.9))),
        ("loss", aranya.losses.Huber(0.8)),
    ],
)
def test_parameters_keep_their_values_and_types(name, value, reloaded):
    copy = reloaded(fit(aranya.BoostedTreesRegressor, *numbers(), **{name: value}))
    assert repr(getattr(copy, name)) == repr(value)


def test_a_random_state_keeps_its_place_in_the_stream(reloaded):
    model = fit(aranya.RandomForestRegressor, *numbers(), random_state=np.random.RandomState(5))
    model.random_state.normal()  # leaves a second draw waiting
    assert reloaded(model).random_state.normal(size=700).tolist() == model.random_state.normal(size=700).tolist()


def test_a_pandas_index_of_names_comes_back_as_an_array(reloaded):
    X, y = mixed_frame()
    copy = reloaded(fit(aranya.DecisionTreeRegressor, X, y, categorical_features=pd.Index(["count"])))
    assert copy.categorical_features.tolist() == ["count"]


def test_several_outputs(reloaded):
    X, signal = numbers()
    y = np.column_stack([np.where(signal > 0, "up", "down"), np.array(["a", "b", "c"])[np.arange(len(X)) % 3]])
    model = aranya.RandomForestClassifier(25, oob_score=True, random_state=0).fit(X, y)
    np.testing.assert_array_equal(reloaded(model).predict(X), model.predict(X), strict=True)


@each(SUPERVISED, taking=["estimator"])
def test_members_that_are_aranya_estimators_are_saved(kind, reloaded):
    X, signal = mixed_frame()
    votes = "Classifier" in kind.__name__ and "Gradient" not in kind.__name__
    member = (aranya.RandomForestClassifier if votes else aranya.RandomForestRegressor)(2, max_depth=2)
    model = fit(kind, X, target(kind, signal), estimator=member, n_estimators=3)
    assert_same(model, reloaded(model), X)


class CustomTree(aranya.DecisionTreeRegressor):
    pass


@pytest.mark.parametrize(
    ("name", "params", "cause"),
    [
        ("GradientBoostingRegressor", {"init": LinearRegression()}, "init holds .*LinearRegression"),
        ("BaggingRegressor", {"estimator": ImportedTree()}, "estimator holds a sklearn"),
        ("AdaBoostRegressor", {"estimator": CustomTree(max_depth=2)}, "estimator holds .*CustomTree"),
    ],
)
def test_foreign_code_is_refused_with_its_place_and_pickles_instead(name, params, cause, tmp_path):
    X, y = numbers()
    model = fit(getattr(aranya, name), X, y, **params)
    with pytest.raises(TypeError, match=f"{cause}.*pickle"):
        model.save(tmp_path / "model.aranya")
    assert not list(tmp_path.iterdir())
    assert_same(model, pickle.loads(pickle.dumps(model)), X)


def test_a_born_again_tree_is_saved_without_a_foreign_teacher(reloaded):
    X, y = numbers()
    model = aranya.BornAgainTreeRegressor(LinearRegression().fit(X, y), n_samples=2000).fit(X)
    copy = reloaded(model)
    assert_same(model, copy, X)
    assert (copy.estimator, type(model.estimator)) == (None, LinearRegression)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        aranya.DecisionTreeRegressor().save(tmp_path / "model.aranya")
    with pytest.raises(ValueError, match=r"can't be saved.*max_depth"):
        fit(aranya.DecisionTreeRegressor, *numbers()).set_params(max_depth=-1).save(tmp_path / "model.aranya")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["pathlib.Path.write_bytes", "os.fsync"])
def test_a_failed_save_leaves_the_old_file_whole(step, failure, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise failure

    path = tmp_path / "model.aranya"
    fit(aranya.DecisionTreeRegressor, *numbers()).save(path)
    old = path.read_bytes()
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(failure)):
        fit(aranya.RandomForestRegressor, *numbers()).save(path)
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_crash_while_saving_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model.aranya"
    model = fit(aranya.DecisionTreeRegressor, *numbers())
    path.write_bytes(b"old")
    if (child := os.fork()) == 0:
        Path.write_bytes = lambda draft, data: (draft.write_text("half"), os._exit(7))
        try:
            model.save(path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert path.read_bytes() == b"old"


def test_replacing_keeps_permissions_and_links(tmp_path):
    real = tmp_path / "real.csv"
    link = tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with atomic_output(link) as draft:
        assert draft.suffix == ".csv"
        draft.write_text("new")
        assert real.read_text() == "old"
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode), link.is_symlink()) == ("new", 0o640, True)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    model = fit(aranya.DecisionTreeRegressor, *numbers(), max_depth=2)
    pipe = tmp_path / "pipe"
    model.save(tmp_path / "model.aranya")
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        model.save(pipe)
        assert reader.read() == (tmp_path / "model.aranya").read_bytes()
    assert pipe.is_fifo()


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/model\.aranya"):
        fit(aranya.DecisionTreeRegressor, *numbers()).save(tmp_path / "nowhere" / "model.aranya")
    with pytest.raises(FileNotFoundError):
        aranya.load(tmp_path / "absent.aranya")


def test_repeated_thresholds_and_row_counts_are_stored_once(tmp_path):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    model = aranya.BoostedTreesRegressor(n_estimators=200, random_state=0).fit(X, np.sin(3 * X).sum(axis=1))
    model.save(tmp_path / "model.aranya")
    stored = vars(model.ensemble_.trees)
    loaded = aranya.load(tmp_path / "model.aranya").ensemble_.trees
    arrays = {name: array for name, array in stored.items() if not name.startswith("_")}
    for name, array in arrays.items():
        np.testing.assert_array_equal(getattr(loaded, name), array, strict=True)
    assert (tmp_path / "model.aranya").stat().st_size < 0.9 * sum(array.nbytes for array in arrays.values())
