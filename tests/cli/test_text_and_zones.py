"""The command line and Python read each other's text."""

import subprocess
import sys

import numpy as np
import pandas as pd

import aranya


def run(*arguments):
    command = [sys.executable, "-m", "aranya", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_model_from_a_file_keeps_its_spellings_and_its_zone(tmp_path):
    at = pd.Series(pd.date_range("2024-01-01", periods=400, freq="23h", tz="America/New_York"))
    X = pd.DataFrame({"at": at, "price": ["1.234,5 €", "2,5 €"] * 200, "y": at.dt.hour * 1.5})
    X.to_csv(data := tmp_path / "data.csv", index=False)
    run("train", data, "--target", "y", "--holdout", 0, "--set", "n_estimators=100", "--out", file := tmp_path / "m")
    model = aranya.load(file)
    np.testing.assert_allclose(model.predict(pd.read_csv(data)), X["y"], atol=1)
    assert model.schema_.encode({"at": None, "price": "1.234 €"})[0, 1] == 1234
    X.assign(at=at.dt.tz_localize(None)).to_csv(data, index=False)
    assert "'at' had the time zone America/New_York in fit" in run("predict", file, data).stderr
