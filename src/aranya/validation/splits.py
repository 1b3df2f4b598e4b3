"""Chooses between the latest rows, whole runs and random rows, and parts the rows so."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from aranya import _core
from aranya.data.leaves import Leaves
from aranya.data.ranks import rank
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.table import column_of
from aranya.validation.duplicates import find_duplicates
from aranya.validation.row_order import Stretches
from aranya.validation.series import find_subject_column, hashed

METHODS = ("auto", "random", "blocks", "latest")
_FIRST_ROWS = 4096  # show every class of most targets
_MAX_STRATIFIED_ROWS = 200_000


@dataclass(frozen=True)
class SplitStrategy:
    """How a table's rows are split, and why."""

    method: str  # "random", "blocks", "latest" or "groups"
    reason: str
    time: int | None = None  # the column that tells the time
    subject: int | None = None  # the id column that names the groups, if the user gave none
    has_duplicates: bool = False
    row_numbers: frozenset[int] = frozenset()  # columns that only count the rows off
    left_out: frozenset[int] = frozenset()  # columns that are no features, and weren't looked at

    def record(self, schema: Schema) -> dict[str, Any]:
        """As `choices_` has it."""
        return {
            "validation": self.method,
            "time_column": None if self.time is None else schema.columns[self.time].name,
            "validation_reason": self.reason + "; copies of a row stay together" * self.has_duplicates,
            "has_duplicates": self.has_duplicates,
        }


class Split(NamedTuple):
    """Masks of the rows to fit and those to validate on. Rows after the latter are in neither."""

    is_training: np.ndarray
    is_validation: np.ndarray


def choose_split_strategy(
    rows: Rows,
    schema: Schema,
    method: str = "auto",
    time: int | None = None,
    left_out: frozenset[int] = frozenset(),
    finds_time: bool = True,
    threads: int = 1,
) -> tuple[SplitStrategy, Rows]:
    """Choose how to split the rows, and mark them for it. `left_out` are columns that are no features."""
    if rows.groups is not None:
        strategy = SplitStrategy("groups", "groups were given", time, left_out=left_out)
        return strategy, replace(rows, units=rows.groups.astype(np.uint32))
    first_duplicates = find_duplicates(rows, left_out, threads)
    places = rows.row_ids if first_duplicates is None else first_duplicates
    stretches = Stretches.of(rows, schema, left_out, threads)
    reason = f"validation={method!r} was given"
    clock = None
    subject = None
    if time is not None:
        method = "latest"
        reason = f"{schema.columns[time].name!r} was given as the time"
    elif finds_time and method in ("auto", "latest") and (clock := stretches.find_clock()):
        method = "latest"
        time = clock.column
        reason = f"the rows are in order of {schema.columns[time].name!r}" + " within each series" * clock.in_series
    elif method == "auto" and (subject := find_subject_column(rows, schema, left_out, first_duplicates)) is not None:
        method = "groups"
        reason = f"rows with the same {schema.columns[subject].name!r} are nearly copies of each other"
    elif method == "auto" and (alike := stretches.alike_columns):
        method = "blocks"
        reason = f"neighbouring rows are alike, as in {schema.columns[max(alike, key=alike.__getitem__)].name!r}"
    elif method == "auto":
        method = "random"
        reason = "the rows are in no telling order"

    if subject is not None:
        ids = column_of(rows.features, subject)
        rows = replace(rows, units=np.where(np.isnan(ids), places, hashed(ids)))
    elif method == "blocks":
        rows = replace(rows, units=stretches.block_starts().searchsorted(places, "right").astype(np.uint32))
    elif method == "random":
        rows = replace(rows, units=first_duplicates)
    elif time is None or (clock and clock.is_coarse):
        rows = replace(rows, times=places * (-1.0 if clock and clock.falls else 1.0), units=first_duplicates)
    else:  # the rows of one time share their shocks, so out-of-fold features keep them together
        times = np.nan_to_num(column_of(rows.features, time), nan=np.finfo(float).min)
        rows = replace(rows, times=times, units=first_duplicates if stretches.is_coarse(time) else hashed(times))
    row_numbers = stretches.row_numbers() - {time}
    return SplitStrategy(method, reason, time, subject, first_duplicates is not None, row_numbers, left_out), rows


