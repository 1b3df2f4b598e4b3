"""BoostedTrees for classes, numbers, rankings and durations."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import accuracy_score, get_scorer_names, r2_score
from sklearn.utils import Tags

from aranya.boosting import clock
from aranya.boosting.callbacks import Progress, ShowProgress, UsersCallbacks
from aranya.boosting.devices import from_device
from aranya.cuda.exchange import refuse_device_array
from aranya.data.calendar import CALENDAR_PARTS
from aranya.data.dataset import Dataset, warn_if_reordered
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_groups, read_outcomes, read_values, read_weights
from aranya.estimators.base import IMPORTANCES, Estimator, Fitted, signed, staged, with_new_threshold
from aranya.estimators.boosted_fit import fit_problem, with_record
from aranya.estimators.boosted_problem import check_validation, read_problem, require_groups
from aranya.estimators.boosted_refit import with_refitted_leaves
from aranya.estimators.boosted_settings import settings_of
from aranya.estimators.eval_sets import read_eval_sets, with_eval_scores
from aranya.estimators.frozen import frozen_params, members_rule
from aranya.estimators.init_model import continuing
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
    check_parameters,
    param,
    parameters,
    real,
    share,
    whole,
)
from aranya.estimators.score_profile import with_score_profile
from aranya.estimators.sklearn_callbacks import CallbackSupportMixin, sklearn_task, with_callbacks
from aranya.estimators.streaming import read_sources
from aranya.losses import Loss
from aranya.losses.ranking import LambdaRank, ndcg_scorer
from aranya.losses.survival import Cox, concordance
from aranya.model.links import log
from aranya.model.model import Task
from aranya.model.on_device import on_host
from aranya.progress import ProgressBar
from aranya.validation.splits import METHODS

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
_CALLBACKS = Allowed(
    "a list of functions",
    lambda v: (
        isinstance(v, list | tuple)
        and all(callable(item) and not type(item).__module__.startswith(("lightgbm", "optuna")) for item in v)
    ),
)
_PARTS = Allowed(
    f"a list from {CALENDAR_PARTS}", lambda v: SEQUENCE.accepts(v) and all(part in CALENDAR_PARTS for part in v)
)
_LABEL = Allowed("a class label", lambda v: isinstance(v, Hashable) and not (isinstance(v, float) and v % 1))
_PROBABILITY = real(0, 1, "[]")
_LEVEL = real(0, 1, "()")
_LEVELS = Allowed(
    "a rising list of those",
    lambda v: SEQUENCE.accepts(v) and len(v) > 0 and all(map(_LEVEL.accepts, v)) and (np.diff(v) > 0).all(),
)


@parameters
class BoostedTrees(CallbackSupportMixin, Estimator):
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
    splitter: str = param("auto", "best", "random", "auto")
    features_per_path: int | str | None = param("auto", whole(1), "auto", OFF, None)
    vector_leaves: bool | str = param("auto", BOOLEAN, "auto")
    max_bins: int = param(255, whole(2, 255))
    categorical_features: Any = param(None, SEQUENCE, "from_dtype", None)
    ignored_features: Any = param("auto", SEQUENCE, "auto", OFF)
    target_statistics: bool | str = param("auto", BOOLEAN, "auto")
    derived_features: Any = param("auto", SEQUENCE, "auto", OFF)
    text_features: Any = param("auto", SEQUENCE, "auto", OFF)
    calendar_parts: Any = param("auto", _PARTS, "auto", OFF)
    trend: str | bool | None = param("auto", "additive", "multiplicative", "auto", OFF, None)
    early_stopping: bool | str = param("auto", BOOLEAN, "auto")
    validation_fraction: float | str = param("auto", real(0, 1, "()"), "auto")
    validation: str = param("auto", *METHODS)
    time_column: Any = param(None, COLUMN, OFF, None)
    n_iter_no_change: int | str = param("auto", whole(1), "auto")
    refit: bool | str = param("auto", BOOLEAN, "auto")
    refitted_rounds: int = param(0, whole(0))
    monotonic_cst: Any = param(None, SEQUENCE, MAPPING, None)
    interaction_cst: Any = param(None, SEQUENCE, "pairwise", "no_interactions", None)
    offset_column: Any = param(None, COLUMN, SEQUENCE, None)
    members: Any = param(None, members_rule(lambda: BoostedTrees), None)
    time_limit: float | None = param(None, real(0, brackets="()"), None)
    callbacks: Sequence[Callable[[Progress], Any]] | None = param(None, _CALLBACKS, None)
    warm_start: bool = param(False, BOOLEAN)
    n_jobs: int | None = param(None, N_JOBS, None)
    device: str = param("cpu", "cpu", "cuda")
    random_state: Any = param(None, *SEEDS)
    verbose: int | None = param(None, whole(0), BOOLEAN, None)

    feature_importances_ = IMPORTANCES
    n_estimators_ = Fitted(lambda model: model.ensemble and model.ensemble.n_rounds, "The rounds in the model.")
    choices_ = Fitted(lambda model: model.history.choices, "What was chosen for the parameters left at 'auto'.")
    train_loss_ = Fitted(lambda model: model.history.training_curve)
    validation_loss_ = Fitted(lambda model: model.history.validation_curve)
    validation_scores_ = Fitted(lambda model: model.history.validation_scores, "The curve of each metric, by name.")
    evals_result_ = Fitted(lambda model: model.history.eval_scores, "Those curves for each of `eval_sets`, by name.")

    @naming_ours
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
        init_model: Any = None,
        eval_sets: Any = None,
        temp_folder: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit to a table. `offset` is added to the raw scores, and a validation split keeps `groups` whole.

        For a table that is larger than memory, `X` is a file or folder of Parquet or CSV, an Arrow dataset, a polars
        LazyFrame or a DuckDB relation. `y`, `sample_weight`, `offset` and `groups` then name its columns.
        """
        validation = {"X": X_val, "y": y_val, "sample_weight": sample_weight_val, "offset": offset_val}
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        return self._fit(training, validation, init_model, eval_sets, temp_folder)

    @naming_ours
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return a class, a value or a ranking score per row, or with a list of quantiles a column for each."""
        return self.model_.on(self.device).predict(X, offset, self.n_jobs)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        return staged(self.model_, X, self.model_.predictions_of, offset, self.n_jobs)

    def apply(self, X: Any) -> np.ndarray:
        """Return each row's leaf in each tree."""
        return self.model_.apply(X, self.n_jobs)

    def frozen(self) -> Self:
        """Return an unfitted estimator with every choice of this fit fixed, so that it can be fitted with no search."""
        return clone(self).set_params(**frozen_params(self.get_params(deep=False), self.model_))

    @naming_ours
    def refit_leaves(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """Return a copy with the same splits, and leaves that are fitted to these rows. It has no intervals."""
        rows = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        return with_refitted_leaves(self, rows)

    @with_callbacks
    def _fit(
        self,
        training: Mapping[str, Any],
        validation: Mapping[str, Any],
        init_model: Any = None,
        eval_sets: Any = None,
        temp_folder: str | os.PathLike[str] | None = None,
    ) -> Self:
        started = clock.now()
        check_parameters(self)
        has_validation = check_validation(validation, training["offset"])
        warn_if_reordered({**training, **{name + "_val": part for name, part in validation.items()}})
        with ProgressBar(self.verbose) as bar, ExitStack() as stack:
            training, validation, spellings = read_sources(self, training, validation, temp_folder)
            held_out = None
            if has_validation:
                held_out = Dataset.of(from_device(validation, self.device, self.n_jobs, "_val"), "_val")
            fitter = self if init_model is None else continuing(self, init_model, training["X"], training["y"])
            dataset = Dataset.of(from_device(training, self.device, self.n_jobs))
            problem, history = read_problem(fitter, dataset, held_out)
            del dataset  # and with it any copies from the GPU
            settings = settings_of(fitter.get_params(deep=False), problem, history.seed, started)
            scored = {} if eval_sets is None else read_eval_sets(eval_sets, problem, settings, history.targets)
            more = stack.enter_context(sklearn_task(self, training["X"], training["y"], training["sample_weight"]))
            functions = [*(self.callbacks or ()), *more]
            callbacks = [ShowProgress(bar), UsersCallbacks(functions)] if functions else [ShowProgress(bar)]
            model = fit_problem(problem, settings, callbacks)
            model = with_score_profile(model, problem)
            if spellings:
                model = replace(model, schema=model.schema.with_spellings(spellings))
            model = signed(with_record(model, self, problem.loss, history), self)
            self.model_ = with_eval_scores(model, scored, problem.loss.link, self.n_jobs)
        return self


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


@parameters
class BoostedTreesSurvival(BoostedTrees, stored_as="boosted trees survival"):
    """Survival analysis: Cox's proportional hazards with boosted trees.

    It predicts the time to an event, such as churn, from rows of which some are censored: they hadn't had the event
    when they were last seen.

    Examples
    --------
    >>> import aranya
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> lifetimes = np.exp(-X[:, 0])
    >>> model = aranya.BoostedTreesSurvival(n_estimators=20).fit(X, lifetimes.clip(max=2), event=lifetimes < 2)
    >>> model.predict_survival(X[:5], times=[0.5, 1]).shape
    (5, 2)
    """

    loss: str = param("cox", "cox")

    task = Task.survival
    loss_of_task = Cox
    __metadata_request__fit: ClassVar = {"event": True}
    __metadata_request__score: ClassVar = {"event": True}

    baseline_hazard_ = Fitted(lambda model: model.hazard, "The `times` of events, and the `cumulative` hazard at each.")

    @naming_ours
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        event_val: Any = None,
        sample_weight_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
        groups: Any = None,
        init_model: Any = None,
        eval_sets: Any = None,
        temp_folder: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit to durations `y`. `event` is 1 where the event happened, and 0 where the row is censored.

        With no `event`, `y` holds both: as two columns, or as scikit-survival's structured array.
        """
        validation = {"X": X_val, "y": y_val, "event": event_val, "sample_weight": sample_weight_val}
        training = {"X": X, "y": y, "event": event, "sample_weight": sample_weight, "groups": groups}
        return self._fit(
            training | {"offset": offset}, validation | {"offset": offset_val}, init_model, eval_sets, temp_folder
        )

    @naming_ours
    def refit_leaves(
        self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Return a copy with the same splits, and leaves and a baseline hazard that are fitted to these rows."""
        rows = {"X": X, "y": y, "event": event, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        return with_refitted_leaves(self, rows)

    @naming_ours
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each row's risk, as a ratio of its hazard to the baseline. The higher, the sooner the event."""
        return super().predict(X, offset)

    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> np.ndarray:
        """Return each row's chance of lasting past each of `times` with no event, as an array of (rows, times)."""
        return self.model_.predict_survival(X, times, offset, self.n_jobs)

    def score(self, X: Any, y: Any, event: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Return Harrell's concordance index: 1 for risks in perfect order, and 0.5 for chance."""
        risks = on_host(self.predict(X, offset))
        y = in_fitted_order(on_host(y), self.model_.history.targets)
        outcomes = read_outcomes(y, on_host(event), len(risks))
        return concordance(outcomes, risks, read_weights(on_host(sample_weight), len(risks)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
