import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_runner import QUICK, attempt, refusal, run
from sklearn import metrics

import aranya
from aranya.cli.fitting import HoldOutRule
from aranya.cli.models import FAMILIES, parse_settings
from aranya.data.dataset import Dataset

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def species(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "species.aranya"
    run("train", PENGUINS, "--target", "species", "--out", path, *QUICK)
    return path


@pytest.fixture
def claims():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": [f"{i:04}" for i in range(300)], "x": random.normal(size=300), "shop": np.arange(300) // 10}
    )
    table["exposure"] = random.normal(size=300)
    table["w"] = random.integers(1, 4, 300)
    table["n"] = random.poisson(np.exp(0.5 * table.x + 0.5 * table.exposure))
    table.to_csv("claims.csv", index=False)
    return table


def same_predictions(path, estimator, X, y, **arguments):
    saved = aranya.load(path)
    expected = estimator(**saved.get_params(deep=False)).fit(X, y, **arguments)
    first, other = (model.predict(X, arguments.get("offset")) for model in (saved, expected))
    return saved.schema_.names == list(X) and np.allclose(first, other, rtol=1e-9)


class TestTrain:
    def test_says_how_it_read_the_table_and_scores_beside_a_baseline(self):
        result = run("train", PENGUINS, "--target", "Species", "--out", "m.aranya", "--set", "n_estimators=60")
        lines = [" ".join(line.split()) for line in result.out.splitlines()]
        assert {"island category 3 levels", "sex category 2 levels, 11 missing", "body_mass_g number 2 missing"} <= set(
            lines
        )
        accuracy, baseline = map(float, next(line for line in lines if line.startswith("Accuracy")).split()[1:])
        assert accuracy > 0.93
        assert baseline == pytest.approx(152 / 344, abs=0.02)
        assert "Fitting" in result.err and "Fitting" not in result.out

    def test_saves_a_model_of_all_the_rows_with_their_weights_and_offsets(self, claims):
        roles = ("--weight", "w", "--offset", "exposure", "--group", "shop", "--ignore", "id")
        result = run(
            "train", "claims.csv", "-t", "n", "-o", "m.aranya", *roles, "--set", "loss=poisson", *QUICK, "--json"
        )
        assert result.json["task"] == "regression"
        arguments = {"sample_weight": claims.w, "offset": claims.exposure, "groups": claims.shop}
        assert same_predictions("m.aranya", aranya.BoostedTreesRegressor, claims[["x"]], claims.n, **arguments)
        expected = aranya.load("m.aranya").predict(claims, offset=claims.exposure)
        assert run("predict", "m.aranya", "claims.csv").column("prediction", float) == pytest.approx(expected)
        claims.drop(columns="exposure").to_csv("new.csv")
        assert "'exposure' for the offset" in refusal("predict", "m.aranya", "new.csv")

    @pytest.mark.parametrize("kind", FAMILIES)
    @pytest.mark.parametrize(("target", "metric", "floor"), [("species", "accuracy", 0.85), ("body_mass_g", "r2", 0.5)])
    def test_every_kind_of_model(self, kind, target, metric, floor):
        has_n_estimators = not kind.endswith("-tree") and kind not in ("additive", "hist-gradient-boosting")
        few = ("--set", "n_estimators=30") if has_n_estimators else ()
        arguments = ("train", PENGUINS, "-t", target, "-o", "m.aranya", "--model", kind, *few, "--json")
        if (kind, target) == ("quantile-forest", "species"):
            assert "quantile-forest" in refusal(*arguments)
            return
        report = run(*arguments).json
        model = aranya.load("m.aranya")
        assert type(model).__name__.startswith(FAMILIES[kind])
        assert report["scores"][metric]["model"] > floor
        expected = model.predict(pd.read_csv(PENGUINS)).tolist()
        assert run("predict", "m.aranya", PENGUINS).column("prediction", type(expected[0])) == expected
        assert FAMILIES[kind] in run("inspect", "m.aranya").out

    @pytest.mark.parametrize(
        ("values", "classes"),
        [
            ([3, 7, 20], [3, 7, 20]),
            (["0.0", "1.0"], [0, 1]),
            (["007", "012"], ["007", "012"]),
            (["None", "Mild"], ["Mild", "None"]),
            (["True", "False"], ["False", "True"]),
            ([0.5, 1.5], None),
            (range(30), None),
        ],
    )
    def test_infers_the_task(self, values, classes):
        pd.DataFrame({"x": range(60), "y": np.resize(values, 60)}).to_csv("t.csv", index=False)
        assert run("train", "t.csv", "-t", "y", *QUICK, "--json").json.get("classes") == classes

    def test_options_override_the_task_and_the_kinds(self):
        options = ("--task", "regression", "--categorical", "body_mass_g", "--ignore", "sex,island")
        report = run("train", PENGUINS, "-t", "year", *options, *QUICK, "--json").json
        kinds = {column["name"]: column["kind"] for column in report["columns"]}
        assert (report["task"], kinds["body_mass_g"], len(kinds)) == ("regression", "category", 5)

    def test_rows_with_no_target_are_left_out_with_a_note(self):
        result = run("train", PENGUINS, "-t", "sex", *QUICK, "--json", "--quiet")
        assert result.json["rows"] == 333
        assert "11 of 344; data row 4 has 'NA'" in result.err and "Fitting" not in result.err

    def test_the_score_is_of_rows_that_the_model_did_not_see(self):
        random = np.random.default_rng(0)
        groups = pd.DataFrame({"g": range(200), "x": random.random(200), "y": random.integers(2, size=200)})
        rows = pd.concat([groups] * 5).sample(frac=1, random_state=0)
        rows.assign(x=rows.x + 1e-3 * random.random(1000)).to_csv("t.csv", index=False)
        command = ("train", "t.csv", "-t", "y", "--model", "tree", "--cv", 4, "--json")
        assert run(*command, "--ignore", "g").json["scores"]["accuracy"]["model"] > 0.85
        assert run(*command, "--group", "g").json["scores"]["accuracy"]["model"] < 0.65

    def test_folds_part_the_rows_and_mirror_the_classes(self):
        y = np.array(["a"] * 80 + ["b"] * 20, dtype=object)
        X = np.random.default_rng(0).random((100, 1))
        rule = HoldOutRule.of(aranya.DecisionTreeClassifier(), None, 5, 0, seed=1)
        _, splits = rule.split(Dataset.of({"X": X, "y": y}))
        folds = [split.is_validation for split in splits]
        assert (np.sum(folds, axis=0) == 1).all()
        assert [(fold.sum(), (y[fold] == "b").sum()) for fold in folds] == [(20, 4)] * 5

    def test_a_validation_file_stops_and_scores(self):
        table = pd.read_csv(PENGUINS).dropna()
        table[::2].to_parquet("a.parquet")
        table[1::2].iloc[:, ::-1].to_csv("b.csv", sep=";", decimal=",", index=False)
        report = run(
            "train", "a.parquet", "-t", "body_mass_g", "-o", "m.aranya", "--validation", "b.csv", "--json"
        ).json
        X = table.drop(columns="body_mass_g")
        y = table.body_mass_g
        assert same_predictions("m.aranya", aranya.BoostedTreesRegressor, X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
        error = metrics.root_mean_squared_error(y[1::2], aranya.load("m.aranya").predict(X[1::2]))
        assert report["scores"]["rmse"]["model"] == pytest.approx(error)

    def test_a_class_only_in_the_validation_file_counts_as_wrong(self):
        pd.read_csv(PENGUINS).query("species != 'Gentoo'").to_csv("two.csv", index=False)
        report = run("train", "two.csv", "-t", "species", "--validation", PENGUINS, "--json").json
        assert 0.6 < report["scores"]["accuracy"]["model"] <= 220 / 344

    def test_ranking(self, claims):
        roles = ("--task", "ranking", "--group", "shop", "--ignore", "id")
        run("train", "claims.csv", "-t", "n", "-o", "m.aranya", *roles, *QUICK)
        scores = run("evaluate", "m.aranya", "claims.csv", "--json").json["scores"]["ndcg"]
        assert scores["model"] == pytest.approx(aranya.load("m.aranya").score(claims, claims.n, claims.shop), abs=0.02)
        assert scores["model"] > scores["baseline"] + 0.1
        run("explain", "m.aranya", "claims.csv", "--out", "r.html")
        assert "NDCG" in Path("r.html").read_text()

    def test_settings_are_literals_or_text(self):
        given = [
            "a=1",
            "b=1e-2",
            "c=false",
            "d=None",
            "e=sqrt",
            "f=0.1,0.9",
            'g={"x": -1}',
            "h=exit()",
            "max-depth=none",
        ]
        expected = {"a": 1, "b": 0.01, "c": False, "d": None, "e": "sqrt", "f": (0.1, 0.9), "g": {"x": -1}}
        assert parse_settings(given) == expected | {"h": "exit()", "max_depth": None}

    def test_settings_reach_the_base_tree(self):
        run("train", PENGUINS, "-t", "sex", "-o", "m.aranya", "--model", "adaboost", "--set", "estimator__max_depth=2")
        assert aranya.load("m.aranya").estimator.max_depth == 2

    def test_the_model_remembers_how_its_table_was_spelled(self):
        rows = "".join(f"{day}/01/2024;{day},5;{-999 if day > 20 else day};{day > 20}\n" for day in range(1, 31))
        Path("t.csv").write_text("day;size;age;y\n" + rows)
        run("train", "t.csv", "-t", "y", "-o", "m.aranya", "--missing", "-999", *QUICK, "--set", "max_features=1")
        found = run("predict", "m.aranya", "-", "--proba", stdin=b"day;size;age\n02/01/2024;2,500;-999\n")
        clean = run("predict", "m.aranya", "-", "--proba", stdin=b"day,size,age\n2024-01-02,2.5,\n")
        assert found.out == clean.out


class TestPredict:
    def test_probabilities_and_ids_with_the_columns_in_any_order(self, species):
        table = pd.read_csv(PENGUINS).iloc[:, ::-1].assign(Tag=[f"{i:04}" for i in range(344)])
        result = run("predict", species, "-", "--probabilities", "--id", "tag", stdin=table.to_csv().encode())
        model = aranya.load(species)
        assert list(result.rows[0]) == ["Tag", "prediction", *(f"probability_{label}" for label in model.classes_)]
        assert result.column("Tag") == list(table.Tag)
        assert result.column("probability_Gentoo", float) == model.predict_proba(table)[:, 2].tolist()

    @pytest.mark.parametrize(
        ("name", "read"),
        [
            ("p.csv", pd.read_csv),
            ("p.CSV.gz", pd.read_csv),
            ("p.tsv", pd.read_table),
            ("p.parquet", pd.read_parquet),
            ("p.json", pd.read_json),
            ("p.jsonl", lambda path: pd.read_json(path, lines=True)),
        ],
    )
    def test_batches_make_one_file_in_each_format(self, species, monkeypatch, name, read):
        monkeypatch.setattr("aranya.io.layout._BATCH_CELLS", 1)
        assert run("predict", species, PENGUINS, "--out", name).out == ""
        assert list(read(name).prediction) == list(aranya.load(species).predict(pd.read_csv(PENGUINS)))

    def test_intervals_and_quantiles(self):
        run("train", PENGUINS, "-t", "body_mass_g", "-o", "m.aranya", "--holdout", 0)
        found = pd.DataFrame(run("predict", "m.aranya", PENGUINS, "--interval", 0.8, "--json").json)
        expected = aranya.load("m.aranya").predict_interval(pd.read_csv(PENGUINS), 0.8)
        assert (found[["lower", "upper"]].to_numpy() == expected).all()
        quantiles = ("--set", "loss=quantile", "--set", "quantile=[0.1,0.9]")
        assert "Pinball loss" in run("train", PENGUINS, "-t", "body_mass_g", "-o", "m.aranya", *quantiles, *QUICK).out
        assert list(run("predict", "m.aranya", PENGUINS).rows[0]) == ["quantile_0.1", "quantile_0.9"]

    def test_a_model_of_an_array_reads_columns_in_order(self):
        X = np.random.default_rng(0).random((40, 3))
        model = aranya.DecisionTreeRegressor().fit(X, X[:, :2])
        model.save("m.aranya")
        np.savetxt("bare.csv", X, delimiter=",")
        pd.DataFrame(X).to_csv("numbered.csv", index=False)
        pd.DataFrame(X, columns=["a", "b", "c"]).to_csv("named.csv", index=False)
        for name in ("bare.csv", "numbered.csv", "named.csv"):
            assert run("predict", "m.aranya", name).column("prediction_1", float) == model.predict(X)[:, 1].tolist()
        assert "3 columns with no names" in refusal("predict", "m.aranya", PENGUINS)

    def test_a_late_fault_leaves_the_old_output_whole(self, species, monkeypatch):
        monkeypatch.setattr("aranya.io.layout._BATCH_CELLS", 1)
        Path("t.csv").write_text(PENGUINS.read_text() + "Adelie,Dream,long,1,1,1,male,2007\n")
        Path("p.csv").write_text("old")
        assert "data row 345 has 'long'" in refusal("predict", species, "t.csv", "--out", "p.csv")
        assert (Path("p.csv").read_text(), sorted(os.listdir())) == ("old", ["p.csv", "t.csv"])


class TestUsersText:
    LABELS = ("=1+1", "[red]x[/b]", "\x1b[2Jx", "@a,b", "-1.5", "-")

    @pytest.fixture
    def trained(self):
        table = pd.DataFrame({"=x\x1b[/]": np.arange(60) % 6, "[/y]": np.resize(self.LABELS, 60)})
        table.to_csv("t.csv", index=False)
        return run("train", "t.csv", "-t", "[/y]", "-o", "m.aranya", "--model", "tree")

    def test_stays_text_in_the_terminal(self, trained):
        for text in (trained.out, run("inspect", "m.aranya").out, refusal("train", "t.csv", "-t", "[/z]")):
            assert "\x1b" not in text and "=x\\x1b[/]" in text

    def test_stays_text_in_a_spreadsheet(self, trained):
        result = run("predict", "m.aranya", "t.csv", "--id", "=x\x1b[/]")
        assert result.out.startswith("'=x")
        assert result.column("prediction")[:6] == ["'=1+1", "[red]x[/b]", "\x1b[2Jx", "'@a,b", "-1.5", "-"]
        assert run("predict", "m.aranya", "t.csv", "--verbatim").column("prediction")[:6] == list(self.LABELS)
        assert [row["prediction"] for row in run("predict", "m.aranya", "t.csv", "--json").json[:6]] == list(
            self.LABELS
        )


def test_evaluate_agrees_with_scikit_learn():
    table = pd.read_csv(PENGUINS).dropna().assign(w=lambda t: t.year - 2006, male=lambda t: t.sex == "male")
    model = aranya.RandomForestClassifier(10, max_depth=2, random_state=0).fit(table.iloc[:, :6], table.male)
    model.save("m.aranya")
    table.to_csv("t.csv", index=False)
    assert "--target" in refusal("evaluate", "m.aranya", "t.csv")
    scores = run("evaluate", "m.aranya", "t.csv", "--target", "male", "--weight", "w", "--json").json["scores"]
    labels = model.predict(table)
    shares = model.predict_proba(table)[:, 1]
    weight = {"sample_weight": table.w}
    assert {name: score["model"] for name, score in scores.items()} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(table.male, labels, **weight),
            "balanced_accuracy": metrics.balanced_accuracy_score(table.male, labels, **weight),
            "log_loss": metrics.log_loss(table.male, shares, **weight),
            "roc_auc": metrics.roc_auc_score(table.male, shares, **weight),
        }
    )