def hold_out(rows: Rows, fraction: float, folds: int, seed: int, classes: bool) -> list[Split]:
    """Return splits that each hold out about `fraction` of the rows, or none if the rows can't be parted.

    Rows with times give the last sets, each validating a fit on all before it. Otherwise each set mirrors the spread of
    `y`, and keeps units whole. A class is never held out entirely.
    """
    if rows.times is not None:
        periods = time_slices(rows, np.maximum(0, 1 - fraction * np.arange(folds, 0, -1)))
        splits = [Split(periods < fold, periods == fold) for fold in range(folds, 0, -1)]
    else:
        places = _places(rows, fraction, seed)
        masks = [(fold * fraction <= places) & (places < (fold + 1) * fraction) for fold in range(folds)]
        splits = [Split(~mask, mask) for mask in masks]
    if classes and rows.groups is None:
        n_classes = int(max(rows.communicator.gather(rows.y.max(initial=0)))) + 1
        for fitted, held_out in splits:
            if not _absent_classes(rows, fitted[:_FIRST_ROWS], n_classes).any():
                continue
            lost = held_out & _absent_classes(rows, fitted, n_classes)[rows.y.astype(np.intp)]
            # Fitting the later rows of one class alone would teach that later means that class.
            fitted[lost] = rows.times is None
            held_out[lost] = False
    return [split for split in splits if rows.communicator.sum(np.array([mask.any() for mask in split], int)).all()]


def _absent_classes(rows: Rows, mask: np.ndarray, n_classes: int) -> np.ndarray:
    """Mark the classes that no worker has in its mask, which may cover only the first rows."""
    labels = rows.y[: len(mask)][mask].astype(np.intp)
    return rows.communicator.sum(np.bincount(labels, minlength=n_classes)) == 0


def time_slices(rows: Rows, shares: np.ndarray) -> np.ndarray:
    """Number the periods that end at these rising shares of the rows. Rows of one time stay together."""
    assert rows.times is not None
    whole = Leaves.single(len(rows), None, rows.communicator)
    ends = np.array([whole.quantile(rows.times, share)[0] for share in shares])
    last = max(rows.communicator.gather(rows.times.max(initial=-np.inf)))
    before_last = max(rows.communicator.gather(rows.times.max(initial=-np.inf, where=rows.times < last)))
    return np.minimum(ends, before_last).searchsorted(rows.times)


def _places(rows: Rows, fraction: float, seed: int) -> np.ndarray:
    """Return a place from 0 to 1 for each row, such that any range of places is a fair sample."""
    draws = _core.hash_rows(seed % 2**32, rows.row_ids if rows.units is None else rows.units)
    if rows.units is not None:
        ranks, is_huge = _rank_units(rows, draws, fraction)
    elif rows.total_rows > _MAX_STRATIFIED_ROWS:
        return draws / 2.0**32
    else:
        ranks = _rank_by_target(rows, draws)
        is_huge = np.zeros(len(rows), bool)
    # Every (1 / fraction)th of the ranks falls in the same set. Each run of them is turned at random.
    turns = _core.hash_rows((seed + 1) % 2**32, (ranks * fraction + 1e-9).astype(np.uint32)) / 2.0**32
    places = ranks * fraction + turns
    return np.where(is_huge, 1, places - np.floor(places))


def _rank_by_target(rows: Rows, draws: np.ndarray) -> np.ndarray:
    """Return each row's place among every worker's, in order of `y` and then of its draw. No two draws are equal."""
    parts = rows.communicator.gather((rows.y, draws))
    y, draws = map(np.concatenate, zip(*parts, strict=True))
    keys = np.empty(len(y), np.uint64)
    rank(y, keys)
    ranks = np.empty(len(y), np.intp)
    ranks[(keys << np.uint64(32) | draws).argsort()] = np.arange(len(y))
    start = sum(len(part[0]) for part in parts[: rows.communicator.rank])
    return ranks[start : start + len(rows)]


def _rank_units(rows: Rows, draws: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank of each row's unit, and whether that is so large that it would be all of a held-out set."""
    local_draws, units = np.unique(draws, return_inverse=True)
    if rows.groups is not None:
        return np.unique(np.concatenate(rows.communicator.gather(local_draws))).searchsorted(draws), np.zeros(
            len(rows), bool
        )
    every = np.unique(np.concatenate(rows.communicator.gather(local_draws)))
    units = every.searchsorted(local_draws)[units]
    sizes, totals = (
        rows.communicator.sum(np.bincount(units, y, len(every)).astype(np.float64)) for y in (None, rows.y)
    )
    # Rounded, so that the order doesn't hang on how the workers' sums were added up.
    ranks = np.frexp(totals / sizes)
    ranks = np.ldexp(ranks[0].round(6), ranks[1]).argsort(kind="stable").argsort()
    return ranks[units], (sizes > max(fraction, 0.1) * rows.total_rows)[units]
