"""BoostedTrees for classes, numbers and rankings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from aranya import losses
from aranya.data.targets import encode_classes, match_classes, read_groups, read_labels, read_values, weights_of_classes
from aranya.estimators.base import atomic_fit, flat
from aranya.estimators.boosted_base import COLUMN, SCORER, BoostedTrees
from aranya.estimators.parameters import LOSS, MAPPING, SEQUENCE, Rule, param, parameters, real
from aranya.losses import Loss
from aranya.losses.classification import checked_for_classes
from aranya.losses.ranking import LambdaRank, ndcg_scorer
from aranya.model.links import LINKS, log
from aranya.model.terms import Offset
from aranya.training.intervals import fit_intervals
from aranya.training.rows import Rows

_LEVEL = real(0, 1, "()")
_LEVELS = Rule(
    "a rising list of those",
    lambda v: SEQUENCE.accepts(v) and len(v) > 0 and all(map(_LEVEL.accepts, v)) and (np.diff(v) > 0).all(),
)


class _Predictive(BoostedTrees):
    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit to a table. `offset` is added to the raw scores, and a validation split keeps `groups` whole."""
        self._fit(X, y, sample_weight, offset, groups, (X_val, y_val, sample_weight_val, offset_val, None))
        return self


@parameters
class BoostedTreesClassifier(ClassifierMixin, _Predictive):
    """Boosted trees for two or more classes, with defaults that adapt to the table."""

    loss: str | Loss = param("log_loss", "log_loss", LOSS)
    class_weight: Any = param(None, MAPPING, "balanced", None)
    scoring: Any = param("loss", "loss", SCORER)

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the raw scores: the log odds for two classes, and otherwise a column per class."""
        return flat(self._raw(X, offset))

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        raw = self._raw(X, offset)
        return LINKS[self.ensemble_.link](raw)

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        return log(self.predict_proba(X, offset))

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        return self._labels(self._raw(X, offset))

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return map(flat, self._staged_raw(X, offset))

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return (LINKS[self.ensemble_.link](raw) for raw in self._staged_raw(X, offset))

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_raw(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(raw[:, 0] > 0 if len(self.classes_) == 2 else raw.argmax(axis=1))

    def _read_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        labels = read_labels(y, rows, name)
        if hasattr(self, "classes_"):
            return match_classes(labels, self.classes_, name)
        self.classes_: np.ndarray
        self.classes_, codes = encode_classes(labels)
        return codes

    def _make_loss(self) -> Loss:
        count = len(self.classes_)
        if not isinstance(self.loss, Loss):
            return losses.LogLoss() if count == 2 else losses.SoftmaxLoss(count)
        return checked_for_classes(self.loss, count)

    def _arrange(self, rows: Rows, is_training: bool) -> Rows:
        if self.class_weight is None:
            return rows
        labels = rows.y.astype(np.intp)
        if is_training:
            totals = rows.team.sum(np.bincount(labels, rows.weight, len(self.classes_)).astype(np.float64))
            self.class_weight_ = weights_of_classes(self.class_weight, self.classes_, totals)
            self.class_weight_ /= min(1.0, self.class_weight_ @ totals / totals[self.class_weight_ > 0].sum())
        return replace(rows, weight=self.class_weight_[labels] * (1.0 if rows.weight is None else rows.weight))


@parameters
class BoostedTreesRegressor(RegressorMixin, _Predictive):
    """Boosted trees for numbers, with defaults that adapt to the table."""

    loss: str | Loss = param(
        "squared_error", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", LOSS
    )
    quantile: Any = param(None, _LEVEL, _LEVELS, None)
    exposure: Any = param(None, COLUMN, None)
    tweedie_power: float | None = param(None, real(1, 2, "[]"), None)
    scoring: Any = param("loss", "loss", SCORER)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return a value per row, or with a list of quantiles a column for each."""
        return self._values(self._raw(X, offset))

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return map(self._values, self._staged_raw(X, offset))

    def predict_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> np.ndarray:
        """Return a lower and an upper bound for each row, which hold `coverage` of the targets of new rows."""
        features = self._encode(X)
        if not _LEVEL.accepts(coverage):
            raise ValueError(f"coverage must be between 0 and 1. Got {coverage!r} instead.")
        if self.intervals_ is None:
            raise ValueError(
                "Intervals need one prediction per row, and at least 10 held-out rows to be calibrated on. "
                "Fit with early_stopping=True or with X_val."
            )
        threads = self._threads(features)
        centres = self.ensemble_.predict(features, threads, self._offset_to_predict(offset, features))[:, 0]
        return self.intervals_.around(centres, features[:, : self.n_features_in_], coverage, threads)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the R² of the predictions."""
        return r2_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _named_offsets(self, loss: Loss) -> list[Offset]:
        if self.exposure is None:
            return super()._named_offsets(loss)
        if self._make_loss().link != "exp":
            raise ValueError(
                "exposure needs a log link: loss='poisson', 'gamma' or 'tweedie'. "
                "To add a column to the prediction as it is, use offset_column."
            )
        (column,) = self._number_columns(self.exposure, "exposure")
        return [Offset(column, self.schema_.names[column], True), *super()._named_offsets(loss)]

    def _values(self, raw: np.ndarray) -> np.ndarray:
        values = LINKS[self.ensemble_.link](raw)
        return values if self.quantile is not None and np.ndim(self.quantile) else flat(values)

    def _fit_rows(self, rows: Rows, held_out: Rows | None) -> Any:
        if fitted := super()._fit_rows(rows, held_out):
            self.intervals_ = None
            if fitted.unseen is not None and fitted.unseen_raw is not None and len(fitted.unseen_raw) == 1:
                centres = LINKS[fitted.ensemble.link](fitted.unseen_raw.T)[:, 0]
                self.intervals_ = fit_intervals(
                    fitted.unseen,
                    centres,
                    rows,
                    self.schema_,
                    fitted.time,
                    fitted.ensemble.link == "exp",
                    self.seed_,
                    self._threads(),
                )
        return fitted

    def _make_loss(self) -> Loss:
        for name, users in (("quantile", ("quantile", "huber")), ("tweedie_power", ("tweedie",))):
            if getattr(self, name) is not None and self.loss not in users:
                raise ValueError(f"{name} has no effect unless loss is {' or '.join(map(repr, users))}.")
        if isinstance(self.loss, Loss):
            return self.loss
        levels = tuple(np.atleast_1d(0.5 if self.quantile is None else self.quantile).tolist())
        if len(levels) > 1 and (self.loss == "huber" or self.scoring != "loss"):
            raise ValueError("Several quantiles need loss='quantile' and scoring='loss'.")
        return {
            "squared_error": losses.SquaredError(),
            "absolute_error": losses.AbsoluteError(),
            "huber": losses.Huber() if self.quantile is None else losses.Huber(levels[0]),
            "quantile": losses.Quantile(levels),
            "poisson": losses.Poisson(),
            "gamma": losses.Gamma(),
            "tweedie": losses.Tweedie(float(self.tweedie_power or 1.5)),
        }[self.loss]


@parameters
class BoostedTreesRanker(BoostedTrees):
    """LambdaMART: scores that put each query's most relevant rows first, with defaults that adapt to the table."""

    loss: str = param("lambdarank", "lambdarank")

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    @atomic_fit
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
    ) -> Self:
        """Fit to relevance grades `y`. `groups` labels each row's query, in any order."""
        self._fit(X, y, sample_weight, offset, groups, (X_val, y_val, sample_weight_val, offset_val, groups_val))
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return a score per row. Within a query, higher ranks first."""
        return flat(self._raw(X, offset))

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return map(flat, self._staged_raw(X, offset))

    def score(self, X: Any, y: Any, groups: Any = None, offset: Any = None) -> float:
        """Return the mean NDCG@10 over the queries that have a relevant row."""
        scores = self.predict(X, offset)
        _require_groups(groups, "groups")
        return ndcg_scorer(read_values(y, len(scores)), read_groups(groups, len(scores)))(scores)

    def _make_loss(self) -> Loss:
        return LambdaRank()

    def _arrange(self, rows: Rows, is_training: bool) -> Rows:
        _require_groups(rows.groups, "groups" if is_training else "groups_val")
        assert rows.groups is not None
        return rows if (np.diff(rows.groups) >= 0).all() else rows.take(rows.groups.argsort(kind="stable"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _require_groups(groups: Any, name: str) -> None:
    if groups is None:
        raise ValueError(
            f"Ranking needs {name}=, with each row's query. For GridSearchCV or cross_val_score to pass them on, "
            "call sklearn.set_config(enable_metadata_routing=True) first."
        )
