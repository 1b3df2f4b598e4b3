"""A number from 0 to 1 for each row of a Dask frame, such that a range of them is a set to hold out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aranya.data.cells import Numbers, read_column

_BLOCKS, _SAMPLED_TIMES = 100, 200_000


def drawn_lots(frame: Any, together: Sequence[str], seed: int) -> Any:
    """Draw them at random. Rows that agree in the columns `together` share one."""
    return frame.map_partitions(_draw, list(together), seed, meta=("lot", "f8"))


def ordered_lots(frame: Any, time: str | None, seed: int | None) -> Any:
    """Go by each row's time, or else by its place. With a `seed`, blocks of places are shuffled."""
    sizes, times = frame.map_partitions(len).compute().to_numpy(), None
    if time is not None:
        sample = frame[time].sample(frac=min(1.0, _SAMPLED_TIMES / sizes.sum()), random_state=0).compute()
        times = np.sort(_as_numbers(sample))
    starts = (sizes.cumsum() - sizes).tolist()
    return frame.map_partitions(_order, starts, int(sizes.sum()), time, times, seed, meta=("lot", "f8"))


def _draw(frame: Any, together: list[str], seed: int, partition_info: Mapping[str, Any] | None = None) -> Any:
    import pandas as pd

    if together:
        hashes = pd.util.hash_pandas_object(frame[together], index=False).to_numpy()
        lots = (pd.util.hash_array(hashes + np.uint64(seed)) >> 11) / 2.0**53
    else:
        lots = np.random.default_rng([seed, (partition_info or {}).get("number", 0)]).random(len(frame))
    return pd.Series(lots, frame.index, name="lot")


def _order(
    frame: Any,
    starts: list[int],
    total: int,
    time: str | None,
    times: np.ndarray | None,
    seed: int | None,
    partition_info: Mapping[str, Any] | None = None,
) -> Any:
    import pandas as pd

    lots = (starts[(partition_info or {}).get("number", 0)] + np.arange(len(frame))) / total
    if times is not None:
        low, high = (times.searchsorted(_as_numbers(frame[time]), side) / len(times) for side in ("left", "right"))
        # Where many rows share a time, as they share a year, their places part them.
        by_place = np.where(np.abs(lots - (low + high) / 2) <= np.abs(1 - lots - (low + high) / 2), lots, 1 - lots)
        lots = np.minimum(np.where(high - low > 0.2, by_place, low), 1 - 1e-9)
    elif seed is not None:
        lots = (np.random.default_rng(seed).permutation(_BLOCKS)[(lots * _BLOCKS).astype(np.intp)] + 0.5) / _BLOCKS
    return pd.Series(lots, frame.index, name="lot")


def _as_numbers(times: Any) -> np.ndarray:
    cells = read_column(times, str(times.name))
    if not isinstance(cells, Numbers):
        raise ValueError(f"On a cluster, the time {times.name!r} must be stored as dates or numbers.")
    return np.nan_to_num(cells.values.astype(np.float64), nan=-np.inf)
