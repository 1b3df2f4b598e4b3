"""`aranya export` to SQL and to LightGBM."""

from pathlib import Path

import lightgbm
import pytest
import zoo
from command_runner import QUICK, refusal, run
from numpy.testing import assert_allclose

import aranya


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, signal = zoo.mixed_frame()
    X = X.drop(columns="day").assign(prior=signal / 2)
    X.assign(y=signal).to_csv("rows.csv", index=False)
    run("train", "rows.csv", "--target", "y", "--offset", "prior", "--out", "model.aranya", *QUICK)
    return X


def test_sql_gives_what_predict_writes(db, rows):
    options = ["--dialect", db.dialect, "--table", "my rows", "--id", "key", "--rename", "size=a=b"]
    run("export", "model.aranya", "--out", "score.sql", *options)
    db.load(rows.rename(columns={"size": "a=b"}).assign(key=range(len(rows))), "my rows")
    result = db.run(Path("score.sql").read_text("utf-8")).sort_values("key")
    assert_allclose(
        result.prediction, run("predict", "model.aranya", "rows.csv").column("prediction", float), atol=1e-9
    )


def test_lightgbm_by_the_ending_or_by_name(rows):
    run("export", "model.aranya", "--out", "model.txt")
    run("export", "model.aranya", "--out", "model.lgb", "--format", "lightgbm")
    assert Path("model.lgb").read_bytes() == Path("model.txt").read_bytes()
    X = rows.drop(columns="prior").astype({"colour": "category", "shop": "category"})
    assert_allclose(lightgbm.Booster(model_file="model.txt").predict(X), aranya.load("model.aranya").predict(X, 0))


def test_options_that_do_not_apply_are_refused(rows):
    assert "--dialect is only for SQL" in refusal("export", "model.aranya", "--out", "m.onnx", "--dialect", "sqlite")
    assert "postgres" in refusal("export", "model.aranya", "--out", "m.sql", "--dialect", "oracle")
    assert "--rename takes" in refusal("export", "model.aranya", "--out", "m.sql", "--rename", "nope=x")
    assert not list(Path().glob("m.*"))
