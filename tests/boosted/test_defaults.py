"""The self-tuning defaults: the blend, derived features, held-out rows and intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.data.column import Column
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.transforms.calendar import CALENDAR_PARTS, CalendarPart
from aranya.transforms.target_encoder import TargetEncoder
from aranya.validation.splits import hold_out

X, Y = make_friedman1(4000, 8, noise=1.0, random_state=0)


def test_the_blend_beats_plain_boosting_and_says_what_it_chose():
    tuned = BoostedTreesRegressor(random_state=0).fit(X[:600], Y[:600])
    plain = BoostedTreesRegressor(early_stopping=False).fit(X[:600], Y[:600])
    assert tuned.score(X[600:], Y[600:]) > plain.score(X[600:], Y[600:]) + 0.01
    members = tuned.choices_["members"]
    assert sum(member["share"] for member in members) == pytest.approx(1)
    assert sum(member["n_estimators"] for member in members) == len(tuned.ensemble_.trees)
    np.testing.assert_array_equal(list(tuned.staged_predict(X))[-1], tuned.predict(X))


def test_a_blend_that_stops_on_given_rows_counts_the_rounds_that_it_keeps():
    model = BoostedTreesRegressor(
        scoring="neg_median_absolute_error", random_state=0
    )  # noisy, so the best is often not last
    for rows in (slice(start, start + 40) for start in range(600, 800, 40)):
        if model.fit(X[:600], Y[:600], X_val=X[rows], y_val=Y[rows]).n_estimators_ < len(model.validation_loss_):
            break
    assert len(model.choices_["members"]) > 1
    assert model.n_estimators_ == model.validation_loss_.argmin() + 1 < len(model.validation_loss_)
    assert sum(member["n_estimators"] for member in model.choices_["members"]) == len(model.ensemble_.trees)


def test_given_values_bind_every_member():
    model = BoostedTreesRegressor(max_leaf_nodes=5, min_samples_leaf=25, subsample=1.0, learning_rate=0.3)
    trees = model.fit(X[:600], Y[:600]).ensemble_.trees
    assert trees.sizes.max() == 9
    assert trees.rows.min() >= 25
    assert {tree.rows[0] for tree in trees} == {600}  # the final fit has every row
    assert {member["learning_rate"] for member in model.choices_["members"]} == {0.3}


def test_a_given_number_of_rounds_is_exact():
    model = BoostedTreesRegressor(n_estimators=37).fit(X, Y)
    assert len(model.ensemble_.trees) == model.n_estimators_ == 37


def test_a_default_model_can_be_continued():
    frame = pd.DataFrame(X[:1500]).assign(shop=(X[:1500, 3] * 80).astype(int).astype(str)).astype({"shop": "category"})
    model = BoostedTreesRegressor(random_state=0, learning_rate=0.3).fit(frame, Y[:1500])
    rounds = model.n_estimators_
    before = model.predict(frame)
    model.set_params(warm_start=True, n_estimators=rounds + 5).fit(frame, Y[:1500])
    assert model.schema_.derived
    staged = list(model.staged_predict(frame))
    assert len(staged) == rounds + 5
    np.testing.assert_array_equal(staged[rounds - 1], before)


def many_levels(rows, seed):
    rng = np.random.default_rng(seed)
    user = rng.integers(0, 700, rows)
    item = rng.integers(0, 6, rows)
    return pd.DataFrame({"user": user, "item": item}).astype("category"), rng


def test_one_row_takes_the_short_path_to_the_features_of_the_whole_table(monkeypatch):
    frame, rng = many_levels(6000, 0)
    frame["day"] = pd.Timestamp("2024-02-01", tz="Asia/Dhaka") + pd.to_timedelta(rng.random(6000) * 400, "D")
    y = np.sin(frame.user.astype(int) * (1 + frame.item.astype(int) % 2))
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    schema = BoostedTreesRegressor(n_estimators=1, target_statistics=True).fit(frame[:3000], y[:3000]).schema_
    assert {len(feature.sources) for feature in schema.derived} == {1, 2}
    inputs = schema.encode_inputs(frame)
    expected = np.column_stack([inputs, *(feature.compute(inputs) for feature in schema.derived)])
    np.testing.assert_array_equal(schema.encode(frame), expected)
    np.testing.assert_array_equal(schema.encode(frame[-20:]), expected[-20:])
    monkeypatch.setattr("aranya.data.schema.Table", None)
    rows = [schema.encode(row) for row in frame[-100:].to_dict("records")]
    np.testing.assert_array_equal(np.concatenate(rows), expected[-100:])


def test_target_statistics_learn_levels_and_pairs_past_the_bins():
    frame, rng = many_levels(24_000, 0)
    user = frame.user.to_numpy()
    item = frame.item.to_numpy()
    y = rng.normal(size=700)[user] + rng.normal(size=(700, 6))[user, item] + 0.3 * rng.normal(size=len(frame))
    model = BoostedTreesRegressor(random_state=0, learning_rate=0.3).fit(frame[:20_000], y[:20_000])
    assert "mean target by user and item" in model.choices_["derived_features"]
    assert model.score(frame[20_000:], y[20_000:]) > 0.88


def test_target_statistics_do_not_leak():
    frame, rng = many_levels(9000, 1)
    y = rng.random(len(frame)) < 0.3
    model = BoostedTreesClassifier(n_estimators=20, max_leaf_nodes=8, target_statistics=True).fit(
        frame[:3000], y[:3000]
    )
    assert model.schema_.derived
    constant = log_loss(y[3000:], np.full(6000, y[:3000].mean()))
    assert log_loss(y[3000:], model.predict_proba(frame[3000:])) < 1.02 * constant


def test_a_row_s_statistic_ignores_its_own_target_to_the_last_bit():
    codes = np.arange(200.0)[:, None] % 150  # most levels have one row
    schema = Schema((Column("id", "category", tuple(range(150))),))
    rows = Rows(codes, np.random.default_rng(0).normal(size=200))
    (_, counts), (means, out_of_fold) = TargetEncoder(schema, ((0,),), (), False, 0).fit(rows)
    assert len(set(out_of_fold[counts == 0])) == 1
    assert out_of_fold[counts == 0][0] == pytest.approx(rows.y.mean())
    assert means.compute(codes)[60] == pytest.approx((rows.y[60] + rows.y.mean()) / 2)


def test_calendar_parts_match_pandas():
    seconds = np.random.default_rng(0).integers(-3e9, 5e9, 500)
    dates = pd.to_datetime(seconds, unit="s")
    expected = [
        dates.month,
        dates.day,
        dates.day_of_year,
        dates.day_of_week,
        (dates - dates.normalize()).seconds / 3600,
    ]
    for part, values in zip(CALENDAR_PARTS, expected, strict=True):
        np.testing.assert_allclose(CalendarPart(0, part).compute(seconds[:, None]), values)


def test_a_weekly_pattern_carries_into_the_future():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500)})
    weekend = frame.day.dt.day_of_week >= 5
    assert BoostedTreesClassifier(random_state=0).fit(frame[:400], weekend[:400]).score(frame[400:], weekend[400:]) == 1


def test_held_out_sets_keep_groups_whole_and_classes_in_proportion():
    rng = np.random.default_rng(0)
    y = (rng.random(1000) < 0.1).astype(float)
    groups = rng.integers(0, 40, 1000)
    masks = [
        split.is_validation for split in hold_out(Rows(None, y, groups=groups, units=groups), 0.2, 5, 0, classes=True)
    ]
    assert (np.sum(masks, axis=0) == 1).all()
    assert all(len(set(groups[mask])) == 8 and not set(groups[mask]) & set(groups[~mask]) for mask in masks)
    ((_, mask),) = hold_out(Rows(None, y), 0.2, 1, 0, classes=True)
    assert mask.sum() == 200
    assert abs(y[mask].sum() - 0.2 * y.sum()) <= 1


def test_groups_stop_a_model_from_memorising_them():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(100).repeat(10))
    features = rng.normal(size=(100, 4))[groups]
    y = rng.normal(size=100)[groups]
    features += 0.01 * rng.normal(size=features.shape)
    fooled, wary = (BoostedTreesRegressor(random_state=0).fit(features, y, groups=given) for given in (None, groups))
    assert fooled.score(features, y) > 0.95
    assert wary.score(features, y) < 0.6


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_and_widen_with_the_noise(coverage):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (30_000, 3))
    y = 10 * x[:, 0] - 5 + (0.2 + 2 * x[:, 1]) * rng.normal(size=len(x))
    model = BoostedTreesRegressor(random_state=0, learning_rate=0.2).fit(x[:10_000], y[:10_000])
    low, high = model.predict_interval(x[10_000:], coverage).T
    inside = (low <= y[10_000:]) & (y[10_000:] <= high)
    noisy = x[10_000:, 1] > 0.5
    assert inside.mean() == pytest.approx(coverage, abs=0.025)
    assert inside[noisy].mean() == pytest.approx(coverage, abs=0.05)
    assert (high - low)[noisy].mean() > 1.8 * (high - low)[~noisy].mean()


def test_intervals_that_cannot_be_calibrated_are_refused():
    with pytest.raises(ValueError, match="held-out rows"):
        BoostedTreesRegressor(n_estimators=5).fit(X, Y).predict_interval(X)
    with pytest.raises(ValueError, match="at most"):
        BoostedTreesRegressor(learning_rate=0.5).fit(X[:100], Y[:100]).predict_interval(X, 0.999)


def dated_sales(rows=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=rows), "shop": rng.integers(40, size=rows)})
    y = np.exp(np.arange(rows) / 400 + frame.shop % 2 + 0.1 * rng.normal(size=rows))
    return frame.astype({"shop": "category"}), y


@pytest.mark.parametrize(
    "table", [(np.column_stack([X[:600], np.arange(600)]), Y[:600]), dated_sales()], ids=["plain", "dated"]
)
def test_the_members_of_choices_replay_the_blend(table):
    model = BoostedTreesRegressor(random_state=0).fit(*table)
    total = 0
    for member in map(dict, model.choices_["members"]):
        share = member.pop("share")
        total += share * BoostedTreesRegressor(**member, random_state=0).fit(*table).model_.raw(table[0])
    assert np.ptp(total - model.model_.raw(table[0])) < 1e-9  # only the level is set afterwards


def test_given_trends_calendar_parts_and_ignored_columns_are_obeyed():
    frame, y = dated_sales(400)
    model = BoostedTreesRegressor(trend=None, calendar_parts=["weekday"], ignored_features=["shop"], random_state=0)
    assert model.fit(frame, y).choices_["derived_features"] == ["weekday of day"]
    assert (model.choices_["trend"], model.feature_importances_[1]) == (None, 0)
    assert BoostedTreesRegressor(trend="additive", n_estimators=2).fit(frame, y).choices_["trend"] == "additive"
    with pytest.raises(ValueError, match="needs a time"):
        BoostedTreesRegressor(trend="additive").fit(X, Y)
    with pytest.raises(ValueError, match="Here it can be 'additive'"):
        BoostedTreesRegressor(trend="multiplicative").fit(frame, -y)


def test_many_classes_of_few_rows_get_probabilities_as_high_as_their_accuracy():
    rng = np.random.default_rng(0)
    y = np.arange(1800) % 60
    rows = rng.normal(size=(60, 40))[y] + rng.normal(size=(1800, 40))
    model = BoostedTreesClassifier(random_state=0).fit(rows[:900], y[:900])
    assert sum(member["share"] for member in model.choices_["members"]) > 1.3
    top_probability = model.predict_proba(rows[900:]).max(axis=1).mean()
    assert top_probability == pytest.approx(model.score(rows[900:], y[900:]), abs=0.05)


def test_the_final_fit_keeps_the_splits_of_its_trial_and_refits_their_leaves_on_all_rows():
    member = {"n_estimators": 12, "learning_rate": 0.2, "max_leaf_nodes": 8, "l2_regularization": 0.0}
    model = BoostedTreesRegressor(**member, refitted_rounds=5, random_state=0).fit(X[:600], Y[:600])
    trial = BoostedTreesRegressor(**member, early_stopping=True, refit=False, random_state=0).fit(X[:600], Y[:600])
    assert trial.ensemble_.trees[0].rows[0] == 480
    residuals = Y[:600] - Y[:600].mean()
    for number, tree in enumerate(model.ensemble_.trees):
        if number < 5:
            np.testing.assert_array_equal(tree.threshold, trial.ensemble_.trees[number].threshold)
        leaves = tree.apply(X[:600])
        means = np.bincount(leaves, residuals)[leaves] / np.bincount(leaves)[leaves]
        np.testing.assert_allclose(tree.value[leaves, 0], (0.1 if number < 5 else 0.2) * means, atol=1e-6)
        residuals -= tree.value[leaves, 0]
    assert model.n_estimators_ == 12


def test_refitted_rounds_need_as_many_given_rounds():
    for params in ({}, {"n_estimators": 4}):
        with pytest.raises(ValueError, match="needs n_estimators"):
            BoostedTreesRegressor(refitted_rounds=5, **params).fit(X, Y)
    with pytest.raises(ValueError, match="early stopping"):
        BoostedTreesRegressor(refitted_rounds=5, n_estimators=9, early_stopping=True).fit(X, Y)
