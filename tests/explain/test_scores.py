from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from explained_tables import shop_table
from sklearn import metrics

import aranya
from aranya.evaluation.comparison import compare_with_baseline
from aranya.evaluation.scores import metrics_for
from aranya.evaluation.truth import Truth
from aranya.explain import concerns
from aranya.explain.samples import draw_evenly
from aranya.model.history import History


def scored(estimator, X, y, weights=None, offset=None, threshold=None):
    """Return each metric's score and its baseline's, and their comparison."""
    model = getattr(estimator, "model_", estimator).with_decision(threshold=threshold)
    truth = Truth.read(model, model.encode_inputs(X), y, weights, None, offset)
    found = metrics_for(model, truth)
    predicted = model.probabilities_by_target(X, offset)
    scores = {key: metric.beside_baseline(predicted[0]) for key, metric in found.items()}
    return scores, compare_with_baseline(model, truth, [found], predicted)


def test_scores_of_a_rare_class_are_scikit_learns():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 1)).round(1)
    weights = random.random(2000)
    y = random.random(2000) < 0.05 * np.exp(X[:, 0])
    model = aranya.DecisionTreeClassifier(max_depth=4).fit(X, y)
    scores = scored(model, X, y, weights, threshold=0.2)[0]
    chances = model.predict_proba(X)[:, 1]
    assert scores["average_precision"][1] == pytest.approx(np.average(y, weights=weights))
    for key in ("average_precision", "roc_auc", "precision", "recall", "f1", "accuracy", "balanced_accuracy"):
        given = chances if key in ("average_precision", "roc_auc") else chances >= 0.2
        assert scores[key][0] == pytest.approx(getattr(metrics, f"{key}_score")(y, given, sample_weight=weights))


@pytest.mark.parametrize(
    ("settings", "power"),
    [({"loss": "poisson"}, 1), ({"loss": "gamma"}, 2), ({"loss": "tweedie", "tweedie_power": 1.3}, 1.3)],
)
def test_the_baseline_has_the_best_rate_for_the_same_exposure(settings, power):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=200), "years": random.lognormal(size=200)})
    y = random.gamma(2, X.years * np.exp(X.x))
    model = aranya.BoostedTreesRegressor(exposure="years", n_estimators=5, **settings).fit(X, y)
    scores = scored(model, X, y)[0]
    score, baseline = scores[settings["loss"] + "_deviance"]
    assert score == pytest.approx(metrics.mean_tweedie_deviance(y, model.predict(X), power=power))
    rates = np.geomspace(2, 5, 100)
    assert baseline == pytest.approx(
        min(metrics.mean_tweedie_deviance(y, rate * X.years, power=power) for rate in rates), 1e-4
    )
    rates = (model.predict(X) / X.years).round(6).to_numpy()
    pairs = np.sign(rates[:, None] - rates) * np.outer(y, X.years)
    assert scores["gini"] == pytest.approx((pairs.sum() / y.sum() / X.years.sum(), 0), abs=1e-6)


def test_a_model_with_no_history_is_scored_by_its_link():
    X = np.arange(100.0)[:, None]
    y = np.arange(100) % 3
    model = replace(aranya.BoostedTreesRegressor(loss="poisson", n_estimators=2).fit(X, y).model_, history=History())
    assert "poisson_deviance" in scored(model, X, y)[0] and not concerns.about_rows(model, X, X)


@pytest.mark.parametrize("task", ["classes", "rare", "numbers", "offset", "survival"])
def test_models_of_noise_are_no_better_than_the_baseline_and_real_ones_are(task):
    def comparison(strength, seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(3000, 2))
        offset = 2 * random.normal(size=3000) if task == "offset" else None
        signal = strength * X[:, 0] + random.logistic(size=3000) + (0 if offset is None else offset)
        kind, y = {
            "numbers": (aranya.BoostedTreesRegressor, signal),
            "survival": (aranya.BoostedTreesSurvival, np.column_stack([np.exp(signal), random.random(3000) < 0.7])),
        }.get(task, (aranya.BoostedTreesClassifier, signal > 3.5 * (task == "rare")))
        old, new = (None, None) if offset is None else np.split(offset, 2)
        model = kind(n_estimators=10, max_leaf_nodes=4, random_state=0).fit(X[:1500], y[:1500], offset=old)
        return str(scored(model, X[1500:], y[1500:], offset=new)[1])

    assert all("no better than the baseline" in comparison(0, seed) for seed in range(5))
    assert "is better than the baseline" in comparison(1.5, 0)


