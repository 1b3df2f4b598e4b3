"""AdditiveTrees for classes and numbers."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from aranya.boosting.additive import AdditivePlan, fit_additive
from aranya.data.schema import Schema, column_indices
from aranya.estimators.as_boosted import BoostedFit
from aranya.estimators.base import IMPORTANCES, Estimator, Fitted
from aranya.estimators.parameter_aliases import naming_ours
from aranya.estimators.parameters import (
    BOOLEAN,
    COLUMN,
    LOSS,
    MAPPING,
    N_JOBS,
    OFF,
    SEEDS,
    SEQUENCE,
    Allowed,
    changed_settings,
    check_parameters,
    param,
    parameters,
    real,
    whole,
)
from aranya.losses import Loss
from aranya.model.decision import DecisionRule
from aranya.model.on_device import on_host
from aranya.progress import ProgressBar

_OBJECTIVE = Allowed("a function of (y, raw)", lambda value: callable(value) and not isinstance(value, type))
_LABEL = Allowed("a class label", np.isscalar)
_PAIRS = Allowed(
    "a list of pairs of columns",
    lambda pairs: SEQUENCE.accepts(pairs) and all(SEQUENCE.accepts(pair) and len(pair) == 2 for pair in pairs),
)


@parameters
class AdditiveTrees(Estimator):
    """An intercept, a curve for each column and a table for each of a few pairs, which add up to the raw score."""

    n_pairs: int | str = param("auto", whole(0), "auto", OFF)
    pairs: Any = param(None, _PAIRS, None)
    n_bags: int = param(8, whole(2))
    learning_rate: float | str = param("auto", real(0, brackets="()"), "auto")
    min_samples_leaf: int | str = param("auto", whole(1), "auto")
    max_bins: int = param(255, whole(2, 255))
    max_pair_bins: int | str = param("auto", whole(2, 255), "auto")
    categorical_features: Any = param(None, SEQUENCE, "from_dtype", None)
    ignored_features: Any = param(None, SEQUENCE, None)
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)
    offset_column: Any = param(None, COLUMN, SEQUENCE, None)
    n_jobs: int | None = param(None, N_JOBS, None)
    random_state: Any = param(None, *SEEDS)
    verbose: int | None = param(None, whole(0), BOOLEAN, None)

    feature_importances_ = IMPORTANCES
    pairs_ = Fitted(lambda model: [tuple(pair) for pair in (model.history.choices or {})["pairs"]])

    @naming_ours
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None) -> Self:
        """Fit to a table. `offset` is added to the raw scores, and each bag holds out `groups` whole."""
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        fit = BoostedFit.read(self, training, validation_set=None, n_estimators=1, validation="random")
        n_pairs = None if self.n_pairs == "auto" else int(self.n_pairs)
        pair_bins = None if self.max_pair_bins == "auto" else int(self.max_pair_bins)
        plan = AdditivePlan(self.n_bags, n_pairs, self._named_pairs(fit.problem.schema), pair_bins)
        with ProgressBar(self.verbose) as bar:
            self.model_ = fit.finish(fit_additive(fit.problem, fit.settings, plan, bar), self)
        return self

    @naming_ours
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        return self.model_.predict(X, offset, self.n_jobs)

    def _named_pairs(self, schema: Schema) -> tuple[tuple[int, int], ...] | None:
        if self.pairs is None:
            return None
        if self.n_pairs != "auto":
            raise ValueError("n_pairs has no effect when pairs names them. Leave out one of the two.")
        pairs = [sorted(column_indices(pair, schema.names, "pairs")) for pair in self.pairs]
        for first, second in pairs:
            if first == second:
                raise ValueError(f"pairs has {schema.names[first]!r} twice in one pair.")
        return tuple(dict.fromkeys((first, second) for first, second in pairs))


@parameters
class AdditiveTreesClassifier(ClassifierMixin, AdditiveTrees, stored_as="additive trees classifier"):
    """A classifier that can be read whole: its log odds are the sum of a curve for each column, and a few pairs.

    `aranya.explain.rating_tables` gives the exact model as tables, with standard errors.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = aranya.AdditiveTreesClassifier(n_pairs=0, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: str | Loss | Callable[..., Any] = param("log_loss", "log_loss", LOSS, _OBJECTIVE)
    class_weight: Any = param(None, MAPPING, "balanced", None)
    pos_label: Any = param(None, _LABEL, None)
    threshold: float | None = param(None, real(0, 1, "[]"), None)

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        if "threshold" in params and self.__sklearn_is_fitted__():  # the tables don't depend on it
            check_parameters(self, for_fit=False)
            rule = DecisionRule().updated(self.model_.classes, self.pos_label, self.threshold)
            self.model_ = self.model_.with_rule(rule).noting(settings=changed_settings(self))
        return self

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the raw scores: the log odds for two classes, and otherwise a column per class."""
        return self.model_.decision_function(X, offset, self.n_jobs)

    @naming_ours
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        return self.model_.predict_proba(X, offset, self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy."""
        return accuracy_score(on_host(y), on_host(self.predict(X, offset)), sample_weight=on_host(sample_weight))


@parameters
class AdditiveTreesRegressor(RegressorMixin, AdditiveTrees, stored_as="additive trees regressor"):
    """A regressor that can be read whole: the sum of a curve for each column, and a few pairs.

    Under the Poisson, gamma and Tweedie losses it is their product. `aranya.explain.rating_tables` gives the exact
    model as tables, with standard errors.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = aranya.AdditiveTreesRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.3
    True
    """

    loss: str | Loss | Callable[..., Any] = param(
        "squared_error",
        "squared_error",
        "absolute_error",
        "huber",
        "quantile",
        "poisson",
        "gamma",
        "tweedie",
        LOSS,
        _OBJECTIVE,
    )
    quantile: float | None = param(None, real(0, 1, "()"), None)
    exposure: Any = param(None, COLUMN, None)
    tweedie_power: float | None = param(None, real(1, 2, "[]"), None)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the R² of the predictions."""
        return r2_score(on_host(y), on_host(self.predict(X, offset)), sample_weight=on_host(sample_weight))
