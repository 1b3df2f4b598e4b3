"""The defaults' loss on small real tables, against stored values. A change that costs accuracy fails here.

After a change that is meant to move them, print new values with `python tests/quality/test_stored_losses.py`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines.datasets import load_gbsg2
from sklearn import datasets
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold

from aranya import BoostedTreesClassifier, BoostedTreesRegressor, BoostedTreesSurvival

STORED_LOSSES = {
    "breast_cancer": 0.093979,
    "wine": 0.018466,
    "digits": 0.055946,
    "diabetes": 56.972,
    "digit_pixel": 1.8667,
    "penguin_mass": 290.64,
    "penguin_sex": 0.23976,
    "gbsg2": 0.32059,
}
PENGUINS = pd.read_csv(Path(__file__).parents[2] / "examples" / "penguins.csv").dropna(subset=["body_mass_g", "sex"])


def table(name):
    """Return the estimator's class, X and y."""
    if name.startswith("penguin"):
        kind, target = (BoostedTreesRegressor, "body_mass_g") if "mass" in name else (BoostedTreesClassifier, "sex")
        return kind, PENGUINS.drop(columns=target), PENGUINS[target].to_numpy()
    if name == "gbsg2":
        patients = load_gbsg2()
        return BoostedTreesSurvival, patients.drop(columns=["time", "cens"]), patients[["time", "cens"]].to_numpy()
    if name == "digit_pixel":  # a low-noise regression: the middle pixel from the others
        pixels = datasets.load_digits(as_frame=True).data
        return BoostedTreesRegressor, pixels.drop(columns="pixel_4_4"), pixels["pixel_4_4"].to_numpy()
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return BoostedTreesRegressor if name == "diabetes" else BoostedTreesClassifier, X, y.to_numpy()


def fresh_loss(name):
    kind, X, y = table(name)
    losses = []
    for seed, (train, test) in enumerate(KFold(3, shuffle=True, random_state=0).split(X)):
        model = kind(random_state=seed, n_jobs=1).fit(X.iloc[train], y[train])
        if kind is BoostedTreesClassifier:
            losses.append(log_loss(y[test], model.predict_proba(X.iloc[test]), labels=model.classes_))
        elif kind is BoostedTreesRegressor:
            losses.append(root_mean_squared_error(y[test], model.predict(X.iloc[test])))
        else:
            losses.append(1 - model.score(X.iloc[test], y[test]))
    return float(np.mean(losses))


@pytest.mark.parametrize("name", STORED_LOSSES)
def test_the_loss_is_the_stored_one(name):
    """A seeded fit is the same on every machine, so the margin can be narrow."""
    assert fresh_loss(name) == pytest.approx(STORED_LOSSES[name], rel=0.003)


if __name__ == "__main__":
    for name in STORED_LOSSES:
        print(f'    "{name}": {fresh_loss(name):.5g},')
