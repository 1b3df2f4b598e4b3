"""The quantile regression forest."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from aranya.data.targets import read_values
from aranya.estimators.base import Regressor
from aranya.estimators.forest import Forest
from aranya.estimators.parameters import parameters
from aranya.forests.bagging import PendingFit
from aranya.model.quantile_levels import at_levels


@parameters
class RandomForestQuantileRegressor(Regressor, Forest, stored_as="random forest quantile regressor"):
    """Meinshausen's quantile regression forest: one fit predicts any quantiles of the target.

    A row's distribution is that of the training targets in its leaves, so the model and its file hold all of them.
    With no quantiles it predicts the mean, as `RandomForestRegressor` does, and that is what exports compute and
    explanations explain.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = aranya.RandomForestQuantileRegressor(random_state=0).fit(X[::2], y[::2])
    >>> low, high = model.predict(X[1::2], quantiles=[0.1, 0.9]).T
    >>> bool(((low <= y[1::2]) & (y[1::2] <= high)).mean() > 0.7)
    True
    """

    def prepare_fit(self, X: Any, y: Any, sample_weight: Any = None) -> PendingFit:
        pending = super().prepare_fit(X, y, sample_weight)
        if self.monotonic_cst is not None:
            raise ValueError("monotonic_cst has no effect on a forest's quantiles. Use BoostedTrees' loss='quantile'.")
        if pending.y.shape[1] > 1:
            raise ValueError(f"{type(self).__name__} takes one target, but y has several. Fit a model for each.")
        read_values(y, len(pending.y))  # which warns of a column, as for any estimator of one target
        return replace(pending, keeps_targets=True)

    def predict(self, X: Any, quantiles: Any = None) -> np.ndarray:
        """Return a column for each of a list of `quantiles`, a vector for one, and with none the mean."""
        return (
            super().predict(X) if quantiles is None else self.model_.predict_quantiles(X, quantiles, None, self.n_jobs)
        )

    def oob_quantiles(self, quantiles: Any) -> np.ndarray:
        """Return the training rows' quantiles out of bag. A row that every tree drew gets NaN.

        Each is predicted by the trees that didn't draw it, from the other rows of its leaves.
        """
        model = self.model_
        kept = model.output.leaf_targets
        assert kept is not None
        samplings = model.history.sampling_by_member
        if not all(sampling.bootstrap and sampling.n_rows == len(kept.targets) for sampling in samplings):
            raise ValueError("Out-of-bag quantiles need bootstrap=True, and the same rows in every warm start.")
        is_in_bag = np.array([sampling.counts(member) > 0 for member, sampling in enumerate(samplings)])
        threads = model.threads(len(kept.targets), self.n_jobs)
        return at_levels(quantiles, lambda levels: kept.out_of_bag_quantiles(is_in_bag, levels, threads))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags
