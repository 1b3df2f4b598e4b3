"""Numbers in place of many-level categories: each level's mean target and its frequency, free of leaks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from aranya import _core
from aranya.data.derived import LevelStatistic, combine_levels
from aranya.data.schema import Schema
from aranya.data.targets import distinct_integers
from aranya.training.rows import Rows

Sources = tuple[int, ...]

FOLDS = 10
SMOOTHING = 1.0  # in rows: how strongly a level's mean is drawn towards the overall one
_MAX_CLASSES = 6
_MAX_PAIRED_COLUMNS = 7


@dataclass(frozen=True)
class StatisticsPlan:
    """Which columns and pairs get statistics, and of what."""

    schema: Schema
    sources: tuple[Sources, ...]
    classes: tuple[int, ...]  # whose shares are taken; empty for the mean of y
    log_link: bool
    seed: int

    @classmethod
    def empty(cls, rows: Rows, schema: Schema, n_classes: int, log_link: bool, seed: int) -> "StatisticsPlan":
        classes = [1] if n_classes == 2 else []
        if n_classes > 2:
            counts = rows.team.sum(np.bincount(rows.y.astype(np.intp), minlength=n_classes))
            classes = sorted(np.argsort(-counts, kind="stable")[:_MAX_CLASSES].tolist())
        return cls(schema, (), tuple(classes), log_link, seed)

    @property
    def feature_sources(self) -> list[Sources]:
        return [sources for sources in self.sources for _ in range(1 + max(1, len(self.classes)))]

    def fit(self, rows: Rows) -> Iterator[tuple[LevelStatistic, np.ndarray]]:
        """Yield each statistic for new rows, and its values for `rows`, where no row sees its own target."""
        for sources in self.sources:
            tally = _Tally(self, sources, rows)
            counts = tally.sums(np.ones(len(rows))).sum(axis=0)
            yield tally.statistic("row count", counts, 0.0), counts[tally.levels] - 1
            for label, amount, exposure in self._targets(rows):
                prior, overall, out_of_fold = tally.means(amount, exposure)
                yield tally.statistic(label, overall, prior), out_of_fold

    def strength(self, sources: Sources, rows: Rows) -> float:
        """Return the share of the targets' variance that the out-of-fold means explain."""
        tally, shares = _Tally(self, sources, rows), []
        for _, amount, exposure in self._targets(rows):
            prior, _, means = tally.means(amount, exposure)
            errors, guesses = amount - prior * exposure, means - prior
            products = [errors * guesses, exposure * guesses * guesses, errors * errors / exposure]
            cross, spread, variance = rows.team.sum(np.array([product.sum() for product in products]))
            shares.append(cross / spread * cross / variance if min(cross, spread, variance) > 0 else 0.0)
        return max(shares)

    def _targets(self, rows: Rows) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield a label, and each row's share of the numerator and the denominator."""
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        if self.classes:
            for label in self.classes:
                yield f"share of class {label}", weight * (rows.y == label), weight
        elif rows.offset is None:
            yield "mean target", weight * rows.y, weight
        elif self.log_link:
            yield "mean target", weight * rows.y, weight * _core.exp(rows.offset[:, 0])
        else:
            yield "mean target", weight * (rows.y - rows.offset[:, 0]), weight


class _Tally:
    """Sums by level and fold, over every worker's rows."""

    def __init__(self, plan: StatisticsPlan, sources: Sources, rows: Rows) -> None:
        self._rows, self._sources = rows, sources
        self._level_counts = tuple(len(plan.schema.columns[source].levels) for source in sources)
        keys = combine_levels(rows.features, sources, self._level_counts)
        own_keys, own_levels = distinct_integers(keys)
        self._keys = own_keys if rows.team.size == 1 else np.unique(np.concatenate(rows.team.gather(own_keys)))
        self.levels = self._keys.searchsorted(own_keys)[own_levels]
        draws = _core.hash_rows(plan.seed % 2**32, rows.row_ids if rows.groups is None else rows.groups)
        self._cells = (draws % FOLDS).astype(np.intp) * len(self._keys) + self.levels

    def sums(self, amounts: np.ndarray) -> np.ndarray:
        """Return a row per fold."""
        sums = np.bincount(self._cells, amounts, len(self._keys) * FOLDS).astype(np.float64, copy=False)
        return self._rows.team.sum(sums).reshape(FOLDS, -1)

    def means(self, amount: np.ndarray, exposure: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the overall mean, each level's smoothed mean, and for each row that of the other folds."""
        amounts, exposures = self.sums(self._on_grid(amount)), self.sums(self._on_grid(exposure))
        prior, pull = amounts.sum() / exposures.sum(), SMOOTHING * exposures.sum() / self._rows.total_rows
        overall = (amounts.sum(axis=0) + pull * prior) / (exposures.sum(axis=0) + pull)
        # Sums on the grid are exact, so taking a fold from the total leaves no trace of it.
        others = (amounts.sum(axis=0) - amounts + pull * prior) / (exposures.sum(axis=0) - exposures + pull)
        return float(prior), overall, others.ravel()[self._cells]

    def _on_grid(self, amounts: np.ndarray) -> np.ndarray:
        """Round so that every sum is exact, and so the same however the rows are shared among workers."""
        step = np.ldexp(1.0, max(-1000, np.frexp(self._rows.team.sum(np.abs(amounts).sum()))[1] - 52))
        return np.rint(amounts * (1 / step)) * step

    def statistic(self, label: str, values: np.ndarray, default: float) -> LevelStatistic:
        return LevelStatistic(self._sources, self._level_counts, label, self._keys, values, default)


def choose_statistics(plan: StatisticsPlan, rows: Rows, min_levels: int, max_pairs: int) -> StatisticsPlan:
    """Pick the columns with many levels, and the pairs of the strongest ones that predict the target."""
    levels = {index: len(column.levels) for index, column in enumerate(plan.schema.columns) if column.levels}
    levels = {index: count for index, count in levels.items() if count <= 0.8 * rows.total_rows}  # not ids
    if not any(count >= min_levels for count in levels.values()):
        return plan

    noise = 10 / rows.total_rows  # the strength of a useless column stays well under this
    strengths = {index: plan.strength((index,), rows) for index in levels}
    singles = [(index,) for index, count in levels.items() if count >= min_levels]
    strongest = sorted(sorted(levels, key=lambda index: -strengths[index])[:_MAX_PAIRED_COLUMNS])
    pairs = {
        pair: plan.strength(pair, rows)
        for pair in combinations(strongest, 2)
        if max(levels[index] for index in pair) >= min_levels
    }
    useful = [pair for pair, strength in pairs.items() if strength > noise]
    useful = sorted(useful, key=lambda pair: -pairs[pair])[: max_pairs // max(1, len(plan.classes))]
    return replace(plan, sources=(*singles, *useful))
