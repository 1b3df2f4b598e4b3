"""One worker's share of the rows, read so that together they are the rows of a fit on one machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier

from aranya import _core
from aranya.dask import agreement
from aranya.dask.partitions import TRAINING, Span, naming
from aranya.dask.team import ClusterTeam
from aranya.data.table import Matrix, Table
from aranya.data.targets import encode_classes, read_labels, read_values, repeat_counts
from aranya.data.team import Item
from aranya.estimators.boosted import BoostedTreesRanker
from aranya.estimators.used_levels import restore_levels
from aranya.training.rows import Rows


@dataclass(frozen=True, eq=False)
class Share:
    """The partitions of the training or the validation rows that one worker has."""

    model: Any
    team: ClusterTeam
    names: Sequence[str]  # of the five arguments
    spans: Sequence[Span]
    partitions: Mapping[str, Mapping[int, Any]]  # by argument, for those that were given

    def read(self) -> Rows:
        """Return the rows. The first reading also gives the model its schema and classes."""
        _, y, weight, offset, groups = (name if name in self.partitions else None for name in self.names)
        features, targets = self._features(), self._targets(str(y))
        weights = None if weight is None else self._weights(weight)
        repeats = weights if weights is not None and self.team.all(repeat_counts(weights) is not None) else None
        rows = Rows(
            features,
            targets,
            weights,
            repeats,
            None if offset is None else self._offsets(offset),
            None if groups is None else self._groups(groups),
            _joined(self._each(lambda span: np.arange(span.start, span.start + span.rows, dtype=np.uint32)), np.uint32),
            self.team,
        )
        del features
        by_query = isinstance(self.model, BoostedTreesRanker) and groups is not None
        size = rows.total_rows
        rows = self.model._counted_rows(_with_whole_queries(rows, self.team) if by_query else rows, y == TRAINING[1])
        if by_query and rows.groups is not None:
            return _renumbered(rows, rows.groups)
        if rows.total_rows < size:
            starts = np.sort(np.concatenate(self.team.gather([span.start for span in self.spans])))
            return _renumbered(rows, starts.searchsorted(rows.row_ids, "right"))
        return rows

    def _each(self, read: Callable[[Span], Item]) -> dict[int, Item]:
        results = {}
        for span in self.spans:
            with naming(span, self.names[0]):
                results[span.number] = read(span)
        return results

    def _features(self) -> Matrix:
        model, tables = self.model, self._each(lambda span: Table(self.partitions[self.names[0]][span.number]))
        if not model.__sklearn_is_fitted__():
            outlines = self._each(lambda span: agreement.Outline.of(tables[span.number], model.categorical_features))
            model.schema_ = agreement.agree_on_schema(self.team, outlines)
        restore_levels(model, tables.values(), self.team)
        blocks = self._each(lambda span: model.schema_.encode_inputs(tables.pop(span.number), type(model).__name__))
        parts = list(blocks.values()) or [np.empty((0, model.n_features_in_), np.float32)]
        if not self.team.all(not any(map(scipy.sparse.issparse, parts))):
            parts = [scipy.sparse.csr_array(part) for part in parts]
        return _stacked(parts)

    def _targets(self, name: str) -> np.ndarray:
        model, values = self.model, self._each(lambda span: span.cut(name, self.partitions))
        if is_classifier(model) and not hasattr(model, "classes_"):
            classes = self._each(lambda span: encode_classes(read_labels(values[span.number], span.rows))[0])
            model.classes_ = agreement.agree_on_classes(self.team, classes)
        loss = model._make_loss()

        def read(span: Span) -> np.ndarray:
            targets = model._read_targets(values[span.number], span.rows, name)
            if self.names[2] not in self.partitions:  # with weights, a row may not count
                loss.check(targets)
            return targets

        return _joined(self._each(read), np.float64)

    def _weights(self, name: str) -> np.ndarray | None:
        def read(span: Span) -> np.ndarray:
            weights = read_values(span.cut(name, self.partitions), span.rows, name)
            if weights.min() < 0:
                raise ValueError(f"Negative values in {name} (row {weights.argmin()}) are not allowed.")
            return weights

        return agreement.agree_on_weights(self.team, _joined(self._each(read), np.float64), name)

    def _offsets(self, name: str) -> np.ndarray:
        parts = self._each(lambda span: self.model._read_offset(span.cut(name, self.partitions), span.rows, name))
        width = max(self.team.gather(max((part.shape[1] for part in parts.values()), default=1)))
        return np.concatenate([np.empty((0, width)), *parts.values()])

    def _groups(self, name: str) -> np.ndarray:
        parts = self._each(lambda span: agreement.distinct_groups(span.cut(name, self.partitions), name))
        numbers = agreement.agree_on_groups(self.team, {key: labels for key, (labels, _) in parts.items()}, name)
        return _joined({key: numbers[key][codes] for key, (_, codes) in parts.items()}, np.intp)


def _joined(parts: Mapping[int, np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts.values()])


def _stacked(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return scipy.sparse.vstack(parts, "csr") if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)


def _with_whole_queries(rows: Rows, team: ClusterTeam) -> Rows:
    """Move each query's rows to one of the workers that have some. It is drawn by lot, which spreads the load."""
    assert rows.groups is not None
    queries = np.unique(rows.groups)
    bids = np.zeros(max(team.gather(queries.max(initial=0))) + 1, np.int64)
    bids[queries] = _core.hash_rows(team.rank, queries.astype(np.uint32)).astype(np.int64) * team.size + team.rank
    team.max_in_place(bids)
    owners = bids[rows.groups] % team.size
    others = set(np.unique(owners).tolist()) - {team.rank}
    received = team.deal({rank: rows.take(np.flatnonzero(owners == rank)).arrays() for rank in others})
    if not (others or received):
        return rows
    parts = [rows.take(np.flatnonzero(owners == team.rank)).arrays(), *received]
    rows = replace(rows, **{name: _stacked([part[name] for part in parts]) for name in parts[0]})
    return rows.take(rows.row_ids.argsort())


def _renumbered(rows: Rows, runs: np.ndarray) -> Rows:
    """Number all workers' rows from 0, run by run. `runs` never falls, and each run is on one worker."""
    own = np.bincount(runs, minlength=max(rows.team.gather(runs.max(initial=0))) + 1)
    elsewhere = (rows.team.sum(own) - own).cumsum()
    return replace(rows, ids=(np.arange(len(rows)) + elsewhere[runs]).astype(np.uint32))
