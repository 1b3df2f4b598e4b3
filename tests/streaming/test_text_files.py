"""CSV sources are read as `aranya train` reads them, and the commands give the same results on disk as in memory."""

import numpy as np
import pandas as pd
import pytest
from command_runner import QUICK, refusal, run
from numpy.testing import assert_array_equal
from streamed_tables import mixed_table, write_parts

import aranya
from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.data import scratch
from aranya.io import layout

PLAIN = {"n_estimators": 8, "early_stopping": False, "min_samples_leaf": 2, "random_state": 0}
TABLE = mixed_table().astype({"area": np.float64})
X = TABLE.drop(columns="price")
EXPECTED = BoostedTreesRegressor(**PLAIN).fit(X, TABLE.price).predict(X)


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(layout, "_BATCH_CELLS", 1)


def test_a_file_gives_the_model_of_the_frame_and_of_the_command(tmp_path):
    TABLE.to_csv(path := tmp_path / "table.csv", index=False)
    assert_array_equal(BoostedTreesRegressor(**PLAIN).fit(path, "price").predict(X), EXPECTED)
    run("train", path, "-t", "price", *QUICK, "--holdout", 0, "--out", tmp_path / "m")
    assert_array_equal(aranya.load(tmp_path / "m").predict(X), EXPECTED)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_a_folder(suffix, tmp_path):
    write_parts(TABLE, tmp_path, 3, suffix)
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(BoostedTreesRegressor(**PLAIN).fit(tmp_path, "price").predict(X), EXPECTED)


def test_each_part_has_its_own_layout_and_a_subfolder_gives_a_column(tmp_path):
    (tmp_path / "shop=a").mkdir()
    (tmp_path / "shop=b").mkdir()
    (tmp_path / "shop=a" / "0.csv").write_text("x,y\n" + "1,0\n" * 30)
    (tmp_path / "shop=b" / "0.csv").write_text("y\tx\r\n" + "10\t1\r\n" * 30, "utf-16")
    with pytest.warns(UserWarning, match="in shop=b.0.csv, decoded as"):
        model = BoostedTreesRegressor(n_estimators=1, learning_rate=1, l2_regularization=0).fit(tmp_path, "y")
    assert model.predict({"x": [1, 1], "shop": ["a", "b"]}) == pytest.approx([0, 10])


def test_types_that_show_only_late_in_the_file(tmp_path):
    rows = np.arange(3000)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.where(rows < 2900, rows % 12, rows % 28), "D")
    frame = pd.DataFrame(
        {
            "code": np.where(rows < 2900, (100 + rows % 7).astype(str), "007"),
            "day": days,
            "amount": np.where(rows < 2900, rows % 9, rows % 9 + 0.5),
            "y": rows % 28 + rows % 7,
        }
    )
    frame.to_csv(path := tmp_path / "t.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    streamed = BoostedTreesRegressor(**PLAIN).fit(path, "y")
    expected = BoostedTreesRegressor(**PLAIN).fit(frame.drop(columns="y"), frame.y)
    assert [column.kind for column in streamed.schema_.columns] == ["category", "datetime", "number"]
    assert_array_equal(streamed.predict(frame), expected.predict(frame))

    # By themselves, these rows' days could be months.
    frame[:24].to_csv(later := tmp_path / "v.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    assert_array_equal(streamed.predict(pd.read_csv(later, sep=";", dtype=str)), expected.predict(frame[:24]))
    with pytest.warns(UserWarning, match="day first, as in training"):
        streamed.fit(path, "y", X_val=later, y_val="y")
    expected.fit(frame.drop(columns="y"), frame.y, X_val=frame[:24], y_val=frame.y[:24])
    assert_array_equal(streamed.validation_loss_, expected.validation_loss_)


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"], [False, True]])
def test_classes_are_those_that_pandas_reads(labels, tmp_path):
    X.assign(y=np.array(labels)[(TABLE.price > 50) * 1]).to_csv(path := tmp_path / "t.csv", index=False)
    classes = BoostedTreesClassifier(**PLAIN).fit(path, "y").classes_.tolist()
    assert list(map(repr, classes)) == list(map(repr, labels))


def test_a_stray_cell_is_placed_in_its_part(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{row}.5,1\n" for row in range(900)))
    (tmp_path / "b.csv").write_text("x,y\n1.5,2\noops,3\n")
    with pytest.raises(ValueError, match=r"data row 2 of b\.csv has 'oops'"):
        BoostedTreesRegressor().fit(tmp_path, "y")
    assert BoostedTreesRegressor(**PLAIN, categorical_features=["x"]).fit(tmp_path, "y").is_categorical_.all()


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("csv", [*QUICK, "--weight", "rooms"]),
        ("parquet", ["--set", "n_estimators=8", "--set", "early_stopping=True", "--time", "sold", "--cv", 2]),
        ("parquet", [*QUICK, "--validation", "PARTS"]),
        ("parquet", ["--model", "decision-tree", "--set", "max_depth=4"]),
    ],
)
def test_the_commands(suffix, options, tmp_path, monkeypatch):
    table = mixed_table(2, in_time_order=True)
    parts = write_parts(table.assign(price=table.price.where(table.index % 50 > 0)), tmp_path / "parts", 0, suffix)
    options = [parts if option == "PARTS" else option for option in options]

    def results():
        trained = run("train", parts, "-t", "price", *options, "--out", model := tmp_path / "m", "--json")
        evaluated = run("evaluate", model, parts)
        return trained.json | {"seconds": 0}, trained.err, evaluated, run("predict", model, parts, "--quiet")

    on_disk = results()
    monkeypatch.setattr(scratch, "BYTES_IN_MEMORY", 2**27)
    assert on_disk == results()


def test_a_classifier_refuses_continuous_targets(tmp_path):
    TABLE[:50].to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        BoostedTreesClassifier(**PLAIN).fit(path, "price")


def test_classes_of_text_stay_text_in_a_file_that_has_only_their_digits(tmp_path):
    frame = pd.DataFrame({"x": np.arange(90) % 7, "rooms": ["1", "2", "3+"] * 30})
    later = frame[frame.rooms != "3+"]
    frame.to_csv(tmp_path / "t.csv", index=False)
    later.to_csv(path := tmp_path / "v.csv", index=False)
    expected = BoostedTreesClassifier(**PLAIN).fit(frame[["x"]], frame.rooms, X_val=later[["x"]], y_val=later.rooms)
    streamed = BoostedTreesClassifier(**PLAIN).fit(tmp_path / "t.csv", "rooms", X_val=path, y_val="rooms")
    assert_array_equal(streamed.validation_loss_, expected.validation_loss_)
    refitted = expected.refit_leaves(later[["x"]], later.rooms)
    assert_array_equal(streamed.refit_leaves(path, "rooms").predict_proba(frame), refitted.predict_proba(frame))
    continued = BoostedTreesClassifier(**PLAIN).fit(later[["x"]], later.rooms, init_model=expected)
    from_file = BoostedTreesClassifier(**PLAIN).fit(path, "rooms", init_model=streamed)
    assert_array_equal(from_file.predict_proba(frame), continued.predict_proba(frame))


def test_a_validation_file_with_none_of_the_classes(tmp_path):
    X.assign(y=TABLE.price > 50).to_csv(path := tmp_path / "t.csv", index=False)
    X.assign(y="other").to_csv(later := tmp_path / "v.csv", index=False)
    assert "has none of the classes" in refusal("train", path, "-t", "y", *QUICK, "--validation", later)
