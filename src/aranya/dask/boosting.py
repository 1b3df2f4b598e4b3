"""BoostedTrees on a cluster: the ordinary reader and trainer, on each worker."""

from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any

import dask
import scipy.sparse
from dask.utils import parse_bytes
from distributed import get_worker

from aranya.boosting.problem import Problem
from aranya.dask.cluster import Cluster, worker_copy
from aranya.dask.communicator import Checkpoints, ClusterCommunicator
from aranya.dask.gathered_loss import with_gathered_loss
from aranya.dask.jobs import JobRunner
from aranya.data.communicator import SINGLE_WORKER
from aranya.data.dataset import ARGUMENTS, Dataset
from aranya.data.exchange import all_rows
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.boosted_fit import fit_problem, with_record
from aranya.estimators.boosted_problem import check_validation, read_problem
from aranya.estimators.boosted_settings import settings_of
from aranya.estimators.score_profile import with_score_profile
from aranya.model.model import Model
from aranya.model.ordered import with_orders_as_sets
from aranya.progress import ProgressBar

_COPY_LIMIT = "256MB"
_MEMORY_PER_TABLE = 20  # a worker's memory must be this many times a table that is copied to it


def fit_boosted(estimator: BoostedTrees, arguments: Mapping[str, Any], cluster: Cluster) -> Model:
    """Return the model of a fit to `arguments`, which are those of the estimator's `fit` by name."""
    check_validation({name: arguments.get(name + "_val") for name in ARGUMENTS}, arguments.get("offset"))
    with ProgressBar(estimator.verbose) as progress:
        copy_limit = parse_bytes(dask.config.get("aranya.copy-limit", _COPY_LIMIT))
        return JobRunner(cluster, arguments, progress).run(partial(_boost, estimator, copy_limit))[0]


def _boost(estimator: BoostedTrees, copy_limit: float, training: Dataset, validation: Dataset | None) -> Model | None:
    """Run on each worker. The first returns the model."""
    communicator = training.communicator
    assert isinstance(communicator, ClusterCommunicator)
    estimator = worker_copy(estimator)
    problem, history = read_problem(estimator, training, validation)
    settings = settings_of(estimator.get_params(deep=False), problem, history.seed)
    least_memory = min(communicator.gather(get_worker().memory_manager.memory_limit or inf))
    copy_limit = min(copy_limit, least_memory / _MEMORY_PER_TABLE)
    workers = SINGLE_WORKER
    # The defaults grow thousands of small trees, each of which would wait on its exchanges.
    if settings.n_estimators is None and communicator.size > 1 and _count_bytes(problem) <= copy_limit:
        problem = problem.map_rows(all_rows)
        workers = communicator
    elif problem.task.is_censored and communicator.size > 1:
        problem = with_gathered_loss(problem)
    model = fit_problem(problem, settings, [Checkpoints(communicator)], workers)
    model = with_score_profile(model, problem)
    if communicator.rank:
        return None
    # A pickle keeps levels only in category columns.
    return with_orders_as_sets(with_record(model, estimator, problem.loss, history))


def _count_bytes(problem: Problem) -> int:
    """Return about how much memory all workers' rows take."""
    size = 0
    for rows in [problem.rows] if problem.user_validation is None else [problem.rows, problem.user_validation]:
        for array in rows.arrays().values():
            size += array.data.nbytes * 2 if scipy.sparse.issparse(array) else array.nbytes
        if rows.texts is not None:
            size += sum(len(text) for text in rows.texts.flat if text)
    return int(problem.rows.communicator.sum(size))
