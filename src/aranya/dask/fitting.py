"""Checks a request to fit on a cluster, and hands it to the method's own module."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, LocalCluster, get_client
from sklearn.utils import check_random_state

from aranya.cuda.exchange import refuse_device_array
from aranya.dask.bagging import fit_bagged
from aranya.dask.boosting import fit_boosted
from aranya.dask.cluster import Cluster
from aranya.data.table import is_source
from aranya.estimators.bagged import Bagged
from aranya.estimators.base import draw_seed, model_to_continue, signed
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.parameters import check_parameters
from aranya.estimators.sklearn_callbacks import has_sklearn_callbacks


def check_cluster_support(estimator: Any) -> None:
    if not isinstance(estimator, BoostedTrees | Bagged):
        raise TypeError(
            f"{type(estimator).__name__} can't be fitted on a cluster. Forests, bagging and BoostedTrees can."
        )
    if getattr(estimator, "device", "cpu") == "cuda":
        raise ValueError("device='cuda' can't be used on a cluster. Leave it out, or fit on one machine.")
    if getattr(estimator, "callbacks", None) or has_sklearn_callbacks(estimator):
        raise ValueError("callbacks can't be used on a cluster. verbose=1 shows the progress.")
    if getattr(estimator, "time_limit", None) is not None:
        raise ValueError("time_limit can't be used on a cluster, whose workers must all stop at the same round.")


def fit_on_cluster(estimator: Any, arguments: Mapping[str, Any], client: Client | None, wait: float) -> None:
    check_cluster_support(estimator)
    check_parameters(estimator)
    inspect.signature(estimator.fit).bind(**arguments)
    if local := [name for name in ("init_model", "eval_sets", "temp_folder") if arguments.get(name) is not None]:
        raise ValueError(f"{local[0]} can't be used on a cluster. Leave it out, or fit on one machine.")
    if missing := [name for name in ("X", "y") if arguments[name] is None]:
        raise ValueError(f"This estimator requires {missing[0]} to be passed, but it is None.")
    if not wait > 0:
        raise ValueError(f"wait must be a number of seconds above 0. Got {wait!r} instead.")
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if name in ("X", "X_val") and is_source(value):
            raise TypeError(
                f"A cluster can't read a path, an Arrow dataset or a query, as {name} is. Pass a Dask collection, such "
                "as dask.dataframe.read_parquet(path). On one machine, model.fit(source, 'target') streams it."
            )
        refuse_device_array(getattr(value, "_meta", value), name)  # a collection's partitions are of that type
    fit = fit_boosted if isinstance(estimator, BoostedTrees) else fit_bagged
    with _connected(client) as connected:
        # Every worker draws the seed from a copy of one generator, as it stands before the client draws it.
        twin = copy.copy(estimator)
        twin.random_state = copy.deepcopy(check_random_state(estimator.random_state))
        if model_to_continue(estimator) is None:
            draw_seed(estimator)
        estimator.model_ = signed(fit(twin, given, Cluster(connected, wait)), estimator)


@contextmanager
def _connected(client: Client | None) -> Iterator[Client]:
    with suppress(ValueError):
        client = client or get_client()
    if client is not None:
        if client.asynchronous:
            raise TypeError("aranya.dask.fit needs a blocking client. Run it in a thread, with asynchronous=False.")
        yield client
        return
    # On one machine, a single worker's threads share the rows with no exchange and no copy.
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # leaves the usual port alone
    local = LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", scheduler_kwargs=no_dashboard
    )
    with local, Client(local, set_as_default=False) as local_client:
        yield local_client
