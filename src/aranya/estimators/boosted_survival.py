"""BoostedTrees for durations, some of which are censored."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_outcomes, read_weights
from aranya.estimators.base import Fitted
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.boosted_refit import with_refitted_leaves
from aranya.estimators.parameter_aliases import naming_ours
from aranya.estimators.parameters import (
    param,
    parameters,
)
from aranya.losses.survival import Cox, concordance
from aranya.model.model import Task
from aranya.model.on_device import on_host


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
