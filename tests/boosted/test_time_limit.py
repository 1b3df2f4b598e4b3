"""`time_limit`, on a clock that ticks once a round, so that nothing here depends on the machine's speed."""

import numpy as np
import pandas as pd
import pytest
from command_runner import run
from numpy.testing import assert_allclose
from sklearn.metrics import root_mean_squared_error

import aranya
from aranya import BoostedTreesRegressor
from aranya.boosting.cpu import CpuBackend

TICK = 0.01


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + 0.5 * rng.normal(size=rows)


(X, Y) = table(600, 0)
(FRESH, TRUTH) = table(3000, 1)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [1000.0]
    grow = CpuBackend.grow

    def slow_grow(backend, number):
        now[0] += TICK
        return grow(backend, number)

    monkeypatch.setattr(CpuBackend, "grow", slow_grow)
    monkeypatch.setattr(CpuBackend, "fused_rounds", lambda backend: None)  # the clock ticks in `grow`
    monkeypatch.setattr("aranya.boosting.clock.now", lambda: now[0])
    monkeypatch.setattr("aranya.boosting.intervals._ROUNDS", 1)
    return now


def fit(clock, limit, arguments=None, **params):
    started = clock[0]
    model = BoostedTreesRegressor(time_limit=limit, random_state=0, n_jobs=1, **params)
    model.fit(X, Y, **arguments or {})
    assert clock[0] - started <= 1.05 * limit
    return model


def test_more_time_buys_a_better_model_that_its_record_repeats(clock):
    models = [fit(clock, limit) for limit in (0.3, 2, 20, 300)]
    errors = [root_mean_squared_error(TRUTH, model.predict(FRESH)) for model in models]
    assert errors[0] > errors[1] > errors[3] and errors[2] < errors[1] < 0.75 * TRUTH.std()
    assert len(models[0].choices_["members"]) == 1 < len(models[3].choices_["members"])
    for model in models:
        total = 0
        for member in map(dict, model.choices_["members"]):
            total += member.pop("share") * BoostedTreesRegressor(**member, random_state=0).fit(X, Y).predict(FRESH)
        assert_allclose(total, model.predict(FRESH), atol=1e-12)


def test_a_short_limit_on_a_table_that_has_several_held_out_sets():
    model = BoostedTreesRegressor(time_limit=0.5, random_state=0).fit(X[:200], Y[:200])
    low, high = model.predict_interval(FRESH).T
    assert 0.8 < np.mean((low <= TRUTH) & (high >= TRUTH)) < 1


def test_it_caps_the_rounds_that_were_asked_for(clock):
    assert 80 < fit(clock, 1, n_estimators=1000).n_estimators_ < 100
    assert fit(clock, 1, n_estimators=50).n_estimators_ == 50


@pytest.mark.parametrize("limit", [0.5, 40])
def test_given_settings_and_validation_rows_are_obeyed(clock, limit):
    model = fit(
        clock, limit, {"X_val": FRESH, "y_val": TRUTH}, learning_rate=0.3, max_leaf_nodes=5, derived_features=[]
    )
    assert {(member["learning_rate"], member["max_leaf_nodes"]) for member in model.choices_["members"]} == {(0.3, 5)}
    assert not model.schema_.derived and model.score(FRESH, TRUTH) > 0.5


def test_text_that_there_is_no_time_to_read_gets_a_warning():
    notes = pd.DataFrame({"x": X[:, 0], "note": [f"note {row} " + "of many words " * 100 for row in range(600)]})
    with pytest.warns(UserWarning, match="time_limit is too short to read the text of 'note'"):
        BoostedTreesRegressor(time_limit=0.5).fit(notes, Y)


def test_the_command(tmp_path):
    pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv(tmp_path / "table.csv", index=False)
    run("train", tmp_path / "table.csv", "-t", "y", "--time-limit", "0.5", "-o", tmp_path / "model.aranya")
    assert aranya.load(tmp_path / "model.aranya").n_estimators_ < 50