def test_inspect_as_json(species):
    found = run("inspect", species, "--json").json
    assert (found["target"], found["rounds"], found["classes"]) == ("species", 8, ["Adelie", "Chinstrap", "Gentoo"])
    assert found["columns"][0]["levels"] == ["Biscoe", "Dream", "Torgersen"]


def test_export_writes_the_onnx_model(species):
    run("export", species, "--out", "m.onnx")
    assert Path("m.onnx").read_bytes() == aranya.export.to_onnx(aranya.load(species)).SerializeToString()


def test_explain_needs_no_target(species):
    pd.read_csv(PENGUINS).drop(columns="species").to_csv("t.csv", index=False)
    assert "no scores" in run("explain", species, "t.csv", "--out", "r.html").err
    assert "bill_length_mm" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit t.csv", "No such command"),
        ("train t.csv", "--target"),
        ("train t.csv -t species --colour", "--colour"),
        ("train nothing.csv -t species", "nothing.csv: No such file"),
        ("train . -t species", "only Parquet files"),
        ("train t.csv -t kind", "no column 'kind' for --target. It has 'species'"),
        ("train t.csv -t species --ignore age", "'age' for --ignore"),
        ("train t.csv -t species --model net", "one of boosted-trees"),
        ("train t.csv -t species --set max_dept=3", "Did you mean max_depth?"),
        ("train t.csv -t species --set max_depth=-1", "'max_depth'"),
        ("train t.csv -t species --set max_depth", "NAME=VALUE"),
        ("train t.csv -t species --task regression", "data row 1 has 'Adelie'"),
        ("train t.csv -t year --task ranking", "--group"),
        ("train t.csv -t year --weight year", "both the target and the weight"),
        ("train t.csv -t species --weight body_mass_g", "finite number in data row 4"),
        ("train t.csv -t species --group sex", "missing value in data row 4"),
        ("train t.csv -t species --group island --cv 4", "3 groups"),
        ("train t.csv -t species --offset year --model forest", "takes no --offset"),
        ("train t.csv -t species --cv 3 --holdout 0.1", "only one"),
        ("train t.csv -t species --encoding martian", "--encoding"),
        ("train t.csv -t species --out nowhere/m.aranya", "doesn't exist"),
        ("train t.csv -t species --out other.csv", "ends in .csv"),
        ("train t.csv -t species --out link", "one of the inputs"),
        ("predict t.csv MODEL", "Can't load 't.csv'"),
        ("predict MODEL t.csv --out ./t.csv", "one of the inputs"),
        ("predict MODEL t.csv --out p.xlsx", "ends in .xlsx"),
        ("predict MODEL t.csv --interval 0.9", "BoostedTreesRegressor"),
        ("predict MODEL t.csv --id tag", "'tag' for --id"),
        ("export MODEL --out MODEL", "one of the inputs"),
        ("explain MODEL t.csv --out link", "one of the inputs"),
    ],
)
def test_a_mistake_gets_one_line(species, arguments, message):
    Path("t.csv").write_bytes(PENGUINS.read_bytes())
    Path("link").symlink_to("t.csv")
    assert message in refusal(*(species if word == "MODEL" else word for word in arguments.split()))
    assert (Path("t.csv").read_bytes(), sorted(os.listdir())) == (PENGUINS.read_bytes(), ["link", "t.csv"])


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "explain", "inspect", "export"])
def test_help(command):
    assert command in run().out
    assert "--json" in run(command, "--help").out


def test_ctrl_c_saves_nothing(monkeypatch):
    def interrupt(*arguments, **named):
        raise KeyboardInterrupt

    monkeypatch.setattr(aranya.BoostedTreesClassifier, "fit", interrupt)
    assert (attempt("train", PENGUINS, "-t", "species", "-o", "m.aranya").status, os.listdir()) == (130, [])


def test_as_a_process_in_a_pipeline(species):
    header, rows = PENGUINS.read_bytes().split(b"\n", 1)
    command = [sys.executable, "-m", "aranya", "predict", species, "-", "--proba"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(gzip.compress(header + b"\n" + rows * 300))
        process.stdin.close()
        assert process.stdout.readline().startswith(b"prediction,")
        process.stdout.close()  # as `head` does
        assert b"Error" not in process.stderr.read()
