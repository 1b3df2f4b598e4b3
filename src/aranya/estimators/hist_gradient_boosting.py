"""Drop-ins for scikit-learn's histogram-based boosting, over the plain booster."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import train_test_split

from aranya.boosting.callbacks import ShowProgress
from aranya.boosting.hist_gradient_boosting import HistEarlyStopping, fit_rounds
from aranya.estimators.as_boosted import BoostedFit
from aranya.estimators.base import IMPORTANCES, Classifier, Estimator, Fitted, Regressor, staged
from aranya.estimators.boosted import BoostedTreesClassifier
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.boosted_problem import check_validation
from aranya.estimators.parameters import (
    BOOLEAN,
    LOSS,
    SEQUENCE,
    Allowed,
    param,
    param_of,
    parameters,
    real,
    share,
    whole,
)
from aranya.losses import Loss
from aranya.model.model import Model
from aranya.progress import ProgressBar

_MOST_ROWS_WITHOUT_STOPPING = 10_000
_SCORER = Allowed("a scikit-learn scorer or its name", lambda value: callable(value) or value in get_scorer_names())


def _scores(model: Model, rows: str) -> np.ndarray:
    return (model.history.eval_scores or {}).get(rows, {}).get("score", np.empty(0))


@parameters
class HistGradientBoosting(Estimator):
    loss: str | Loss = param("squared_error", kw_only=False)
    learning_rate: float = param(0.1, real(0, brackets="()"))
    max_iter: int = param(100, whole(1))
    max_leaf_nodes: int | None = param(31, whole(2), None)
    max_depth: int | None = param_of(BoostedTrees, "max_depth")
    min_samples_leaf: int = param(20, whole(1))
    l2_regularization: float = param(0.0, real(0))
    max_features: float = param(1.0, share())
    max_bins: int = param_of(BoostedTrees, "max_bins")
    categorical_features: Any = param("from_dtype", SEQUENCE, "from_dtype", None)
    monotonic_cst: Any = param_of(BoostedTrees, "monotonic_cst")
    interaction_cst: Any = param_of(BoostedTrees, "interaction_cst")
    warm_start: bool = param_of(BoostedTrees, "warm_start")
    early_stopping: bool | str = param_of(BoostedTrees, "early_stopping")
    scoring: Any = param("loss", "loss", _SCORER, None)
    validation_fraction: float | None = param(0.1, share("()"), whole(1), None)
    n_iter_no_change: int = param(10, whole(1))
    tol: float = param(1e-7, real(0))
    verbose: int = param(0, whole(0), BOOLEAN)
    random_state: Any = param_of(BoostedTrees, "random_state")
    n_jobs: int | None = param_of(BoostedTrees, "n_jobs")

    seed_limit = 2**32 - 1  # scikit-learn's, so that a random_state holds out the same rows

    feature_importances_ = IMPORTANCES
    n_iter_ = Fitted(lambda model: model.ensemble and model.ensemble.n_rounds)
    n_trees_per_iteration_ = Fitted(lambda model: len(model.baseline))
    do_early_stopping_ = Fitted(lambda model: model.history.eval_scores is not None)
    train_score_ = Fitted(lambda model: _scores(model, "train"))
    validation_score_ = Fitted(lambda model: _scores(model, "validation"))

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        validation = {"X": X_val, "y": y_val, "sample_weight": sample_weight_val}
        has_validation = check_validation(validation | {"offset": None}, None)
        if has_validation and self.early_stopping is False:
            raise ValueError("X_val and y_val are passed to fit while at the same time early_stopping is False.")
        training = {"X": X, "y": y, "sample_weight": sample_weight}
        fit = BoostedFit.read(self, training, validation if has_validation else None, **self._as_plain_booster())
        problem = fit.problem
        if self.max_iter < problem.fitted_rounds:
            raise ValueError(
                f"max_iter={self.max_iter} must be larger than or equal to n_iter_={problem.fitted_rounds} when "
                "warm_start==True."
            )

        stopping = None
        suits_stopping = has_validation or len(problem.rows) > _MOST_ROWS_WITHOUT_STOPPING
        if suits_stopping if self.early_stopping == "auto" else self.early_stopping:
            scoring = self.scoring or ("accuracy" if is_classifier(self) else "r2")
            stopping = HistEarlyStopping(self.n_iter_no_change, self.tol, scoring)
            if self.validation_fraction is not None and not has_validation:
                kept, held_out = train_test_split(
                    np.arange(len(problem.rows)),
                    test_size=self.validation_fraction,
                    stratify=problem.rows.y if is_classifier(self) else None,
                    random_state=fit.settings.shared_params.seed,
                )
                validation_rows = problem.rows.take(np.sort(held_out))
                problem = replace(problem, rows=problem.rows.take(np.sort(kept)), user_validation=validation_rows)
        with ProgressBar(self.verbose) as bar:
            self.model_ = fit.finish(fit_rounds(problem, fit.settings, stopping, [ShowProgress(bar)]), self)
        return self

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.predictions_of, None, self.n_jobs)

    def get_metadata_routing(self) -> Any:
        """Return the requests for metadata. From scikit-learn 1.10 on, the validation rows are auto-requested."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

    def _as_plain_booster(self) -> dict[str, Any]:
        """Return BoostedTrees' parameters, where they have another name or another meaning."""
        params = {"n_estimators": self.max_iter, "early_stopping": False, "scoring": "loss", "vector_leaves": False}
        params |= {"validation_fraction": "auto", "n_iter_no_change": "auto"}
        return params if self.loss == "quantile" else params | {"quantile": None}


@parameters
class HistGradientBoostingClassifier(Classifier, HistGradientBoosting, stored_as="hist gradient boosting classifier"):
    """Gradient boosting on histograms for classes, with fixed defaults. `BoostedTreesClassifier` tunes its own."""

    loss: str | Loss = param("log_loss", "log_loss", LOSS, kw_only=False)
    class_weight: Any = param_of(BoostedTreesClassifier, "class_weight")

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the raw scores: the log odds for two classes, and otherwise a column per class."""
        return self.model_.decision_function(X, None, self.n_jobs)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.decisions_of, None, self.n_jobs)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.probabilities_of, None, self.n_jobs)


@parameters
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting, stored_as="hist gradient boosting regressor"):
    """Gradient boosting on histograms for a number, with fixed defaults. `BoostedTreesRegressor` tunes its own."""

    loss: str | Loss = param(
        "squared_error", "squared_error", "absolute_error", "poisson", "gamma", "quantile", LOSS, kw_only=False
    )
    quantile: float | None = param(None, real(0, 1, "()"), None)
