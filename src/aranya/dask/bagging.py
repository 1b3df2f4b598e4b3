"""Forests and bagging on a cluster: each worker gets the whole table, and grows some of the members."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import joblib
from dask.utils import format_bytes
from distributed import get_client

from aranya.dask.cluster import Cluster, worker_copy
from aranya.dask.partitions import check_lined_up, fingerprints_of, joined
from aranya.data.schema import Schema
from aranya.estimators.bagged import Bagged
from aranya.estimators.bagging import Bagging
from aranya.forests.bag import Bag, grow_trees
from aranya.forests.bagging import PendingFit
from aranya.model.model import Model
from aranya.model.ordered import with_orders_as_sets
from aranya.model.stack import TreeStack
from aranya.model.used_levels import trim_levels
from aranya.progress import ProgressBar
from aranya.threads import thread_count

_BATCHES_PER_THREAD = 2
_MEMORY_PER_TABLE = 3  # the partitions, the joined table and its codes


class Prepared(NamedTuple):
    """A fit whose table is coded, and whose members are yet to be grown."""

    pending: PendingFit
    schema: Schema  # a pickle of its unfinished model would lose the levels of ordered categories
    threads: int
    warnings: list[Any]


def fit_bagged(model: Bagged, arguments: Mapping[str, Any], cluster: Cluster) -> Model:
    """Each step is an ordinary task, so Dask itself does again whatever is lost with a worker."""
    if extra := sorted(set(arguments).difference(("X", "y", "sample_weight"))):
        raise TypeError(f"On a cluster, {type(model).__name__} takes no {extra[0]}.")
    client = cluster.client
    partitions = cluster.persist(arguments)
    _check_fits(partitions["X"], cluster)
    table = client.submit(_join, partitions, pure=False)
    if isinstance(model, Bagging) and not model.grows_trees_directly:
        tasks = [client.submit(_fit_others, model, table, pure=False)]
    else:
        prepared = client.submit(_prepare, model, table, pure=False)
        threads = client.nthreads()
        plan = client.submit(_plan_of, prepared, pure=False)
        slots = [worker for worker, count in threads.items() for _ in range(count)]
        count = max(1, min(model.n_estimators, _BATCHES_PER_THREAD * len(slots)))
        tasks = [
            client.submit(_grow, plan, batch, count, workers=[worker], allow_other_workers=True, pure=False)
            for batch, worker in zip(range(count), cycle(slots))
        ]
        tasks.append(client.submit(_assemble, prepared, *tasks, pure=False))
    try:
        with ProgressBar(model.verbose) as progress:
            cluster.finish(tasks, lambda: progress("Growing trees", sum(task.done() for task in tasks) / len(tasks)))
        fitted, caught = tasks[-1].result()
    finally:
        client.cancel(tasks)
    for warning in caught:
        warnings.warn(warning, stacklevel=4)
    return fitted


def _check_fits(partitions: Sequence[Any], cluster: Cluster) -> None:
    cluster.finish(partitions)
    size = sum(cluster.client.nbytes([future.key for future in partitions], summary=False).values())
    if _MEMORY_PER_TABLE * size > (least := cluster.least_memory()):
        raise ValueError(
            f"Each worker needs room for {_MEMORY_PER_TABLE} times the whole table's {format_bytes(size)}, but one "
            f"may use only {format_bytes(int(least))}. Use BoostedTrees, which leaves the rows where they are."
        )


def _join(partitions: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    fingerprints = {name: fingerprints_of(*parts) for name, parts in partitions.items()}
    check_lined_up(fingerprints)
    arguments: dict[str, Any] = {"sample_weight": None}
    for name, parts in partitions.items():
        arguments[name] = joined([part for part, found in zip(parts, fingerprints[name], strict=True) if found.rows])
    return arguments


def _prepare(model: Any, arguments: Mapping[str, Any]) -> Prepared:
    model = worker_copy(model)
    with _kept_warnings() as caught:
        pending = model.prepare_fit(**arguments)
    return Prepared(pending, pending.model.schema, thread_count(model.n_jobs), caught)


def _plan_of(prepared: Prepared) -> tuple[Bag | None, range]:
    """Return the part that every worker needs."""
    return prepared.pending.bag, prepared.pending.members


def _grow(plan: tuple[Bag | None, range], batch: int, batches: int) -> list[TreeStack]:
    bag, members = plan
    members = members[len(members) * batch // batches : len(members) * (batch + 1) // batches]
    return [grow_trees(bag, members, 1)] if bag and members else []


def _assemble(prepared: Prepared, *batches: list[TreeStack]) -> tuple[Model, list[Any]]:
    pending = replace(prepared.pending, model=replace(prepared.pending.model, schema=prepared.schema))
    with _kept_warnings() as caught:
        model = trim_levels(pending.with_trees([stack for batch in batches for stack in batch], prepared.threads))
    return with_orders_as_sets(model), prepared.warnings + caught


def _fit_others(model: Any, arguments: Mapping[str, Any]) -> tuple[Model, list[Any]]:
    """Members of other kinds are fitted through joblib, which can hand them to the cluster."""
    with joblib.parallel_config("dask", client=get_client()), _kept_warnings() as caught:
        return worker_copy(model).set_params(n_jobs=-1).fit(**arguments).model_, caught


@contextmanager
def _kept_warnings() -> Iterator[list[Any]]:
    """Yield a list that has the block's warnings to the user once it ends, for the client to give."""
    messages: list[Any] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += [warning.message for warning in caught if warning.category is UserWarning]
