"""The isolation forest."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from aranya.data.targets import read_weights
from aranya.estimators.base import Fitted
from aranya.estimators.ensembles import MemberEnsemble, Samples, with_member_kind
from aranya.estimators.forest import Forest
from aranya.estimators.parameters import BOOLEAN, param, param_of, parameters, real, share, whole
from aranya.estimators.tree import DecisionTreeRegressor
from aranya.forests.bagging import rows_to_draw, with_new_members
from aranya.forests.isolation import depth_limit, grow_forest
from aranya.growth.limits import count_features
from aranya.growth.small_samples import SmallSampling
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, Task
from aranya.model.on_device import on_host
from aranya.model.outputs.anomaly import Anomaly
from aranya.progress import ProgressBar
from aranya.threads import thread_count

_USUAL_SAMPLE = 256


@parameters
class IsolationForest(OutlierMixin, MemberEnsemble, stored_as="isolation forest"):
    """Finds outliers, as the rows that few random cuts set apart.

    It has scikit-learn's parameters, methods and attributes, and takes categories and missing values as they are.
    `aranya.explain.reasons` says what makes a row odd. Its `model_`, and so each export, predicts the anomaly score,
    which is minus `score_samples`.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.IsolationForest(random_state=0).fit([[-1.1], [0.3], [0.5], [100]])
    >>> model.predict([[0.4], [90]]).tolist()
    [1, -1]
    """

    n_estimators: int = param(100, whole(1))
    max_samples: float | str = param("auto", whole(1), share(), "auto")
    contamination: float | str = param("auto", real(0, 0.5, "(]"), "auto")
    max_features: float = param(1.0, whole(1), share())
    bootstrap: bool = param(False, BOOLEAN)
    categorical_features: Any = param_of(Forest, "categorical_features")
    n_jobs: int | None = param_of(Forest, "n_jobs")
    random_state: Any = param_of(Forest, "random_state")
    verbose: int = param_of(Forest, "verbose")
    warm_start: bool = param_of(Forest, "warm_start")

    task = Task.anomaly

    offset_ = Fitted(lambda model: -_anomaly(model).cutoff)
    max_samples_ = Fitted(lambda model: model.history.samplings[-1][1].rows_drawn)
    estimators_samples_ = Fitted(lambda model: Samples(model.history.sampling_by_member), "Each tree's rows.")
    estimators_features_ = Fitted(
        lambda model: [sampling.features(member) for member, sampling in enumerate(model.history.sampling_by_member)]
    )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        model, features = self._read_table(X, self.categorical_features, sample_weight=sample_weight)
        weights = read_weights(sample_weight, features.shape[0])
        sampling = self._sampling(model.history.seed, features.shape[0], features.shape[1], weights)
        model, members = with_new_members(model, sampling, self.n_estimators, stacklevel=3)
        threads = thread_count(self.n_jobs)
        if members:
            with ProgressBar(self.verbose) as bar:
                forest = grow_forest(features, model.schema.categorical, sampling, members, threads)
                bar("Growing trees", 1.0)
            if model.ensemble:
                parts = [model.ensemble, replace(forest, rounds=forest.rounds + members.start)]
                forest = replace(Ensemble.concatenate(parts), divisor=float(members.stop))
            model = with_member_kind(model, self._template().set_params(max_depth=depth_limit(sampling.rows_drawn)))
            model = replace(model, ensemble=forest)

        cutoff = Anomaly.cutoff
        if not isinstance(self.contamination, str):
            assert model.ensemble is not None
            scores = model.predictions_of(model.ensemble.raw(features, threads))
            cutoff = -np.percentile(-scores if weights is None else -scores[weights > 0], 100 * self.contamination)
        return self._adopt(model.with_output(cutoff=float(cutoff)))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus the anomaly score of the paper, from -1 to 0."""
        return -on_host(self.model_.predict(X, None, self.n_jobs))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `score_samples` less `offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each outlier, and 1 for the other rows."""
        return _anomaly(self.model_).labels(-self.score_samples(X))

    def _template(self) -> Any:
        return DecisionTreeRegressor(splitter="random", max_features=1)

    def _sampling(self, seed: int, n_rows: int, n_features: int, weights: np.ndarray | None) -> SmallSampling:
        size = n_rows if weights is None else int(np.count_nonzero(weights))
        asked = min(_USUAL_SAMPLE, size) if isinstance(self.max_samples, str) else self.max_samples
        rows_drawn = rows_to_draw(asked, bootstrap=True, n_rows=size, weights=None)
        if rows_drawn > size:
            warnings.warn(
                f"max_samples ({rows_drawn}) is greater than the total number of samples ({size}). max_samples "
                "will be set to n_samples for estimation.",
                stacklevel=3,
            )
        features_drawn = count_features(self.max_features, n_features)
        if features_drawn > n_features:
            raise ValueError(f"max_features is {self.max_features}, but X has {n_features} features.")
        kept = None if weights is None else weights.copy()
        return SmallSampling(
            seed, n_rows, min(rows_drawn, size), bool(self.bootstrap), kept, n_features, features_drawn
        )


def _anomaly(model: Model) -> Anomaly:
    assert isinstance(model.output, Anomaly)
    return model.output