def test_the_brier_score_allows_for_censoring():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 1))
    ends = random.exponential(np.exp(X[:, 0]))
    leaves = random.exponential(1.5, 20_000)
    y = np.column_stack([np.minimum(ends, leaves), ends < leaves])
    model = aranya.BoostedTreesSurvival(n_estimators=20).fit(X[:2000], y[:2000])
    time = np.median(y[:, 0])
    uncensored = np.mean(((ends > time) - model.predict_survival(X, time)[:, 0]) ** 2), np.var(ends > time)
    assert scored(model, X, y)[0]["brier_score"] == pytest.approx(uncensored, abs=0.003)


def test_a_sample_has_every_rare_row_and_weights_that_undo_that():
    strata = np.repeat([0, 1, -1], [5000, 12, 100])
    rows, factors = draw_evenly(strata, 100, np.random.RandomState(0))
    assert np.bincount(strata[rows]).tolist() == [88, 12]
    np.testing.assert_allclose(np.bincount(strata[rows], factors), [5000, 12])


def concerns_of(X, y, later=None, kind=aranya.BoostedTreesClassifier):
    model = kind(n_estimators=10, random_state=0).fit(X[:1000], y[:1000]).model_
    inputs = model.encode_inputs(later := X[1000:] if later is None else later)
    found = concerns.leaks(model, inputs, Truth.read(model, inputs, y[1000:], None, None, None))
    return [*map(str, found + concerns.ids(model, later, inputs) + concerns.about_rows(model, later, inputs))]


def test_leaks_and_ids_are_pointed_out_and_ordinary_columns_are_not():
    X, targets = shop_table(2000)
    random = np.random.default_rng(1)
    y = targets["spend"] > targets["spend"].quantile(0.97)
    assert concerns_of(X, y) == concerns_of(X, targets["spend"], kind=aranya.BoostedTreesRegressor) == []
    for leak in (np.where(y, random.random(2000), np.nan), np.where(y, "refund", random.choice(["a", "b"], 2000))):
        (found,) = concerns_of(X.assign(status=leak), y)
        assert found.startswith("status looks like a leak")
    codes = [f"C{number}x" for number in random.permutation(2000)]
    more = {"row": random.permutation(2000), "code": codes, "cents": random.choice(10**7, 2000, replace=False)}
    found = concerns_of(X.assign(**more, userId=random.choice(10**7, 2000)), y)
    assert {text.partition(" looks like an id")[0] for text in found} == {"row", "code", "userId"}


def test_rows_that_differ_from_the_training_ones_or_are_those_are_pointed_out():
    X, targets = shop_table(2000)
    later = X[1000:]
    y = targets["buys"]
    for change, words in [
        ({"age": later.age + 25}, "age is over "),
        ({"income": later.income.where(later.age < 50)}, "income is missing in "),
        ({"city": later.city.replace("Bonn", "Berlin")}, "city is "),
        ({"member": True}, "member is True in 100% of these rows"),
    ]:
        (found,) = concerns_of(X, y, later.assign(**change))
        assert found.startswith("These rows differ from the training rows: " + words) and ";" not in found
    assert concerns_of(X, y, X[:1000])[0].startswith("These look like the training rows")


def test_the_profile_is_saved_and_holds_no_rows_cell(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"pay": random.lognormal(10, size=300), "name": ["common"] * 290 + ["rare"] * 10})
    aranya.DecisionTreeRegressor(max_depth=1).fit(X, X.pay.rename("bonus")).save(tmp_path / "tree.aranya")
    history = aranya.load(tmp_path / "tree.aranya").model_.history
    assert history.targets == ("bonus",) and list(history.profile.levels[1]) == ["common"]
    assert not (history.profile.edges[0] % 100).any()
    np.testing.assert_allclose(history.profile.under[0], [np.mean(X.pay <= edge) for edge in history.profile.edges[0]])
