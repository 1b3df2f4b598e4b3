"""Numbers in place of many-level categories: each level's mean target and its frequency, free of leaks."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from aranya import _core
from aranya.caching import cached_property
from aranya.data.binned import MAX_BINS
from aranya.data.communicator import Communicator
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.data.targets import distinct_integers
from aranya.transforms.target_encoding import TargetEncoding, combine_levels

Sources = tuple[int, ...]

FOLDS = 10
MANY_LEVELS = 32  # from here, a category is encoded
SMOOTHING = 1.0  # in rows: how strongly a level's mean is drawn towards the overall one
# Of the variance. Other columns tend to carry a small share too, so on its own it isn't worth the encodings' cost.
_SHARE_TO_START = 0.05
_SHARE_TO_JOIN = 0.01
_MAX_CLASSES = 6
_MAX_PAIRED_COLUMNS = 7
_MAX_CHAINED_COLUMNS = 5
_PAIR_CELLS = 1_200_000  # rows times pairs: a large table affords fewer
_FEWEST_PAIRS = 4
_ROWS_TO_CHOOSE_PAIRS = 1_000_000
_SHARE_TO_CHAIN = 0.003


@dataclass(frozen=True)
class TargetEncoder:
    """Which columns and pairs get target encodings, and of which targets."""

    schema: Schema
    sources: tuple[Sources, ...]
    classes: tuple[int, ...]  # the most frequent first; empty for the mean of y
    log_link: bool
    seed: int
    n_targets: int = 1
    threads: int = 1
    hidden: frozenset[int] = frozenset()  # columns of free text, whose cells a model must not keep

    @classmethod
    def empty(cls, rows: Rows, schema: Schema, n_classes: int, log_link: bool, seed: int) -> "TargetEncoder":
        classes = [1] if n_classes == 2 else []
        if n_classes > 2:
            counts = rows.communicator.sum(np.bincount(rows.y.astype(np.intp), minlength=n_classes))
            classes = np.argsort(-counts, kind="stable").tolist()
        return cls(schema, (), tuple(classes), log_link, seed)

    @property
    def feature_sources(self) -> list[Sources]:
        means = max(len(self.shared_classes), min(self.n_targets, _MAX_CLASSES))
        return [sources for sources in self.sources for _ in range(1 + means + 2 * self.names_a_class(sources))]

    @property
    def shared_classes(self) -> list[int]:
        """The classes whose shares are features."""
        return sorted(self.classes[:_MAX_CLASSES])

    def fit(self, rows: Rows) -> Iterator[tuple[TargetEncoding, np.ndarray]]:
        """Yield each encoding for new rows, and its values for `rows`, none of which sees its own fold."""
        statistics = self.statistics_of(rows)
        for sources in self.sources:
            yield from statistics.encodings(sources)

    def statistics_of(self, rows: Rows) -> "TargetStatistics":
        return TargetStatistics(
            self, rows, self.folds(rows), list(_on_grid(self.targets(rows, self.shared_classes), rows))
        )

    def folds(self, rows: Rows) -> np.ndarray:
        """Return each row's fold, as a byte."""
        draws = _core.hash_rows(self.seed % 2**32, rows.row_ids if rows.units is None else rows.units)
        draws -= draws // FOLDS * FOLDS  # NumPy vectorises division, but not `%`
        return draws.astype(np.uint8)

    def coarse_folds(self, rows: Rows, count: int) -> np.ndarray:
        """Fewer folds, for what costs more to fit."""
        return self.folds(rows) * np.uint8(count) // np.uint8(FOLDS)

    def targets(
        self, rows: Rows, classes: Sequence[int], most: int = _MAX_CLASSES
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield a label, and each row's share of the numerator and the denominator. All have one denominator."""
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        if classes:
            for label in classes:
                yield f"share of class {label}", weight * (rows.y == label), weight
        elif self.n_targets > 1:
            for target, values in enumerate(rows.truth.T[:most]):
                yield f"mean of target {target}", weight * values, weight
        elif rows.offset is None or rows.outcomes is not None:
            yield "mean target", weight * rows.y, weight
        elif self.log_link:
            yield "mean target", weight * rows.y, weight * _core.exp(rows.offset[:, 0])
        else:
            yield "mean target", weight * (rows.y - rows.offset[:, 0]), weight

    def names_a_class(self, sources: Sources) -> bool:
        """Whether the classes are too many for a share each, and the levels too many for the trees' own splits."""
        has_many_levels = len(sources) == 1 and len(self.schema.columns[sources[0]].levels) > MAX_BINS
        return has_many_levels and len(self.classes) > _MAX_CLASSES


class _Target(NamedTuple):
    """Each row's share of a mean's numerator and denominator, rounded by `on_grid`."""

    label: str
    amount: np.ndarray
    exposure: np.ndarray | None  # None if every row counts once


def _on_grid(targets: Iterable[tuple[str, np.ndarray, np.ndarray]], rows: Rows) -> Iterator[_Target]:
    communicator = rows.communicator
    for label, amount, exposure in targets:
        counts_once = rows.weight is None and rows.offset is None
        yield _Target(label, on_grid(amount, communicator), None if counts_once else on_grid(exposure, communicator))


@dataclass(frozen=True, eq=False)
class TargetStatistics:
    """What the encodings of all columns share on one set of rows."""

    encoder: TargetEncoder
    rows: Rows
    folds: np.ndarray
    targets: list[_Target]

    def encodings(self, sources: Sources) -> Iterator[tuple[TargetEncoding, np.ndarray]]:
        """As `TargetEncoder.fit`, for one column or combination."""
        tally = _Tally(self.encoder.schema, sources, self.rows, self.folds)
        counts = tally.counts.sum(axis=0).astype(np.float64)
        yield tally.encoding("row count", counts, 0.0), (counts - 1)[tally.levels]
        for target in self.targets:
            prior, overall, out_of_fold = tally.means(target)
            yield tally.encoding(target.label, overall, prior), out_of_fold
        if self.encoder.names_a_class(sources):
            yield from self._likeliest_class(tally)

    def guesses(self, sources: Sources) -> list[np.ndarray]:
        """Return for each target the out-of-fold means, less the overall one."""
        tally = _Tally(self.encoder.schema, sources, self.rows, self.folds)
        return [means - prior for prior, _, means in map(tally.means, self.targets)]

    def _likeliest_class(self, tally: "_Tally") -> Iterator[tuple[TargetEncoding, np.ndarray]]:
        rows = self.rows
        best = np.full(1, -1.0)
        places = np.zeros(1)
        for place, target in enumerate(_on_grid(self.encoder.targets(rows, self.encoder.classes), rows)):
            shares = np.hstack(tally.means(target))
            places = np.where(shares > best, place, places)
            best = np.maximum(best, shares)
        for label, values in (("rank of the likeliest class", places), ("share of the likeliest class", best)):
            prior, overall, out_of_fold = np.split(values, [1, len(values) - len(rows)])
            yield tally.encoding(label, overall, float(prior[0])), out_of_fold


class _Tally:
    """Sums by level and fold, over every worker's rows."""

    def __init__(self, schema: Schema, sources: Sources, rows: Rows, folds: np.ndarray) -> None:
        self._rows = rows
        self._sources = sources
        self._level_counts = tuple(len(schema.columns[source].levels) for source in sources)
        keys = combine_levels(rows.features, sources, self._level_counts)
        self._keys, self.levels = distinct_integers(keys)
        if rows.communicator.size > 1:
            local_keys = self._keys
            self._keys = np.unique(np.concatenate(rows.communicator.gather(local_keys)))
            self.levels = self._keys.searchsorted(local_keys)[self.levels]
        self._cells = np.multiply(folds, len(self._keys), dtype=np.intp)
        self._cells += self.levels

    @cached_property
    def counts(self) -> np.ndarray:
        return self.sums(None)

    def sums(self, amounts: np.ndarray | None) -> np.ndarray:
        """Return a row per fold. With no amounts, it counts the rows."""
        sums = np.bincount(self._cells, amounts, len(self._keys) * FOLDS)
        if self._rows.communicator.size > 1:
            sums = self._rows.communicator.sum(sums.astype(np.float64))
        return sums.reshape(FOLDS, -1)

    def means(self, target: _Target) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the overall mean, each level's smoothed mean, and for each row that of the other folds."""
        amounts = self.sums(target.amount)
        exposures = self.counts if target.exposure is None else self.sums(target.exposure)
        level_amounts = amounts.sum(axis=0)
        level_exposures = exposures.sum(axis=0)
        prior = level_amounts.sum() / level_exposures.sum()
        pull = SMOOTHING * level_exposures.sum() / self._rows.total_rows
        overall = (level_amounts + pull * prior) / (level_exposures + pull)
        # Sums on the grid are exact, so taking a fold from the total leaves no trace of it.
        if amounts.size <= len(self._cells):
            others = (level_amounts - amounts + pull * prior) / (level_exposures - exposures + pull)
            return float(prior), overall, others.take(self._cells)
        other_amounts = level_amounts[self.levels] - amounts.take(self._cells)  # by row, as most cells are empty
        other_exposures = level_exposures[self.levels] - exposures.take(self._cells)
        return float(prior), overall, (other_amounts + pull * prior) / (other_exposures + pull)

    def encoding(self, label: str, values: np.ndarray, default: float) -> TargetEncoding:
        return TargetEncoding(self._sources, self._level_counts, label, self._keys, values, default)


def on_grid(amounts: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Round so that every sum is exact, and so the same however the rows are shared among workers."""
    step = np.ldexp(1.0, max(-1000, np.frexp(communicator.sum(np.abs(amounts).sum()))[1] - 52))
    return np.rint(amounts * (1 / step)) * step


def choose_statistics(encoder: TargetEncoder, rows: Rows) -> list[Sources]:
    """Pick the columns with many levels, and the pairs of the strongest ones that tell more than their two columns."""
    levels = _level_counts(encoder, rows)
    singles = [(index,) for index, count in levels.items() if count >= MANY_LEVELS]
    if not singles or len(levels) == 1:
        return [*singles]
    affordable_pairs = _PAIR_CELLS / rows.total_rows
    if rows.total_rows > _ROWS_TO_CHOOSE_PAIRS:
        rows = rows.take(rows.drawn(_ROWS_TO_CHOOSE_PAIRS))
    guesses = encoder.statistics_of(rows).guesses
    targets = [_Variance.of(rows, *arrays) for _, *arrays in encoder.targets(rows, encoder.shared_classes)]

    def strength(*all_guesses: list[np.ndarray]) -> float:
        """Return the share of a target's variance that the last guesses explain, beyond the others."""
        return max(
            target.added_share([by_target[at] for by_target in all_guesses]) for at, target in enumerate(targets)
        )

    def for_each(job: Callable[..., Any], items: Collection[Any]) -> dict[Any, Any]:
        return dict(zip(items, rows.in_threads(job, items, encoder.threads), strict=True))

    def strength_of_pair(pair: Sources) -> float | None:
        together = guesses(pair)
        return strength(together) if strength(alone[pair[0]], alone[pair[1]], together) > noise else None

    strongest = list(levels)
    if len(levels) > _MAX_PAIRED_COLUMNS:
        strengths = for_each(lambda index: strength(guesses((index,))), levels)
        strongest = sorted(levels, key=lambda index: -strengths[index])[:_MAX_PAIRED_COLUMNS]
    alone = for_each(lambda index: guesses((index,)), strongest)
    noise = 10 / rows.total_rows  # the strength of a useless column stays well under this
    tried = [pair for pair in combinations(sorted(alone), 2) if max(levels[index] for index in pair) >= MANY_LEVELS]
    pairs = {pair: share for pair, share in for_each(strength_of_pair, tried).items() if share is not None}
    max_pairs = int(np.clip(affordable_pairs, _FEWEST_PAIRS, len(pairs)))
    useful = sorted(pairs, key=lambda pair: -pairs[pair])[: max_pairs // len(targets)]
    # Where rows recur in all but the target, only more columns together tell their kinds apart.
    chains: list[Sources] = [*useful[:1]]
    while chains and len(chains[-1]) < min(_MAX_CHAINED_COLUMNS, len(alone)):
        known = [guesses(sources) for sources in dict.fromkeys([*useful[:3], chains[-1]])]
        longer = [tuple(sorted((*chains[-1], index))) for index in alone if index not in chains[-1]]
        longer = [chain for chain in longer if math.prod(levels[index] + 1 for index in chain) < 2**62]
        gains = for_each(lambda chain, known=known: strength(*known, guesses(chain)), longer)
        if max(gains.values(), default=0) < max(noise, _SHARE_TO_CHAIN):
            break
        chains.append(max(gains, key=gains.__getitem__))
    return [*singles, *useful, *chains[1:]]


def columns_past_the_bins(encoder: TargetEncoder, rows: Rows) -> list[Sources]:
    """Return the columns whose rarer levels, which get no bin of their own, explain much of a target's variance."""
    lost: dict[int, float] = {}
    for index, count in _level_counts(encoder, rows).items():
        if count > MAX_BINS:
            levels = combine_levels(rows.features, (index,), (count,))
            sizes = rows.communicator.sum(np.bincount(levels, minlength=count + 1))
            rare = np.argsort(-sizes, kind="stable")[MAX_BINS : np.count_nonzero(sizes)]
            for _, amount, exposure in encoder.targets(rows, encoder.shared_classes):
                amounts = rows.communicator.sum(np.bincount(levels, amount, count + 1) * 1.0)
                exposures = rows.communicator.sum(np.bincount(levels, exposure, count + 1) * 1.0)
                prior = amounts.sum() / exposures.sum()
                variance = rows.communicator.sum(((amount - prior * exposure) ** 2 / exposure).sum())
                between = ((amounts[rare] - prior * exposures[rare]) ** 2 / exposures[rare]).sum()
                by_chance = len(rare) + 3 * np.sqrt(2 * len(rare))
                lost[index] = max(lost.get(index, 0.0), between / (variance or 1.0) - by_chance / rows.total_rows)
    is_needed = max(lost.values(), default=0.0) > _SHARE_TO_START
    return [(index,) for index, share in lost.items() if is_needed and share > _SHARE_TO_JOIN]


def _level_counts(encoder: TargetEncoder, rows: Rows) -> dict[int, int]:
    """Of the categories that are neither constants nor ids."""
    counts = {index: len(encoder.schema.columns[index].levels) for index in encoder.schema.of_kind("category")}
    return {
        index: count
        for index, count in counts.items()
        if 1 < count <= 0.8 * rows.total_rows and index not in encoder.hidden
    }


def added_share(rows: Rows, amount: np.ndarray, exposure: np.ndarray, guesses: Sequence[np.ndarray]) -> float:
    """Return the share of the target's variance that the last guess explains, beyond what the others do."""
    return _Variance.of(rows, amount, exposure).added_share(guesses)


@dataclass(frozen=True, eq=False)
class _Variance:
    """A target's deviations from its mean, for guesses to explain."""

    deviations: np.ndarray
    exposure: np.ndarray
    communicator: Communicator

    @classmethod
    def of(cls, rows: Rows, amount: np.ndarray, exposure: np.ndarray) -> "_Variance":
        totals = rows.communicator.sum(np.array([amount.sum(), exposure.sum()]))
        return cls(amount / exposure - totals[0] / totals[1], exposure, rows.communicator)

    def added_share(self, guesses: Sequence[np.ndarray]) -> float:
        columns = [*guesses, self.deviations]
        products = np.empty((len(columns), len(columns)))
        for first, column in enumerate(columns):
            weighted = self.exposure * column
            for second in range(first + 1):
                products[first, second] = products[second, first] = (weighted * columns[second]).sum()
        products = self.communicator.sum(products)
        variance = products[-1, -1]
        for known in range(len(guesses) - 1):  # take out what each of the others explains
            if products[known, known] > 1e-9 * variance:
                products = products - np.outer(products[known], products[known]) / products[known, known]
        cross = products[-2, -1]
        spread = products[-2, -2]
        return float(cross / spread * cross / variance) if min(cross, spread - 1e-9 * variance, variance) > 0 else 0.0
