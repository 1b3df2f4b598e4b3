"""A fitted model. Estimators make one, and everything else reads one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from aranya.cuda.exchange import refuse_device_array
from aranya.data.schema import Schema
from aranya.data.table import Matrix, Table, by_blocks
from aranya.data.targets import read_offset
from aranya.model.blocks import is_made_dense, raw_by_blocks, raw_from_counters
from aranya.model.decision import DecisionRule
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.intervals import Intervals
from aranya.model.links import scores_before_link
from aranya.model.members import Members, UserTable, class_shares, weighted_median
from aranya.model.on_device import GpuPredictor, predicts_on_gpu
from aranya.model.outputs.anomaly import Anomaly
from aranya.model.outputs.base import Output, Task, flat
from aranya.model.outputs.classification import Classes, Labels
from aranya.model.outputs.ranking import Ranking
from aranya.model.outputs.regression import Quantiles, Regression
from aranya.model.outputs.survival import BaselineHazard, Survival
from aranya.model.quantile_levels import at_levels
from aranya.model.stack import TreeStack
from aranya.model.terms import Offset, Term
from aranya.threads import thread_count

_ROWS_WORTH_THREADS = 64


def output_for(
    task: Task, classes: tuple[np.ndarray, ...] = (), n_targets: int = 1, quantiles: tuple[float, ...] = ()
) -> Output:
    """Return a task's output. Each kind takes only what applies to it."""
    if task is Task.classification:
        return Classes(classes)
    if task is Task.regression:
        return Quantiles(n_targets, quantiles=quantiles) if quantiles else Regression(n_targets)
    if task is Task.anomaly:
        return Anomaly()
    return Ranking(n_targets) if task is Task.ranking else Survival()


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model with no estimator around it, as each estimator's `model_`.

    `explain`, `plot`, `report`, `export` and `save` take a `Model` or an estimator.

    Most models are a sum of trees: `ensemble.predict(schema.encode(X))` is then `predict_proba`, or `predict` for
    numbers. The others take a median, start from another estimator, or have `members` in the place of trees.

    Attributes
    ----------
    task : str
        "classification", "regression", "ranking", "survival" or "anomaly".
    classes : tuple of ndarray
        The labels of each target.
    output : Output
        What is predicted, with the state that takes: the classes and threshold, quantiles or baseline hazard.
    schema : Schema
        The columns' names, kinds and levels, and the derived features.
    ensemble : Ensemble or None
        The trees.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4]).model_
    >>> model.predict([[1]], n_jobs=1).tolist()
    [4.0]
    """

    schema: Schema
    output: Output
    ensemble: Ensemble | None = None
    combine: Literal["sum", "mean", "median"] = "sum"  # a median is of one output for each tree, by its `votes`
    votes: np.ndarray | None = None
    members: Members | None = None
    start: Any = None  # an estimator whose predictions the raw scores start from
    decision_scale: float = 1.0  # of `decision_function`, over the raw scores
    needs_offset: bool = False
    history: History = field(default_factory=History)
    n_jobs: int | None = None  # where a call gives none
    device: str = "cpu"  # see `on`

    def __post_init__(self) -> None:
        if isinstance(self.output, str):  # a task stands for its plainest output
            object.__setattr__(self, "output", output_for(Task(self.output)))

    def __repr__(self) -> str:
        return f"<aranya.Model for {self.task}, from a {self.name}>"

    @property
    def name(self) -> str:
        return self.history.method

    @property
    def task(self) -> Task:
        return self.output.task

    @property
    def classes(self) -> tuple[np.ndarray, ...]:
        return self.output.classes

    @property
    def n_targets(self) -> int:
        return self.output.n_targets

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.output.quantiles

    @property
    def intervals(self) -> Intervals | None:
        return self.output.intervals

    @property
    def threshold(self) -> float | None:
        return self.output.rule.threshold

    @property
    def positive_class(self) -> int:
        return self.output.rule.positive_class

    @property
    def hazard(self) -> BaselineHazard | None:
        return self.output.hazard if isinstance(self.output, Survival) else None

    @property
    def link(self) -> str:
        return self._parts.link

    @property
    def has_labels(self) -> bool:
        """Whether it has several targets of 0 or 1, with one raw score each."""
        return isinstance(self.output, Labels)

    @property
    def is_binary(self) -> bool:
        """Whether it has one target of two classes."""
        return [len(labels) for labels in self.classes] == [2]

    @property
    def decision_rule(self) -> DecisionRule:
        return self.output.rule

    @property
    def baseline(self) -> np.ndarray:
        return self._parts.baseline

    @property
    def member_weights(self) -> np.ndarray:
        return self._parts.weights if self.votes is None else self.votes

    @property
    def member_trees(self) -> TreeStack:
        """The trees as they were grown, with class shares where the model has their votes."""
        if self.ensemble is None:
            raise TypeError(f"This model has no leaves to give: {self.why_not_a_sum}.")
        trees = self.ensemble.trees
        shares = self.history.leaf_shares
        return trees if shares is None else replace(trees, value=shares, inner_value=shares[:0])

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.ensemble.terms if self.ensemble else ()

    @property
    def why_not_a_sum(self) -> str | None:
        if self.combine == "median":
            return "it predicts the weighted median of its members, not their sum"
        if self.members:
            return f"its members are {type(self.members.estimators[0]).__name__} estimators, not Aranya's trees"
        if self.start is not None:
            return f"it starts from the predictions of a {type(self.start).__name__}, not from a constant"
        return None

    @property
    def tree_sum(self) -> Ensemble | None:
        """The trees, if they are all that there is to the model."""
        return None if self.why_not_a_sum else self.ensemble

    def noting(self, **facts: Any) -> "Model":
        """Return the model with more in its history."""
        return replace(self, history=replace(self.history, **facts))

    def on(self, device: str) -> "Model":
        """Return the model for a device. With "cuda", a large table on the host goes to the GPU, if there is one."""
        return self if device == self.device else replace(self, device=device)

    def with_decision(self, pos_label: Any = None, threshold: float | None = None) -> "Model":
        """Return the model with another positive class or threshold. None keeps the one that it has."""
        return self.with_rule(self.decision_rule.updated(self.classes, pos_label, threshold))

    def with_rule(self, rule: DecisionRule) -> "Model":
        return self.with_output(rule=rule) if isinstance(self.output, Classes) else self

    def with_output(self, **state: Any) -> "Model":
        """Return the model with some fields of its output changed."""
        return replace(self, output=replace(self.output, **state))  # type: ignore[type-var]

    def with_intervals(self, intervals: Intervals | None) -> "Model":
        return self if intervals is self.intervals else self.with_output(intervals=intervals)

    def with_texts_of(self, X: Any) -> "Model":
        """Return a model for explaining these rows, whose encoded inputs stand for their texts too."""
        schema = self.schema.with_texts_of(X, self.history.method)
        return self if schema is self.schema else replace(self, schema=schema)

    def encode(self, X: Any) -> Matrix:
        """Return the features that the trees read."""
        return self.schema.encode(X, self.history.method)

    def encode_inputs(self, X: Any) -> Matrix:
        """Return the input columns as numbers."""
        return self.schema.encode_inputs(X, self.history.method)

    def threads(self, n_rows: int = _ROWS_WORTH_THREADS, n_jobs: int | None = None) -> int:
        return 1 if n_rows < _ROWS_WORTH_THREADS else thread_count(self.n_jobs if n_jobs is None else n_jobs)

    def raw(self, X: Any, offset: Any = None, n_jobs: int | None = None, member_arguments: Any = None) -> np.ndarray:
        """Return the scores before the link, with a column per output."""
        if is_made_dense(self.schema, X) and self.ensemble and not self.terms and self.votes is None:
            rows = Table(X)
            self.schema.find_columns(rows, self.name)
            first = self.first_scores(X, rows.matrix, offset)
            threads = self.threads(rows.shape[0], n_jobs)
            return raw_by_blocks(self.schema, self.ensemble, rows.matrix, threads, first)
        if self.schema.hashed_columns and self.ensemble and not self.members and self.votes is None:
            rows = X if isinstance(X, Table) else Table(X)
            inputs = self.encode_inputs(rows)
            first = self.first_scores(X, inputs, offset)
            return raw_from_counters(self.schema, self.ensemble, rows, inputs, self.threads(len(inputs), n_jobs), first)
        features = self.encode(X)
        if self.members:
            table = UserTable.read(X, features, self.schema)
            raw = self.members.raw(table, self.first_scores(X, features, offset), n_jobs, **member_arguments or {})
        else:
            assert self.ensemble is not None
            threads = self.threads(features.shape[0], n_jobs)
            raw = self.ensemble.raw(features, threads, self.first_scores(X, features, offset))
        return raw if self.votes is None else weighted_median(raw, self.votes)[:, None]

    def staged_raw(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Iterator[np.ndarray]:
        """Yield the raw scores after each round or member."""
        features = self.encode(X)
        first = self.first_scores(X, features, offset)
        if (votes := self.votes) is not None:
            each = replace(self, votes=None).raw(X, offset, n_jobs)
            return (weighted_median(each[:, :end], votes[:end])[:, None] for end in range(1, len(votes) + 1))
        if self.members:
            sums = self.members.sums(UserTable.read(X, features, self.schema), first)
        else:
            assert self.ensemble is not None
            threads = self.threads(features.shape[0], n_jobs)
            sums = replace(self.ensemble, divisor=1.0).staged_raw(features, threads, first)
        weights = self._parts.weights
        return sums if self.combine == "sum" else map(np.divide, sums, running_totals(weights, self.decision_scale))

    def predict(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> np.ndarray:
        """Return classes, values, ranking scores, risks or anomaly scores."""
        if predicts_on_gpu(self, X):
            return GpuPredictor(self, "predictions", n_jobs)(X, offset)
        return self.predictions_of(self.raw(X, offset, n_jobs), n_jobs)

    def predict_proba(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> Any:
        """Return a column per class, or per label of 0 or 1. A forest of several targets gives a list of arrays."""
        if predicts_on_gpu(self, X):
            return GpuPredictor(self, "probabilities", n_jobs)(X, offset)
        return self.probabilities_of(self.raw(X, offset, n_jobs), n_jobs)

    def probabilities_by_target(self, X: Any, offset: Any = None) -> list[np.ndarray]:
        """Return for each target a column per class. Other models give their quantiles, or a column of values."""
        return self.output.by_target(self.raw(X, offset), self.link)

    def predict_survival(self, X: Any, times: Any, offset: Any = None, n_jobs: int | None = None) -> np.ndarray:
        """Return each row's chance of lasting past each of `times` with no event."""
        if self.hazard is None:
            raise ValueError(f"predict_survival needs a survival model, and this is a {self.name}.")
        refuse_device_array(X)
        return self.hazard.survival(self.predict(X, offset, n_jobs), times)

    def decision_function(self, X: Any, offset: Any = None, n_jobs: int | None = None) -> np.ndarray:
        if predicts_on_gpu(self, X):
            return GpuPredictor(self, "decisions", n_jobs)(X, offset)
        return self.decisions_of(self.raw(X, offset, n_jobs))

    def predict_interval(
        self, X: Any, coverage: float = 0.9, offset: Any = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Return a lower and an upper bound for each row, which hold `coverage` of the targets of new rows."""
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be between 0 and 1. Got {coverage!r} instead.")
        return self._from_errors(Intervals.around, coverage, X, offset, n_jobs)

    def predict_quantiles(self, X: Any, quantiles: Any, offset: Any = None, n_jobs: int | None = None) -> np.ndarray:
        """Return a column for each quantile of a row's target, or a vector for a lone number. They never cross."""
        if (kept := self.output.leaf_targets) is None or (forest := self.ensemble) is None:
            return at_levels(
                quantiles, lambda levels: self._from_errors(Intervals.quantiles, levels, X, offset, n_jobs)
            )
        features = self.encode(X)
        self.first_scores(X, features, offset)  # which refuses an offset
        threads = self.threads(features.shape[0], n_jobs)
        return at_levels(quantiles, lambda levels: kept.quantiles(forest, features, levels, threads))

    def _from_errors(self, method: Callable[..., Any], asked: Any, X: Any, offset: Any, n_jobs: int | None) -> Any:
        """Call a method of `Intervals` on the predictions for these rows."""
        if self.intervals is None and (self.history.choices or {}).get("refitted_leaves"):
            raise ValueError(
                "refit_leaves holds out no rows, so its copy has no intervals or quantiles. Use frozen().fit(X, y)."
            )
        if self.intervals is None or self.ensemble is None:
            raise ValueError(
                "Intervals and quantiles need a BoostedTreesRegressor with one prediction per row, and at least 10 "
                "held-out rows to be calibrated on. Fit one with early_stopping=True or with X_val."
            )
        features = self.encode(X)
        threads = self.threads(features.shape[0], n_jobs)
        centres = self.ensemble.predict(features, threads, self.first_scores(X, features, offset))[:, 0]

        def bounds_of(block: Matrix, rows: slice) -> np.ndarray:
            return method(self.intervals, centres[rows], block[:, : len(self.schema.columns)], asked, threads)

        bounds = by_blocks(bounds_of, features, "Predicting")
        return np.minimum(bounds, 1) if self.link == "sigmoid" else bounds  # a share can't pass 1

    def apply(self, X: Any, n_jobs: int | None = None) -> np.ndarray:
        """Return each row's leaf in each tree."""
        features = self.encode(X)
        threads = self.threads(features.shape[0], n_jobs)
        return np.column_stack([tree.apply(features, threads) for tree in self.member_trees])

    def predictions_of(self, raw: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        return self.output.predictions(raw, self.link, self.threads(len(raw), n_jobs))

    def probabilities_of(self, raw: np.ndarray, n_jobs: int | None = 1) -> Any:
        return self.output.probabilities(raw, self.link, self.threads(len(raw), n_jobs))

    def decisions_of(self, raw: np.ndarray) -> np.ndarray:
        return flat(raw if self.decision_scale == 1 else raw * self.decision_scale)

    def predict_a_blank_row(self) -> np.ndarray:
        row = np.full((1, len(self.schema.columns)), np.nan)
        row[:, [term.column for term in self.terms if isinstance(term, Offset)]] = 1
        return self.predict(row, 0 if self.needs_offset else None)

    @property
    def _parts(self) -> Ensemble | Members:
        return self.ensemble or self.members  # type: ignore[return-value]

    def first_scores(self, X: Any, features: Matrix, offset: Any) -> np.ndarray | None:
        """Return what is added to the baseline: the offset, or the scores of the estimator that is started from."""
        if offset is not None:
            if self.combine != "sum" or self.tree_sum is None:
                raise ValueError(f"A {self.name} takes no offset.")
            return read_offset(offset, features.shape[0], self.tree_sum.n_outputs)
        if self.needs_offset:
            raise ValueError(
                "This model was fitted with offset=, so it needs one to predict or score. Pass offset=, or offset=0 "
                "for the rate. Or fit with exposure= or offset_column=, which name a column of X and need no argument."
            )
        if self.start is None:
            return None
        return start_scores(self.start, UserTable.read(X, features, self.schema).take(), self.classes, self.link)


def model_of(source: Any) -> Model:
    """Return a model as it is, or a fitted estimator's."""
    if isinstance(source, Model):
        return source
    if isinstance(source, BaseEstimator) and hasattr(source, "fit"):
        check_is_fitted(source)
    if not isinstance(model := getattr(source, "model_", None), Model):
        raise TypeError(
            f"Expected a fitted Aranya model, but got a {type(source).__name__}. For a search pass its "
            "best_estimator_, for a pipeline its last step, and for another library's model aranya.import_model(it) "
            "or a born-again tree of it."
        )
    return replace(model, n_jobs=getattr(source, "n_jobs", None))


def start_scores(estimator: Any, table: Any, classes: tuple[np.ndarray, ...], link: str) -> np.ndarray:
    """Return another estimator's predictions as raw scores."""
    if classes:
        return scores_before_link(class_shares(estimator, table, len(classes[0])), link)
    return scores_before_link(np.asarray(estimator.predict(table), np.float64).reshape(-1, 1), link)


def running_totals(weights: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Return what a weighted sum is divided by after each member, to give their mean."""
    totals = np.abs(weights).cumsum() * scale
    return np.where(totals > 0, totals, 1.0)
