"""What all BoostedTrees estimators share: their parameters, and the way of a fit."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from aranya.boosting import clock
from aranya.boosting.callbacks import Progress, ShowProgress, UsersCallbacks
from aranya.boosting.devices import from_device
from aranya.data.calendar import CALENDAR_PARTS
from aranya.data.dataset import Dataset, warn_if_reordered
from aranya.estimators.base import IMPORTANCES, Estimator, Fitted, signed, staged
from aranya.estimators.boosted_fit import fit_problem, with_record
from aranya.estimators.boosted_problem import check_validation, read_problem
from aranya.estimators.boosted_refit import with_refitted_leaves
from aranya.estimators.boosted_settings import settings_of
from aranya.estimators.eval_sets import read_eval_sets, with_eval_scores
from aranya.estimators.frozen import frozen_params, members_rule
from aranya.estimators.init_model import continuing
from aranya.estimators.parameter_aliases import naming_ours
from aranya.estimators.parameters import (
    BOOLEAN,
    COLUMN,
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
from aranya.progress import ProgressBar
from aranya.validation.splits import METHODS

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
            training, validation, spellings = read_sources(self, training, validation, temp_folder, init_model)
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
