"""Lets an estimator that is built on the plain booster have its rows and parameters read as BoostedTrees' are."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from sklearn.base import is_classifier

from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.data.dataset import Dataset, warn_if_reordered
from aranya.estimators.base import Estimator, signed
from aranya.estimators.boosted import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.estimators.boosted_problem import read_problem
from aranya.estimators.boosted_settings import labelled, settings_of
from aranya.estimators.parameters import check_parameters
from aranya.estimators.score_profile import with_score_profile
from aranya.model.model import Model

_ONLY_THE_COLUMNS = dict.fromkeys(
    ("target_statistics", "derived_features", "text_features", "calendar_parts", "trend", "time_column"), False
)


@dataclasses.dataclass(frozen=True, eq=False)
class BoostedFit:
    """A fit that has been read, and awaits its trees."""

    problem: Problem
    settings: Settings
    _params: Mapping[str, Any]
    _notes: Mapping[str, Any]

    @classmethod
    def read(
        cls,
        estimator: Estimator,
        training: Mapping[str, Any],
        validation_set: Mapping[str, Any] | None,
        **overrides: Any,
    ) -> "BoostedFit":
        """Parameters that BoostedTrees also has keep their meaning, unless they are among the `overrides`."""
        check_parameters(estimator)
        warn_if_reordered({**training, **{name + "_val": part for name, part in (validation_set or {}).items()}})
        if training["y"] is None:
            raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
        defaults = (BoostedTreesClassifier if is_classifier(estimator) else BoostedTreesRegressor)().get_params()
        params = defaults | _ONLY_THE_COLUMNS | estimator.get_params(deep=False) | overrides
        twin = copy.copy(estimator)  # of the same class, so that errors name it
        twin.get_params = lambda deep=True: params
        held_out = None if validation_set is None else Dataset.of(validation_set, "_val")
        problem, history = read_problem(twin, Dataset.of(training), held_out)
        if problem.rows.outcomes is not None:
            raise ValueError(f"{type(estimator).__name__} takes one target, but y has several. Fit a model for each.")
        notes = {"targets": history.targets, "profile": history.profile}
        return cls(problem, settings_of(params, problem, history.seed), params, notes)

    def finish(self, model: Model, estimator: Estimator) -> Model:
        """Add to a fitted model what only the estimator and its table tell."""
        model = with_score_profile(model, self.problem).noting(**self._notes)
        return signed(labelled(model, self._params, self.problem.loss), estimator)
