"""Races Aranya against whichever peers are installed, and prints a Markdown table of time, memory and test loss.

python benchmarks/speed.py [WORKLOAD ...] [--threads 2] [--only aranya,xgboost]
"""

import argparse
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import synthetic
from measuring import in_new_process, measure
from sklearn.metrics import log_loss, ndcg_score, root_mean_squared_error

BOOSTERS = ("aranya", "lightgbm", "xgboost", "hessboost", "catboost")
CLASSIC = ("aranya", "sklearn")
FORESTS = (*CLASSIC, "sklearnex")
TEST_ROWS = 50_000
QUERY_ROWS = 100


@dataclass(frozen=True)
class Workload:
    model: str  # a scikit-learn class, or the kind of booster
    table: Callable[[int], synthetic.Table]
    rows: int
    contenders: tuple[str, ...] = BOOSTERS
    rounds: int = 100
    params: dict[str, Any] = field(default_factory=dict)  # for a scikit-learn class
    is_weighted: bool = False
    timed: str = "fit"  # or "predict", "predict_row" or "shap"
    test_rows: int = TEST_ROWS


_classes = partial(synthetic.classes, columns=28)
_numbers = partial(synthetic.numbers, columns=28)
_five_classes = partial(_classes, count=5)
ENTROPY = {"criterion": "entropy"}
POISSON = {"criterion": "poisson"}


def _counts(rows: int) -> synthetic.Table:
    X, y = _numbers(rows)
    return X, np.random.default_rng(1).poisson(np.exp(0.7 * y))


def _four_targets(rows: int) -> synthetic.Table:
    X, y = _numbers(rows)
    rng = np.random.default_rng(1)
    return X, y[:, None] + np.tanh(X[:, :8]) @ rng.normal(size=(8, 4)) + rng.normal(size=(rows, 4))


def _whole_numbers(rows: int) -> synthetic.Table:
    X, y = _five_classes(rows)
    return np.round(3 * X), y


def _with_missing(rows: int) -> synthetic.Table:
    X, y = _numbers(rows)
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X), y


WORKLOADS = {
    "dense": Workload("Classifier", _classes, 1_000_000),
    "small": Workload("Classifier", _classes, 10_000),
    "wide": Workload("Regressor", partial(synthetic.numbers, columns=500), 50_000),
    "multiclass": Workload("Classifier", partial(synthetic.classes, columns=40, count=7), 100_000, rounds=50),
    "categories": Workload("Regressor", synthetic.mixed, 250_000, BOOSTERS[:4]),
    "sparse": Workload("Regressor", partial(synthetic.sparse, columns=5000, per_row=30), 200_000, BOOSTERS[:3], 15),
    "one_hot": Workload("Regressor", partial(synthetic.one_hot, columns=15, levels=2000), 200_000, BOOSTERS[:3], 50),
    "ranking": Workload("Ranker", partial(synthetic.grades, columns=50), 200_000, BOOSTERS[:4]),
    "tree": Workload("DecisionTreeRegressor", _numbers, 100_000, CLASSIC),
    "tree_poisson": Workload("DecisionTreeRegressor", _counts, 100_000, CLASSIC, params=POISSON),
    "tree_targets": Workload("DecisionTreeRegressor", _four_targets, 100_000, CLASSIC),
    "tree_missing": Workload("DecisionTreeRegressor", _with_missing, 100_000, CLASSIC),
    "tree_entropy": Workload(
        "DecisionTreeClassifier", _five_classes, 100_000, CLASSIC, params=ENTROPY, is_weighted=True
    ),
    "forest": Workload("RandomForestClassifier", _classes, 100_000, CLASSIC),
    "forest_binned": Workload(
        "RandomForestClassifier", _classes, 100_000, ("aranya", "sklearnex"), params={"max_bins": 255}
    ),
    "forest_reg": Workload("RandomForestRegressor", _numbers, 20_000, FORESTS),
    "forest_classes": Workload("RandomForestClassifier", partial(_classes, count=7), 20_000, FORESTS),
    "forest_entropy": Workload("RandomForestClassifier", _five_classes, 20_000, CLASSIC, params=ENTROPY),
    "forest_poisson": Workload("RandomForestRegressor", _counts, 10_000, CLASSIC, params=POISSON),
    "forest_integers": Workload("RandomForestClassifier", _whole_numbers, 20_000, CLASSIC),
    "extra_trees": Workload("ExtraTreesClassifier", _classes, 100_000, FORESTS),
    "extra_entropy": Workload("ExtraTreesClassifier", _five_classes, 40_000, CLASSIC, params=ENTROPY),
    "extra_poisson": Workload("ExtraTreesRegressor", _counts, 20_000, CLASSIC, params=POISSON),
    "adaboost": Workload("AdaBoostClassifier", _classes, 20_000, CLASSIC),
    "friedman": Workload("GradientBoostingClassifier", _classes, 20_000, CLASSIC),
    "predict": Workload("Classifier", _classes, 50_000, timed="predict", test_rows=500_000),
    "predict_row": Workload("Classifier", _classes, 50_000, timed="predict_row", test_rows=2000),
    "predict_forest": Workload("RandomForestClassifier", _classes, 50_000, FORESTS, timed="predict", test_rows=200_000),
    "shap": Workload("Regressor", _numbers, 50_000, BOOSTERS[:3], timed="shap", test_rows=5000),
}


