"""The parameters and the fit that forests and bagging share."""

from itertools import count
from typing import Any, Self

import numpy as np

from aranya.data.table import Matrix
from aranya.estimators.base import Fitted
from aranya.estimators.ensembles import MemberEnsemble, Samples
from aranya.estimators.parameters import BOOLEAN, N_JOBS, VERBOSE, param, parameters, share, whole
from aranya.forests.bag import grow_trees
from aranya.forests.bagging import PendingFit, rows_to_draw
from aranya.growth.sampling import Sampling
from aranya.model.model import Model
from aranya.progress import ProgressBar
from aranya.threads import thread_count


@parameters
class Bagged(MemberEnsemble):
    max_samples: float | None = param(None, whole(1), share("()", np.inf), None)
    oob_score: Any = param(False, BOOLEAN)
    bootstrap: bool = param(True, BOOLEAN)
    warm_start: bool = param(False, BOOLEAN)
    n_jobs: int | None = param(None, N_JOBS, None)
    verbose: int = param(0, *VERBOSE)

    estimators_samples_ = Fitted(
        lambda model: Samples(model.history.sampling_by_member), "Each member's rows, with repeats."
    )
    oob_score_ = Fitted(lambda model: model.history.oob_score)
    oob_curve_ = Fitted(lambda model: model.history.oob_curve, "The out-of-bag accuracy or R² after each member.")
    oob_decision_function_ = Fitted(lambda model: model.history.oob_predictions if model.classes else None)
    oob_prediction_ = Fitted(lambda model: None if model.classes else model.history.oob_predictions)

    def prepare_fit(self, X: Any, y: Any, sample_weight: Any = None) -> PendingFit:
        """Do all of a fit that comes before its members are fitted, for a cluster to do that."""
        raise NotImplementedError

    def _pending(
        self,
        model: Model,
        features: Matrix,
        y: np.ndarray,
        n_members: int,
        weights: np.ndarray | None,
        width: int,
        repeats_features: bool = False,
    ) -> PendingFit:
        drawn = rows_to_draw(self.max_samples, self.bootstrap, len(y), weights)
        kept = None if weights is None else weights.copy()
        sampling = Sampling(
            model.history.seed, len(y), drawn, bool(self.bootstrap), kept, features.shape[1], width, repeats_features
        )
        return PendingFit.of(model, features, y, sampling, n_members, self.oob_score)

    def _grow(self, pending: PendingFit) -> Self:
        members = pending.members
        done = count(1)
        stacks = []
        threads = thread_count(self.n_jobs)
        if pending.bag:
            with ProgressBar(self.verbose) as bar:
                stacks = [
                    grow_trees(pending.bag, members, threads, lambda: bar("Growing trees", next(done) / len(members)))
                ]
        return self._adopt(pending.with_trees(stacks, threads))
