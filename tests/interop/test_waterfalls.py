"""A waterfall turns several raw scores into probabilities by the model's link, which need not be the softmax."""

import json
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import aranya

X = np.random.default_rng(0).normal(size=(200, 2))


def last_stop(peer, rows, output):
    values = aranya.explain.shap_values(aranya.import_model(peer), rows[:1])
    ax = aranya.plot.shap_waterfall(values, output=output, ax=Figure().add_subplot())
    return ax.lines[0].get_xdata()[-1]


def test_one_against_rest_ends_at_the_class_probability():
    peer = lightgbm.LGBMClassifier(objective="multiclassova", n_estimators=5, verbose=-1)
    peer.fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    assert last_stop(peer, X, 1) == pytest.approx(peer.predict_proba(X[:1])[0, 1])


def test_expectiles_are_not_drawn_as_probabilities():
    path = Path(__file__).with_name("versions") / "xgboost-3.4.1-expectiles.json"
    record = json.loads(path.with_suffix(".expected").read_text("utf-8"))
    expected = record["results"]["predict"][0][0]
    assert last_stop(path, pd.DataFrame(record["rows"]), 0) == pytest.approx(expected, abs=1e-5)
