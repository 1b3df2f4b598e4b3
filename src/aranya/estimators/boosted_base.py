"""The parameters and the fit that the three BoostedTrees estimators share."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from aranya.data.schema import Schema, column_indices
from aranya.data.table import Matrix
from aranya.data.targets import read_groups, read_values, read_weights, repeat_counts
from aranya.data.team import Team
from aranya.estimators.base import Estimator
from aranya.estimators.parameters import (
    BOOLEAN,
    MAPPING,
    N_JOBS,
    SEEDS,
    SEQUENCE,
    Rule,
    monotone_directions,
    param,
    parameters,
    real,
    share,
    whole,
)
from aranya.estimators.progress import ProgressBar
from aranya.estimators.scoring import loss_metric, scorer_metric
from aranya.explain.importance import importances
from aranya.explain.models import needs_offset
from aranya.losses import Loss, SquaredError
from aranya.model.terms import Offset, Term, column_of
from aranya.training.boost import Metric, Scores
from aranya.training.holdout import METHODS
from aranya.training.problem import Problem
from aranya.training.recipe import Request
from aranya.training.rows import Rows
from aranya.training.trend import MeanOnLogLink
from aranya.training.tuning import Fitted, fit_boosted_trees

SCORER = Rule(
    "a scikit-learn scorer or its name",
    lambda value: callable(value) or (isinstance(value, str) and value in get_scorer_names()),
)
COLUMN = Rule("a column's name or index", lambda value: isinstance(value, str) or whole(0).accepts(value))
_OF_STOPPING = ("validation_fraction", "n_iter_no_change", "validation", "time_column")
_SHAPE = (
    "learning_rate",
    "max_leaf_nodes",
    "max_depth",
    "min_samples_leaf",
    "l2_regularization",
    "l1_regularization",
    "min_split_gain",
    "subsample",
    "max_features",
)


@parameters
class BoostedTrees(Estimator):
    """Second-order boosting on histograms. Each parameter left at "auto" adapts to the table."""

    n_estimators: int | str = param("auto", whole(1), "auto")
    learning_rate: float | str = param("auto", real(0, brackets="()"), "auto")
    max_leaf_nodes: int | str | None = param("auto", whole(2), "auto", None)
    max_depth: int | None = param(None, whole(1), None)
    min_samples_leaf: int | str = param("auto", whole(1), "auto")
    l2_regularization: float | str = param("auto", real(0), "auto")
    l1_regularization: float = param(0.0, real(0))
    min_split_gain: float = param(0.0, real(0))
    subsample: float | str = param("auto", real(0, 1, "(]"), "auto")
    max_features: float | str | None = param("auto", share(), whole(1), "sqrt", "log2", "auto", None)
    max_bins: int = param(255, whole(2, 255))
    categorical_features: Any = param(None, SEQUENCE, None)
    target_statistics: bool | str = param("auto", BOOLEAN, "auto")
    early_stopping: bool | str = param("auto", BOOLEAN, "auto")
    validation_fraction: float | str = param("auto", real(0, 1, "()"), "auto")
    validation: str = param("auto", *METHODS)
    time_column: Any = param(None, COLUMN, None)
    n_iter_no_change: int | str = param("auto", whole(1), "auto")
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)
    interaction_cst: Any = param(None, SEQUENCE, "pairwise", "no_interactions", None)
    offset_column: Any = param(None, COLUMN, SEQUENCE, None)
    warm_start: bool = param(False, BOOLEAN)
    n_jobs: int | None = param(None, N_JOBS, None)
    random_state: Any = param(None, *SEEDS)
    verbose: int | None = param(None, whole(0), BOOLEAN, None)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return self.ensemble_.n_rounds

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the total gain. A derived feature's gain goes to its sources."""
        self._check_fitted()
        return importances(self).importances_mean

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree."""
        features = self._encode(X)
        return self.ensemble_.apply(features, self._threads(features))

    def _raw(self, X: Any, offset: Any) -> np.ndarray:
        features = self._encode(X)
        return self.ensemble_.raw(features, self._threads(features), self._offset_to_predict(offset, features))

    def _staged_raw(self, X: Any, offset: Any) -> Iterator[np.ndarray]:
        features = self._encode(X)
        return self.ensemble_.staged_raw(features, self._threads(features), self._offset_to_predict(offset, features))

    def _offset_to_predict(self, offset: Any, features: Matrix) -> np.ndarray | None:
        if offset is not None:
            return _read_offset(offset, features.shape[0], self.ensemble_.n_outputs, "offset")
        if needs_offset(self):
            raise ValueError(
                "This model was fitted with offset=, so it needs one to predict or score. Pass offset=, or offset=0 "
                "for the rate. Or fit with exposure= or offset_column=, which name a column of X and need no argument."
            )
        return None

    def _named_offsets(self, loss: Loss) -> list[Offset]:
        """Resolve `offset_column`: one column, or one for each raw score."""
        if self.offset_column is None:
            return []
        columns = self._number_columns(self.offset_column, "offset_column")
        if len(columns) != loss.n_outputs and (len(columns) != 1 or loss.link == "softmax"):
            raise ValueError(
                f"offset_column names {len(columns)} of the columns, but the model has {loss.n_outputs} raw scores for "
                "a row. Give a list with a column for each."
            )
        outputs = range(len(columns)) if columns[1:] else [None]
        return [Offset(own, self.schema_.names[own], False, at) for own, at in zip(columns, outputs, strict=True)]

    def _number_columns(self, given: Any, parameter: str, kinds: tuple[str, ...] = ("number",)) -> list[int]:
        columns = column_indices([given] if COLUMN.accepts(given) else given, self.schema_.names, parameter)
        for column in (self.schema_.columns[index] for index in columns):
            if column.kind not in kinds:
                raise ValueError(
                    f"{parameter} names {column.name!r}, which is a {column.kind} column. "
                    f"Convert it to a {' or '.join(kinds)} column."
                )
        return columns

    def _read_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        """Return `y` or `y_val` as floats."""
        return read_values(y, rows, name)

    def _make_loss(self) -> Loss:
        raise NotImplementedError

    def _arrange(self, rows: Rows, is_training: bool) -> Rows:
        """Reweight or reorder the rows as the task needs."""
        return rows

    def _read_rows(self, inputs: Matrix, y: Any, weight: Any, offset: Any, groups: Any, suffix: str = "") -> Rows:
        size = inputs.shape[0]
        y = self._read_targets(y, size, "y" + suffix)
        weight = read_weights(weight, size, "sample_weight" + suffix)
        offset = None if offset is None else self._read_offset(offset, size, "offset" + suffix)
        groups = None if groups is None else read_groups(groups, size, "groups" + suffix)
        rows = Rows(inputs, y, weight, repeat_counts(weight), offset, groups)
        return replace(self._counted_rows(rows, not suffix), ids=None)

    def _read_offset(self, offset: Any, rows: int, name: str) -> np.ndarray:
        return _read_offset(offset, rows, self._make_loss().n_outputs, name)

    def _counted_rows(self, rows: Rows, is_training: bool) -> Rows:
        """Arrange the rows, and leave out those of no weight."""
        rows = self._arrange(rows, is_training)
        if rows.weight is not None and not rows.team.all(rows.weight.all()):
            rows = rows.take(np.flatnonzero(rows.weight))
            if rows.weight is not None and rows.team.all((rows.weight == 1).all()):
                rows = replace(rows, weight=None, repeats=None)
        return rows

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        groups: Any,
        validation: tuple[Any, Any, Any, Any, Any],
    ) -> Fitted | None:
        """Read the arguments and fit. `validation` has the same five for the validation rows."""
        rows, held_out = self._read_rows(self._learn_schema(X), y, sample_weight, offset, groups), None
        if has_validation_rows(validation, offset):
            inputs = self.schema_.encode_inputs(validation[0], type(self).__name__)
            held_out = self._read_rows(inputs, *validation[1:], "_val")
            _warn_if_far_apart(rows.features, inputs, self.schema_)
        return self._fit_rows(rows, held_out)

    def _fit_rows(self, rows: Rows, held_out: Rows | None) -> Fitted | None:
        """Fit on encoded rows. Returns None if a warm start had no rounds to add."""
        loss, request = self._make_loss(), self._request(held_out is not None)
        for part in (rows, held_out):
            if part is not None:
                loss.check(part.y)
        previous = getattr(self, "ensemble_", None)
        if previous and loss == SquaredError() and vars(self)["choices_"].get("trend") == "multiplicative":
            loss = MeanOnLogLink()
        if previous is None:
            self.needs_offset_ = rows.offset is not None
            self.seed_ = self._draw_seed()
            self.train_loss_ = self.validation_loss_ = np.empty(0)
        elif (previous.n_outputs, previous.link) != (loss.n_outputs, loss.link):
            raise ValueError("warm_start can't continue a model with a loss of another kind.")
        elif getattr(self, "needs_offset_", rows.offset is not None) != (rows.offset is not None):
            raise ValueError("With warm_start, give offset= in every fit or in none.")
        elif request.n_estimators == previous.n_rounds:
            return None
        elif request.n_estimators and request.n_estimators < previous.n_rounds:
            raise ValueError(f"With warm_start, n_estimators must be at least the {previous.n_rounds} already fitted.")

        terms = self._terms(loss, rows)
        problem = Problem(
            rows.with_terms(terms, loss.n_outputs),
            None if held_out is None else held_out.with_terms(terms, loss.n_outputs),
            self.schema_,
            loss,
            len(getattr(self, "classes_", ())),
            partial(self._metric, rows.team),
            self.max_bins,
            self._monotone(loss),
            self._interaction_groups(),
            terms,
            frozenset(term.column for term in terms if isinstance(term, Offset)),
            columns_per_path={"pairwise": 2, "no_interactions": 1}.get(str(self.interaction_cst)),
        )
        previous = previous and replace(previous, terms=())
        with ProgressBar(self.verbose) as progress:
            fitted = fit_boosted_trees(problem, request, self.seed_, self._threads(), progress, previous)
        self.schema_, self.ensemble_, self.choices_ = fitted.schema, fitted.ensemble, fitted.choices
        kept = previous.n_rounds if previous else 0
        self.train_loss_ = np.append(self.train_loss_[:kept], fitted.train_curve)
        self.validation_loss_ = np.append(self.validation_loss_[:kept], fitted.validation_curve)
        return fitted

    def _terms(self, loss: Loss, rows: Rows) -> tuple[Term, ...]:
        """Return what is added to the raw scores before any tree. A model that is continued keeps its own."""
        whole, given = rows.as_one_leaf(), self._named_offsets(loss)
        if hasattr(self, "ensemble_"):
            if given != [replace(own, mean=0.0) for own in self.ensemble_.terms if isinstance(own, Offset)]:
                raise ValueError("warm_start can't change exposure or offset_column.")
            return self.ensemble_.terms
        return tuple(replace(own, mean=float(whole.mean(own.compute(rows.features))[0])) for own in given)

    def _request(self, has_validation: bool) -> Request:
        given = {name: value for name, value in vars(self).items() if not (isinstance(value, str) and value == "auto")}
        if given.get("scoring", "loss") == "loss":
            given.pop("scoring", None)
        time = given.pop("time_column")
        if time is not None:
            given["time_column"] = self._number_columns(time, "time_column", ("datetime", "number"))[0]
            if self.validation not in ("auto", "latest"):
                raise ValueError(f"time_column has no effect with validation={self.validation!r}. Leave out one.")
        stopping = [name for name in _OF_STOPPING if name in given]
        if has_validation and "validation_fraction" in given:
            raise ValueError("validation_fraction has no effect when X_val is given. Leave out one of them.")
        if not given.get("early_stopping", True) and (stopping or ("scoring" in given and not has_validation)):
            raise ValueError(f"{(*stopping, 'scoring')[0]} has no effect with early_stopping=False. Leave it out.")
        if isinstance(self.max_features, int) and self.max_features > self.n_features_in_:
            raise ValueError(f"max_features is {self.max_features}, but X has {self.n_features_in_} features.")
        return Request(
            shape={name: given[name] for name in _SHAPE if name in given},
            n_estimators=given.get("n_estimators"),
            early_stopping=given.get("early_stopping", True if stopping or "scoring" in given else None),
            validation_fraction=given.get("validation_fraction"),
            patience=given.get("n_iter_no_change"),
            target_statistics=given.get("target_statistics"),
            validation=self.validation,
            time=given.get("time_column"),
            resumable=self.warm_start,
        )

    def _metric(self, team: Team, loss: Loss, rows: Scores) -> Metric:
        scoring = getattr(self, "scoring", "loss")
        if scoring == "loss":
            return loss_metric(loss, rows, team=team)
        return scorer_metric(scoring, loss.link, getattr(self, "classes_", None), rows, team=team)

    def _monotone(self, loss: Loss) -> tuple[int, ...]:
        directions = monotone_directions(self.monotonic_cst, self.schema_)
        if directions and loss.link == "softmax" and loss.n_outputs > 1:
            raise ValueError("monotonic_cst needs two classes: with more, the probabilities can't all rise together.")
        return directions

    def _interaction_groups(self) -> tuple[tuple[int, ...], ...]:
        """Resolve `interaction_cst`. As in scikit-learn, the columns that it leaves out form one more group."""
        columns, given = range(self.n_features_in_), self.interaction_cst
        if given is None or isinstance(given, str):
            return ()
        if not all(SEQUENCE.accepts(group) for group in given):
            raise ValueError("interaction_cst must be a list of lists of columns.")
        groups = [tuple(column_indices(group, self.schema_.names, "interaction_cst")) for group in given]
        return (*groups, tuple(sorted(set(columns).difference(*groups))))


def has_validation_rows(validation: Sequence[Any], offset: Any) -> bool:
    """Check that the validation table, targets, weights, offsets and groups go together."""
    X_val, y_val, _, offset_val, _ = validation
    if all(part is None for part in validation):
        return False
    if X_val is None or y_val is None:
        raise ValueError("Validation rows need both X_val and y_val.")
    if (offset is None) != (offset_val is None):
        raise ValueError("With X_val, give both offset and offset_val, or neither.")
    return True


def _warn_if_far_apart(training: Matrix, validation: Matrix, schema: Schema) -> None:
    """A pipeline transforms X, but hands X_val on as it came. Later rows may differ in a few columns, not in most."""
    columns = [index for index, column in enumerate(schema.columns[:200]) if column.kind == "number"]
    far, varying = [], 0
    for index in columns if validation.shape[0] >= 10 else ():
        known, given = (column_of(table[:: table.shape[0] // 5000 + 1], index) for table in (training, validation))
        known, given = known[np.isfinite(known)], given[np.isfinite(given)]
        if len(known) and len(given) and known.min() < known.max():
            varying += 1
            is_outside = np.mean((given < known.min()) | (given > known.max())) > 0.5
            low, high = np.quantile(known, [0.25, 0.75])
            if (is_outside or 0 < 10 * np.ptp(given) < high - low) and (np.diff(known) < 0).any():
                far.append(schema.columns[index].name)
    if len(far) > varying / 4:
        warnings.warn(
            f"X_val lies far from the training rows in {len(far)} of {varying} columns of numbers, such as {far[0]!r}, "
            "so the fit may stop too soon. If X went through a pipeline's earlier steps, X_val must go through them "
            "too: see the pipeline's transform_input.",
            stacklevel=5,
        )


def _read_offset(offset: Any, rows: int, outputs: int, name: str) -> np.ndarray:
    values = read_values(np.full(rows, offset) if np.isscalar(offset) else offset, rows, name, several=True)
    if values.shape[1] not in (1, outputs):
        raise ValueError(f"{name} has {values.shape[1]} columns, but the model has {outputs} raw scores for a row.")
    return values
