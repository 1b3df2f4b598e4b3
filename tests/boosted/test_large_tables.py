"""The steps before the first tree take other ways on long tables: side by side, by blocks, or from a few rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import aranya
from aranya.data.dataset import Dataset
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import Table
from aranya.estimators.boosted_problem import read_problem
from aranya.transforms import CalendarPart
from aranya.validation.splits import choose_split_strategy, hold_out

N_ROWS = 110_000
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": RANDOM.normal(size=N_ROWS),
        "b": RANDOM.integers(1, 50, N_ROWS),
        "shop": pd.Categorical(RANDOM.integers(300, size=N_ROWS)),
        "item": pd.Categorical(RANDOM.integers(40, size=N_ROWS)),
        "when": pd.to_datetime(RANDOM.integers(1.6e9, 1.7e9, N_ROWS), unit="s"),
    }
)
Y = X.a / X.b + (X.shop.astype(int) + X.item.astype(int)) % 2
SETTINGS = {
    "n_estimators": 3,
    "target_statistics": True,
    "derived_features": [["ratio", "a", "b"], ["linear", "a", "b"], ["against", "a", "shop"]],
    "random_state": 0,
}


@pytest.fixture(scope="module")
def model():
    return aranya.BoostedTreesRegressor(n_jobs=1, **SETTINGS).fit(X, Y)


def test_threads_prepare_the_same_model(model):
    assert "mean target by shop and item" in model.choices_["derived_features"]
    threaded = aranya.BoostedTreesRegressor(n_jobs=3, **SETTINGS).fit(X, Y)
    assert_array_equal(threaded.predict(X[:5000]), model.predict(X[:5000]))


def test_raw_scores_by_blocks_are_the_predictions(model):
    problem, _ = read_problem(aranya.BoostedTreesRegressor(**SETTINGS), Dataset.of({"X": X, "y": Y}), None)
    rows = replace(problem.rows, offset=RANDOM.normal(size=(N_ROWS, 1)))
    expected = model.ensemble_.raw(model.schema_.encode(X), 1, rows.offset)
    assert_array_equal(problem.raw_scores(model.schema_, model.ensemble_, rows, 2), expected)


def test_the_first_bad_column_is_named():
    mixed = pd.Series([1.5] * (N_ROWS - 1) + ["x"], dtype=object)
    with pytest.raises(ValueError, match="Column 'late' holds numbers"):
        aranya.BoostedTreesRegressor(n_jobs=2).fit({"late": mixed, "early": np.ones((N_ROWS, 2))}, Y)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_calendar_parts_of_many_rows(zone):
    seconds = np.append(RANDOM.integers(-400, 400, 5000) * 86_400 + RANDOM.choice([-1, 0, 1, 43_200], 5000), np.nan)
    dates = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    expected = {
        "month": dates.month,
        "day of month": dates.day,
        "day of year": dates.day_of_year,
        "weekday": dates.day_of_week,
    }
    schema = Schema.infer(Table(seconds[:, None])).with_derived([CalendarPart(0, part, zone) for part in expected])
    assert_array_equal(schema.derived_values(seconds[:, None]).T, list(expected.values()))


@pytest.mark.parametrize(("share_in_runs", "method"), [(0, "random"), (0.25, "blocks")])
def test_one_column_of_faint_runs_is_found_among_shuffled_ones(share_in_runs, method):
    table = RANDOM.normal(size=(N_ROWS, 8))
    is_in_run = (RANDOM.random(N_ROWS // 50) < share_in_runs).repeat(50)
    table[is_in_run, 5] = RANDOM.normal(size=N_ROWS // 50).repeat(50)[is_in_run]
    strategy, _ = choose_split_strategy(Rows(table, table[:, 0]), Schema.infer(Table(table)))
    assert strategy.method == method


def test_a_class_of_one_late_row_is_never_held_out():
    y = np.append(np.arange(9999) % 2, 2.0)
    splits = hold_out(Rows(np.zeros((len(y), 1)), y), 0.25, 4, 0, classes=True)
    assert [split.is_training[-1] for split in splits] == [True] * 4
