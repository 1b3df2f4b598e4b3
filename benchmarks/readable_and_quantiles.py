"""Additive models, quantiles and outliers, beside the libraries that specialise in each. Times are one thread's CPU.

    python benchmarks/readable_and_quantiles.py outliers
    python benchmarks/readable_and_quantiles.py forest table.parquet --target price     (needs quantile-forest)
    python benchmarks/readable_and_quantiles.py quantiles table.parquet --target price  (lightgbm and ngboost)
    python benchmarks/readable_and_quantiles.py additive table.parquet --target churn   (interpret-core)
    python benchmarks/readable_and_quantiles.py claims table.parquet --target claims --exposure years

Rows are shuffled. Three quarters are fitted, up to --rows, and up to as many as --test-rows of the rest are scored.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance, roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from threadpoolctl import threadpool_limits

import aranya

LEVELS = np.array([0.1, 0.5, 0.9])
SEEDS = 20


class Parts(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    def as_numbers(self) -> "Parts":
        """For peers that take neither categories nor missing values."""
        both = pd.concat([self.X, self.X_test])
        both = both.apply(lambda column: column.cat.codes if column.dtype == "category" else column).astype(float)
        table = both.fillna(both.median()).to_numpy()
        return Parts(table[: len(self.y)], self.y, table[len(self.y) :], self.y_test)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def describe(y: np.ndarray, quantiles: np.ndarray) -> str:
    errors = y[:, None] - quantiles
    pinball = np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
    return f"pinball {pinball:.5g}, shares under {(errors < 0).mean(axis=0).round(3)}"


def outliers() -> None:
    """The outliers are 2% of the rows, with 1.5 times the spread. Each figure is the mean of several seeds."""
    aranya.IsolationForest().fit_predict(np.eye(200))
    for n_rows, n_columns in ((1000, 10), (20_000, 10), (200_000, 30)):
        X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
        is_outlier = np.arange(n_rows) < n_rows // 50
        X[is_outlier] *= 1.5
        for library in (aranya, sklearn.ensemble):
            runs = []
            for seed in range(SEEDS):
                model, fitting = timed(library.IsolationForest(n_jobs=1, random_state=seed).fit, X)
                scores, scoring = timed(model.score_samples, X)
                runs.append((fitting, scoring, roc_auc_score(is_outlier, -scores)))
            fitting, scoring, auc = np.mean(runs, axis=0)
            print(
                f"{n_rows} × {n_columns}, {library.__name__}: fit {fitting:.4f} s, score {scoring:.4f} s, AUC {auc:.3f}"
            )


def forest(parts: Parts) -> None:
    from quantile_forest import RandomForestQuantileRegressor

    X, y, X_test, y_test = parts.as_numbers()
    models = {
        "aranya": aranya.RandomForestQuantileRegressor(),
        "quantile-forest": RandomForestQuantileRegressor(),
        "quantile-forest with all of a leaf's rows": RandomForestQuantileRegressor(max_samples_leaf=None),
    }
    for name, model in models.items():
        _, fitting = timed(model.set_params(n_jobs=1, random_state=0).fit, X, y)
        found, predicting = timed(model.predict, X_test, quantiles=LEVELS.tolist())
        print(f"{name}: fit {fitting:.3f} s, predict {predicting:.3f} s, {describe(y_test, found)}")


def quantiles(parts: Parts) -> None:
    import lightgbm
    import ngboost

    X, y, X_test, y_test = parts
    model = aranya.BoostedTreesRegressor(n_jobs=1, random_state=0).fit(X, y)
    print("aranya:", describe(y_test, model.predict_quantiles(X_test, LEVELS)))
    peers = [lightgbm.LGBMRegressor(objective="quantile", alpha=level, n_jobs=1, verbose=-1) for level in LEVELS]
    print("LightGBM:", describe(y_test, np.column_stack([peer.fit(X, y).predict(X_test) for peer in peers])))
    X, y, X_test, y_test = parts.as_numbers()
    normals = ngboost.NGBRegressor(verbose=False, random_state=0).fit(X, y).pred_dist(X_test)
    print("NGBoost:", describe(y_test, np.column_stack([normals.ppf(level) for level in LEVELS])))


def additive(parts: Parts) -> None:
    """The target is a number, or has two classes."""
    from interpret import glassbox

    X, y, X_test, y_test = parts
    kind = "Classifier" if len(np.unique(y)) == 2 else "Regressor"
    for library, family in ((aranya, "AdditiveTrees"), (glassbox, "ExplainableBoosting")):
        model, seconds = timed(getattr(library, family + kind)(n_jobs=1, random_state=0).fit, X, y)
        if kind == "Classifier":
            error = 1 - roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
        else:
            error = root_mean_squared_error(y_test, model.predict(X_test))
        print(f"{family}: {seconds:.2f} s, error {error:.5g}")


def claims(parts: Parts, exposure: str) -> None:
    X, y, X_test, y_test = parts
    model = aranya.AdditiveTreesRegressor(loss="poisson", exposure=exposure, n_jobs=1, random_state=0)
    _, seconds = timed(model.fit, X, y)
    print(f"AdditiveTrees: {seconds:.1f} s, deviance {mean_poisson_deviance(y_test, model.predict(X_test)):.5f}")
    features = make_column_transformer(
        (SplineTransformer(n_knots=6, knots="quantile"), X.select_dtypes("number").columns.drop(exposure)),
        (OneHotEncoder(handle_unknown="ignore"), X.select_dtypes(exclude="number").columns),
    )
    for alpha in (1e-3, 1e-4):
        glm = make_pipeline(features, PoissonRegressor(alpha=alpha, max_iter=300))
        glm.fit(X, y / X[exposure], poissonregressor__sample_weight=X[exposure])
        deviance = mean_poisson_deviance(y_test, glm.predict(X_test) * X_test[exposure])
        print(f"GLM with splines, alpha={alpha}: deviance {deviance:.5f}")


def read_parts(arguments: argparse.Namespace) -> Parts:
    X = (
        pd.read_parquet(arguments.table)
        .select_dtypes(exclude=["datetime", "datetimetz"])
        .sample(frac=1, random_state=0)
    )
    y = X.pop(arguments.target).to_numpy()
    X = X.astype(dict.fromkeys([*X.select_dtypes(exclude=["number", "bool"]), *arguments.categorical], "category"))
    end = min(arguments.rows, len(y) * 3 // 4)
    return Parts(X[:end], y[:end], X[end:][: arguments.test_rows], y[end:][: arguments.test_rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=["outliers", "forest", "quantiles", "additive", "claims"])
    parser.add_argument("table", nargs="?")
    parser.add_argument("--target")
    parser.add_argument("--exposure")
    parser.add_argument("--categorical", nargs="*", default=[])
    parser.add_argument("--rows", type=int, default=10**9)
    parser.add_argument("--test-rows", type=int, default=10**9)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.comparison == "outliers":
            outliers()
        elif arguments.comparison == "claims":
            claims(read_parts(arguments), arguments.exposure)
        else:
            {"forest": forest, "quantiles": quantiles, "additive": additive}[arguments.comparison](
                read_parts(arguments)
            )