def make_booster(library: str, kind: str, rounds: int, threads: int) -> Any:
    """Trees of 63 leaves at a rate of 0.1, with no sampling. CatBoost keeps its symmetric trees of 64."""
    common = {"n_estimators": rounds, "learning_rate": 0.1, "random_state": 0}
    best_first = {"grow_policy": "lossguide", "max_leaves": 63, "max_depth": 0, "n_jobs": threads}
    module, prefix, library_params = {
        "aranya": ("aranya", "BoostedTrees", {"max_leaf_nodes": 63, "min_samples_leaf": 20, "n_jobs": threads}),
        "lightgbm": ("lightgbm", "LGBM", {"num_leaves": 63, "n_jobs": threads, "verbose": -1}),
        "xgboost": ("xgboost", "XGB", {**best_first, "enable_categorical": True}),
        "hessboost": ("hessboost.sklearn", "Hessboost", best_first),
        "catboost": ("catboost", "CatBoost", {"thread_count": threads, "verbose": 0, "allow_writing_files": False}),
    }[library]
    return getattr(importlib.import_module(module), prefix + kind)(**common, **library_params)


def make_model(library: str, workload: Workload, threads: int) -> Any:
    if workload.model in ("Classifier", "Regressor", "Ranker"):
        return make_booster(library, workload.model, workload.rounds, threads)
    part = "" if library == "aranya" else ".tree" if workload.model.startswith("DecisionTree") else ".ensemble"
    model = getattr(importlib.import_module(library + part), workload.model)(random_state=0)
    wanted = {"n_jobs": threads, **workload.params}
    return model.set_params(**{name: value for name, value in wanted.items() if name in model.get_params()})


def shap_values(library: str, model: Any, X: np.ndarray) -> object:
    module = importlib.import_module(library)
    if library == "aranya":
        return module.explain.shap_values(model, X)
    if library == "xgboost":
        return model.get_booster().predict(module.DMatrix(X), pred_contribs=True)
    return model.predict(X, pred_contrib=True)


def test_loss(workload: Workload, model: Any, X: Any, y: np.ndarray) -> float:
    if workload.model == "Ranker":
        return 1 - ndcg_score((2**y - 1).reshape(-1, QUERY_ROWS), model.predict(X).reshape(-1, QUERY_ROWS), k=10)
    if workload.model.endswith("Classifier"):
        shares = model.predict_proba(X).astype(np.float64)
        return log_loss(y, shares / shares.sum(axis=1, keepdims=True))
    return root_mean_squared_error(y, model.predict(X))


def run(workload: Workload, library: str, threads: int) -> tuple[float, float, float]:
    """Return the seconds, the added peak megabytes and the test loss."""
    X, y = workload.table(workload.rows + workload.test_rows)
    model = make_model(library, workload, threads)
    rows = workload.rows
    queries = np.arange(rows) // QUERY_ROWS
    X_test = X[rows:]
    groups: dict[str, Any] = {"aranya": {"groups": queries}, "lightgbm": {"group": np.bincount(queries)}}.get(
        library, {"qid": queries}
    )
    arguments = groups if workload.model == "Ranker" else {}
    if workload.is_weighted:
        arguments["sample_weight"] = np.random.default_rng(2).gamma(2, size=rows)
    fit = partial(model.fit, X[:rows], y[:rows], **arguments)
    if workload.timed != "fit":
        fit()
    job = {
        "fit": fit,
        "predict": lambda: model.predict_proba(X_test),
        "predict_row": lambda: [model.predict_proba(X_test[row : row + 1]) for row in range(workload.test_rows)],
        "shap": lambda: shap_values(library, model, X_test),
    }[workload.timed]
    return *measure(job), test_loss(workload, model, X_test, y[rows:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", type=lambda text: text.split(","), help="the libraries to run")
    options = parser.parse_args()
    print("| Workload | Library | Seconds | Time over ours | Added MB | Test loss |\n|---|---|--:|--:|--:|--:|")
    for name in options.workloads or WORKLOADS:
        ours = None
        for library in WORKLOADS[name].contenders:
            if library != "aranya" and not (importlib.util.find_spec(library) and library in (options.only or library)):
                continue
            seconds, megabytes, loss = in_new_process(run, WORKLOADS[name], library, options.threads)
            label, ratio = ("", f"{seconds / ours:.1f}") if ours else (f"`{name}`", "")
            print(f"| {label} | {library} | {seconds:.3g} | {ratio} | {megabytes:.0f} | {loss:.4f} |", flush=True)
            ours = ours or seconds


if __name__ == "__main__":
    main()
