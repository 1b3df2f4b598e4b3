"""The population stability index, against its definition and against planted changes."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zoo
from command_runner import attempt, refusal, run

import aranya
from aranya.explain import drift


def psi(before, now):
    before, now = (np.divide(counts, np.sum(counts)) for counts in (before, now))
    return np.sum((now - before) * np.log(now / before))


@pytest.fixture(scope="module")
def model():
    return zoo.fit(aranya.BoostedTreesRegressor, *zoo.mixed_frame(4000))


@pytest.fixture
def later():
    return zoo.mixed_frame(3000, seed=1)[0]


def test_the_psi_of_a_small_table_by_hand():
    X = pd.DataFrame(
        {"n": [0] * 100 + [1] * 60 + [None] * 40, "c": ["a"] * 120 + ["b"] * 60 + ["rare"] * 10 + [None] * 10}
    )
    new = pd.DataFrame(
        {"n": [0] * 30 + [1] * 60 + [None] * 10, "c": ["A "] * 40 + ["b"] * 20 + ["x"] * 25 + [None] * 15}
    )
    number, category = drift(aranya.DecisionTreeRegressor().fit(X, np.arange(200)), new)
    assert number.psi == pytest.approx(psi([100, 60, 40], [30, 60, 10]))
    assert category.psi == pytest.approx(psi([120, 60, 10, 10], [40, 20, 25, 15]))
    assert (number.missing_before, number.missing_now) == pytest.approx((0.2, 0.1))
    assert (category.missing_now, category.new_share, category.new_levels) == (0.15, 0.25, ("x",))
    assert number.change == "n is over 0 in 60% of these rows, against 30% before"


def test_with_a_reference_the_bins_are_its_deciles(model, later):
    earlier = zoo.mixed_frame(2001, seed=2)[0]
    later["size"] += 0.5
    before, now = model.predict(earlier), model.predict(later)
    edges = np.quantile(before, np.arange(1, 10) / 10)
    expected = psi(np.bincount(edges.searchsorted(before)), np.bincount(edges.searchsorted(now)))
    assert drift(model, later, earlier).score.psi == pytest.approx(expected)
    assert drift(model, later).score.psi == pytest.approx(expected, abs=0.05)
    assert drift(model, later, earlier)["size"].psi == pytest.approx(0.92 * 0.5**2, abs=0.06)  # of two normals
    assert {row.psi for row in drift(model, later, later)} == {0}


@pytest.mark.parametrize("rows", [1, 30, 3000])
def test_rows_of_the_same_kind_have_not_drifted(model, later, rows):
    found = drift(model, later[:rows])
    assert not found.drifted and not found.score.has_drifted
    assert rows < 3000 or max(row.psi for row in [*found, found.score]) < 0.06


def test_each_planted_change_is_found_in_its_column_alone(model, later):
    every_third = np.arange(len(later)) % 3 == 0
    for name, values in {
        "size": later["size"] * 2,
        "count": later["count"].mask(every_third),
        "member": later.member | every_third | (later["count"] > 5),
        "colour": later.colour.mask(every_third, "teal"),
        "shop": later.shop.mask(every_third, "shop 7"),
    }.items():
        assert drift(model, later.assign(**{name: values})).drifted == [name]
    moved_on = drift(model, later.assign(day=later.day + pd.Timedelta(days=900)))
    assert moved_on["day"].psi > 1 and not moved_on.drifted


def test_ids_free_text_and_trimmed_levels_are_no_drift():
    def table(seed):
        random = np.random.default_rng(seed)
        X = pd.DataFrame({"x": random.normal(size=1500), "id": [f"k{seed}z{row}" for row in range(1500)]})
        X["user"] = np.char.add("u", random.zipf(1.3, 1500).astype(str))
        X["note"] = [" ".join(random.choice(["late", "fine", "very", "not", "lost", "box"], 7)) for _ in range(1500)]
        return X

    X = table(0)
    for params in ({"target_statistics": False}, {"text_features": ["note"]}, {"ignored_features": ["id"]}):
        model = zoo.fit(aranya.BoostedTreesRegressor, X, X.x + (X.user == "u2") + X.note.str.count("late"), **params)
        found = drift(model, table(1))
        assert not found.drifted and found.score.psi < 0.1
        assert found["user"].missing_now == 0
        assert len(found) == 4 - ("ignored_features" in params)


@pytest.mark.parametrize("column", ["applied", "row"])
def test_later_dates_and_row_numbers_are_no_drift_of_the_score(column):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1200, 8))).add_prefix("x")
    days = np.concatenate([random.integers(365, size=600), random.integers(365, 730, size=600)])
    X[column] = pd.to_datetime(days, unit="D") if column == "applied" else np.arange(1200)
    y = X.x0 + random.normal(size=1200) > 0
    rounds = 100 if column == "applied" else "auto"  # the first overfits, and the second leaves out row numbers
    model = aranya.BoostedTreesClassifier(n_estimators=rounds, random_state=0).fit(X[:600], y[:600])
    found = drift(model, X[600:])
    assert found[column].psi > 1
    assert not found.drifted and not found.score.has_drifted


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_fall_from_the_usual_value_is_found(has_reference):
    X = pd.DataFrame({"verified": np.arange(1000) % 20 > 0, "term": np.where(np.arange(1000) % 25, 60, 36)})
    model = aranya.DecisionTreeRegressor().fit(X, X.verified + X.term)
    found = drift(model, X.assign(verified=False, term=36), X if has_reference else None)
    assert found.drifted == ["term", "verified"]
    assert found["verified"].change == "verified is False in 100% of these rows, against 5% before"


@zoo.each()
def test_every_estimator_after_saving(kind, tmp_path, later):
    X, signal = zoo.mixed_frame(600)
    zoo.fit(kind, X, zoo.target(kind, signal)).save(tmp_path / "model.aranya")
    model = aranya.load(tmp_path / "model.aranya")
    later["size"] += 2
    found = drift(model, later[:600], X)
    assert found.drifted == ["size"] and found.score.has_drifted
    if not zoo.is_distilled(kind):
        found = drift(model, later[:600])
        assert found.drifted == ["size"] and found.score.has_drifted == kind.__name__.startswith(
            ("Boosted", "Hist", "Add")
        )


def test_a_model_with_no_profile_needs_a_reference():
    X, signal = zoo.numbers(500)
    peer = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X, signal)
    sparse = zoo.fit(aranya.BoostedTreesRegressor, scipy.sparse.csr_array(X), signal)
    for model in (aranya.import_model(peer), sparse):
        with pytest.raises(ValueError, match="earlier rows as the reference"):
            drift(model, X)
        assert drift(model, scipy.sparse.csr_array(X + np.array([0, 0, 2, 0])), X).drifted == ["x2"]


def test_it_is_data(later):
    X, signal = zoo.mixed_frame(300)
    found = drift(zoo.fit(aranya.BoostedTreesClassifier, X, np.digitize(signal, [3, 4])), later)
    assert pd.DataFrame(found).set_index("column").psi.to_dict() == {row.column: row.psi for row in found}
    plain = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert [row["column"] for row in plain["columns"]] == list(X)
    assert [row["column"] for row in plain["scores"]] == ["score of 0", "score of 1", "score of 2"]


def test_the_command(model, later, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.aranya")
    later.to_csv("same.csv", index=False)
    moved = later.assign(colour=later.colour.mask(later["count"] > 2, "teal\x1b[2J"))
    moved.to_csv("moved.csv", index=False)
    assert "Nothing has drifted." in run("drift", "model.aranya", "same.csv", "--check").out
    text = run("drift", "model.aranya", "moved.csv").out
    assert "colour is a rare or new category in 6" in text and "teal" in text and "\x1b" not in text
    result = attempt("drift", "model.aranya", "moved.csv", "--json", "--check")
    assert result.status == 3 and result.json["drifted"] == ["colour"]
    assert [row["psi"] for row in result.json["columns"]] == pytest.approx([row.psi for row in drift(model, moved)])
    assert run("drift", "model.aranya", "moved.csv", "--reference", "moved.csv", "--json").json["score"]["psi"] == 0
    later.drop(columns="shop").to_csv("short.csv", index=False)
    assert "shop" in refusal("drift", "model.aranya", "short.csv")
