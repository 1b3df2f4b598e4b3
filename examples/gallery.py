"""Every plot of `aranya.plot`, as the small pictures of the gallery.

python examples/gallery.py [FOLDER]

Writes them to FOLDER, by default "pictures". The manual's are in docs/images/gallery. Needs matplotlib and pandas.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import aranya
from aranya import explain, plot

Pictures = Iterator[tuple[str, Any]]
QUICK = {"n_estimators": 150, "max_leaf_nodes": 6, "early_stopping": True, "random_state": 0}


def penguins() -> Pictures:
    table = pd.read_csv(Path(__file__).with_name("penguins.csv")).dropna()
    train, test = train_test_split(table, random_state=0)
    X = train.drop(columns="species")
    y = train.species
    X_test = test.drop(columns="species")
    y_test = test.species
    tree = aranya.DecisionTreeClassifier(max_leaf_nodes=4, random_state=0).fit(X, y)
    forest = aranya.RandomForestClassifier(60, oob_score=True, random_state=0).fit(X, y)
    yield "plot_tree", plot.plot_tree(tree, compact=True, fontsize=12)
    yield "importances", plot.importances(forest)
    yield "oob_curve", plot.oob_curve(forest)
    yield "pruning_curve", plot.pruning_curve(aranya.DecisionTreeClassifier(random_state=0), X, y, X_test, y_test)
    yield "compare_models", plot.compare_models({"tree": tree, "forest": forest}, X_test, y_test)
    yield "confusion", plot.confusion(y_test, tree.predict(X_test))
    pair = X[["bill_length_mm", "flipper_length_mm"]]
    yield "decision_regions", plot.decision_regions(forest.fit(pair, y), pair, y)

    X = train.drop(columns="body_mass_g")
    X_test = test.drop(columns="body_mass_g")
    model = aranya.BoostedTreesRegressor(**QUICK).fit(X, train.body_mass_g)
    yield "learning_curve", plot.learning_curve(model)
    yield "residuals", plot.residuals(test.body_mass_g, model.predict(X_test))
    yield "shap_summary", plot.shap_summary(explain.shap_values(model, X), max_columns=6)
    yield "shap_interactions", plot.shap_interactions(explain.shap_interactions(model, X_test), max_columns=5)


def policies() -> Pictures:
    """Made-up policies: a rare fraud, a count of claims, and the years until a customer leaves."""
    random = np.random.default_rng(0)
    size = 30_000
    X = pd.DataFrame({"age": random.integers(18, 80, size), "power": random.lognormal(4.3, 0.3, size).round()})
    X["area"] = random.choice(["city", "town", "country"], size)
    risk = 2 * np.exp((18 - X.age) / 8) + 1.5 * np.log(X.power / 75) + 0.5 * (X.area == "city")
    old, new = np.split(np.arange(size), 2)

    fraud = np.where(random.random(size) < 0.002 * np.exp(1.8 * risk), "yes", "no")
    model = aranya.BoostedTreesClassifier(**QUICK).fit(X.iloc[old], fraud[old])
    chances = model.predict_proba(X.iloc[new])
    for draw in (plot.roc, plot.precision_recall, plot.lift, plot.calibration):
        yield draw.__name__, draw(fraud[new], chances, model.classes_)
    yield "partial_dependence", plot.partial_dependence(model, X, "age")
    yield (
        "rating_table",
        plot.rating_table(aranya.AdditiveTreesClassifier(n_pairs=0, random_state=0).fit(X, fraud), "age"),
    )
    yield "shap_waterfall", plot.shap_waterfall(explain.shap_values(model, X.iloc[[new[chances[:, 1].argmax()]]]))

    outcomes = np.column_stack([leaves := random.exponential(6 * np.exp(-risk)), leaves < 8]).clip(max=8)
    model = aranya.BoostedTreesSurvival(**QUICK).fit(X[:3000], outcomes[:3000])
    times = np.linspace(0, 7.9, 60)
    yield "survival", plot.survival(outcomes[-1000:], times, model.predict_survival(X[-1000:], times))

    X["years"] = random.uniform(0.1, 1, size)
    claims = random.poisson(0.1 * X.years * np.exp(risk))
    model = aranya.BoostedTreesRegressor(loss="poisson", exposure="years", **QUICK).fit(X.iloc[old], claims[old])
    X = X.iloc[new]
    claims = claims[new]
    expected = model.predict(X)
    yield "actual_expected", plot.actual_expected(claims, expected, by=X.age, exposure=X.years)
    yield "lorenz", plot.lorenz(claims, expected, exposure=X.years)


def sales() -> Pictures:
    X = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=800)})
    y = 100 + X.index / 20 + 25 * (X.day.dt.day_of_week >= 5) + np.random.default_rng(0).normal(0, 6, 800)
    model = aranya.BoostedTreesRegressor(**QUICK).fit(X[:750], y[:750])
    later = X[750:]
    yield "over_time", plot.over_time(later.day, y[750:], model.predict(later), interval=model.predict_interval(later))


def digits() -> Pictures:
    X, y = load_digits(return_X_y=True)
    model = aranya.RandomForestClassifier(20, max_depth=3, random_state=0).fit(X[:1000], y[:1000])
    yield "top_k", plot.top_k(y[1000:], model.predict_proba(X[1000:]), model.classes_)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for pictures in (penguins, policies, sales, digits):
        for name, ax in pictures():
            ax.figure.savefig(path := folder / f"{name}.png", dpi=72)
            plt.close(ax.figure)
            Image.open(path).convert("RGB").quantize(96, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "pictures"))
