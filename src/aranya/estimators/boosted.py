"""BoostedTrees for classes, numbers and rankings. Pickles of format 1 look for them here."""

import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, get_scorer_names, r2_score
from sklearn.utils import Tags

from aranya.cuda.exchange import refuse_device_array
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_groups, read_values
from aranya.estimators.base import staged, with_new_threshold
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.boosted_problem import require_groups
from aranya.estimators.parameter_aliases import naming_ours
from aranya.estimators.parameters import (
    COLUMN,
    LOSS,
    MAPPING,
    SEQUENCE,
    Allowed,
    param,
    parameters,
    real,
)
from aranya.losses import Loss
from aranya.losses.ranking import LambdaRank, ndcg_scorer
from aranya.model.links import log
from aranya.model.model import Task
from aranya.model.on_device import on_host

_SCORER = Allowed(
    "a scikit-learn scorer, its name, a function of (y_true, y_pred)",
    lambda v: callable(v) or (isinstance(v, str) and (v == "loss" or v in get_scorer_names())),
)
_SCORERS = Allowed(
    "a list or dict of those",
    lambda v: (
        isinstance(v, list | tuple | dict)
        and len(v) > 0
        and all(map(_SCORER.accepts, v.values() if isinstance(v, dict) else v))
    ),
)
_OBJECTIVE = Allowed("a function of (y, raw)", lambda v: callable(v) and not isinstance(v, type))
_LABEL = Allowed("a class label", lambda v: isinstance(v, Hashable) and not (isinstance(v, float) and v % 1))
_PROBABILITY = real(0, 1, "[]")
_LEVEL = real(0, 1, "()")
_LEVELS = Allowed(
    "a rising list of those",
    lambda v: SEQUENCE.accepts(v) and len(v) > 0 and all(map(_LEVEL.accepts, v)) and (np.diff(v) > 0).all(),
)


@parameters
class BoostedTreesClassifier(ClassifierMixin, BoostedTrees, stored_as="boosted trees classifier"):
    """Gradient-boosted trees for two or more classes, or for several labels of 0 or 1.

    Start with no parameters: each one that is left at "auto" adapts to the table, and one that you give is obeyed.
    It takes text, categories, dates and missing values as they are.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = aranya.BoostedTreesClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: str | Loss | Callable[..., Any] = param("log_loss", "log_loss", LOSS, _OBJECTIVE)
    class_weight: Any = param(None, MAPPING, "balanced", None)
    scoring: Any = param("loss", "loss", _SCORER, _SCORERS)
    pos_label: Any = param(None, _LABEL, None)
    threshold: float | None = param(None, _PROBABILITY, None)

    def set_params(self, **params: Any) -> Self:
        return with_new_threshold(super().set_params(**params), params)

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the raw scores: the log odds for two classes, and otherwise a column per class."""
        return self.model_.on(self.device).decision_function(X, offset, self.n_jobs)

    @naming_ours
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        return self.model_.on(self.device).predict_proba(X, offset, self.n_jobs)

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        refuse_device_array(X)
        return log(self.predict_proba(X, offset))

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.decisions_of, offset, self.n_jobs)

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.probabilities_of, offset, self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy."""
        y = in_fitted_order(on_host(y), self.model_.history.targets)
        return accuracy_score(y, on_host(self.predict(X, offset)), sample_weight=on_host(sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@parameters
class BoostedTreesRegressor(RegressorMixin, BoostedTrees, stored_as="boosted trees regressor"):
    """Gradient-boosted trees for one or several numbers.

    Start with no parameters: each one that is left at "auto" adapts to the table, and one that you give is obeyed.
    It takes text, categories, dates and missing values as they are. `predict_interval` gives prediction intervals.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = aranya.BoostedTreesRegressor(random_state=0).fit(X[::2], y[::2])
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
    quantile: Any = param(None, _LEVEL, _LEVELS, None)
    exposure: Any = param(None, COLUMN, None)
    tweedie_power: float | None = param(None, real(1, 2, "[]"), None)
    scoring: Any = param("loss", "loss", _SCORER, _SCORERS)

    def predict_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> np.ndarray:
        """Return a lower and an upper bound for each row, which hold `coverage` of the targets of new rows."""
        return self.model_.predict_interval(X, coverage, offset, self.n_jobs)

    def predict_quantiles(self, X: Any, quantiles: Any, offset: Any = None) -> np.ndarray:
        """Return quantiles of each row's target, from the held-out errors. They never cross."""
        return self.model_.predict_quantiles(X, quantiles, offset, self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the R² of the predictions."""
        y = in_fitted_order(on_host(y), self.model_.history.targets)
        return r2_score(y, on_host(self.predict(X, offset)), sample_weight=on_host(sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@parameters
class BoostedTreesRanker(BoostedTrees, stored_as="boosted trees ranker"):
    """Learning to rank with LambdaMART: scores that put each query's most relevant rows first.

    `y` is the relevance, from 0 up, and `groups` labels each row's query. Each parameter that is left at "auto"
    adapts to the table.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> X, queries = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) // 10
    >>> relevance = np.digitize(X[:, 0], [0, 1])
    >>> model = aranya.BoostedTreesRanker(n_estimators=20).fit(X, relevance, groups=queries)
    >>> model.score(X, relevance, queries) > 0.9
    True
    """

    loss: str = param("lambdarank", "lambdarank")

    task = Task.ranking
    loss_of_task = LambdaRank
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    @naming_ours
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
        init_model: Any = None,
        eval_sets: Any = None,
        temp_folder: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit to relevance grades `y`. `groups` labels each row's query, in any order."""
        validation = {
            "X": X_val,
            "y": y_val,
            "sample_weight": sample_weight_val,
            "offset": offset_val,
            "groups": groups_val,
        }
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        return self._fit(training, validation, init_model, eval_sets, temp_folder)

    def score(self, X: Any, y: Any, groups: Any = None, offset: Any = None) -> float:
        """Return the mean NDCG@10 over the queries that have a relevant row."""
        scores = on_host(self.predict(X, offset))
        require_groups(self.model_.task, groups, "groups")
        return ndcg_scorer(read_values(on_host(y), len(scores)), read_groups(on_host(groups), len(scores)))(scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
