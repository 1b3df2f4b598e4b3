"""A sum of trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from aranya import _core
from aranya.caching import cached_property
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.table import Matrix, by_blocks
from aranya.model.links import LINKS
from aranya.model.stack import TreeStack
from aranya.model.terms import Term, add_terms
from aranya.model.tree import Tree

_PER_TREE = ("weights", "outputs", "rounds")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Predicts `link((baseline + terms + Σ weight · leaf) / divisor)`.

    A tree adds its leaf's values to the outputs from `outputs[tree]` on. Forests divide once at the end, so
    that 37 votes of 100 give exactly 0.37.
    """

    trees: TreeStack
    weights: np.ndarray  # per tree, like the next two
    outputs: np.ndarray
    rounds: np.ndarray  # never falling
    baseline: np.ndarray  # per output
    n_features: int
    link: str = "identity"
    divisor: float = 1.0
    terms: tuple[Term, ...] = ()

    @classmethod
    def average(cls, trees: TreeStack, n_features: int) -> "Ensemble":
        """The mean of trees that each give every output."""
        count = len(trees)
        first_output = np.zeros(count, np.int32)
        rounds = np.arange(count, dtype=np.int32)
        return cls(trees, np.ones(count), first_output, rounds, np.zeros(trees.width), n_features, divisor=float(count))

    @classmethod
    def of_rounds(
        cls,
        trees: Sequence[Tree] | TreeStack,
        baseline: np.ndarray,
        n_features: int,
        link: str = "identity",
        first_round: int = 0,
        weight: float = 1.0,
    ) -> "Ensemble":
        """The sum of a booster's trees, of which a round has one for each output, or one for all."""
        stack = trees if isinstance(trees, TreeStack) else TreeStack.of(trees)
        rounds, outputs = np.divmod(np.arange(len(trees), dtype=np.int32), len(baseline) // stack.width)
        weights = np.full(len(trees), float(weight))
        return cls(stack, weights, outputs, rounds + first_round, baseline, n_features, link)

    @classmethod
    def blend(cls, parts: Sequence["Ensemble"], shares: Sequence[float]) -> "Ensemble":
        """The weighted mean of the parts' raw scores as one sum of trees, in the first part's rounds."""
        if len(parts) == 1:
            return parts[0]
        scaled = []
        for part, share in zip(parts, shares, strict=True):
            rounds = (part.rounds.astype(np.int64) * parts[0].n_rounds // part.n_rounds).astype(np.int32)
            scaled.append(replace(part, weights=part.weights * share, rounds=rounds, baseline=share * part.baseline))
        joined = replace(cls.concatenate(scaled), baseline=np.sum([part.baseline for part in scaled], axis=0))
        return joined.take(joined.rounds.argsort(kind="stable"))

    @classmethod
    def concatenate(cls, parts: Sequence["Ensemble"]) -> "Ensemble":
        """Join the parts' trees. All else comes from the first."""
        joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_TREE}
        return replace(parts[0], trees=TreeStack.concatenate([part.trees for part in parts]), **joined)

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def n_rounds(self) -> int:
        return int(self.rounds[-1]) + 1

    def take(self, trees: np.ndarray) -> "Ensemble":
        """Keep the trees with these indices."""
        per_tree: dict[str, Any] = {name: getattr(self, name)[trees] for name in _PER_TREE}
        return replace(self, trees=self.trees.take(trees), **per_tree)

    def first_rounds(self, count: int) -> "Ensemble":
        return self.take(np.flatnonzero(self.rounds < count))

    @cached_property
    def on_used_features(self) -> tuple[np.ndarray, "Ensemble"]:
        """The features that are split on, and a twin that reads only those. It must have no terms."""
        used = np.union1d(self.trees.feature.astype(np.intp), [0])  # a table needs a column
        trees = replace(self.trees, feature=used.searchsorted(self.trees.feature).astype(np.int32))
        return used, replace(self, trees=trees, n_features=len(used))

    def leaves(self, features: Matrix, threads: int = 1) -> np.ndarray:
        """Return a row for each tree, with each row's leaf as its number among that tree's leaves."""
        leaves = np.empty((len(self.trees), features.shape[0]), np.int32)
        self._router.find_leaves(features, leaves, threads)
        return leaves

    def raw(self, features: Matrix, threads: int = 1, offset: np.ndarray | None = None) -> np.ndarray:
        """Return the scores before the link, with a column per output."""
        if isinstance(features, DiskMatrix):
            return by_blocks(
                lambda block, rows: self.raw(block, threads, None if offset is None else offset[rows]),
                features,
                "Predicting",
            )
        raw = self._start(features, offset)
        self._predictor.add(features, raw, 0, len(self.weights), threads)
        if self.divisor != 1:
            raw /= self.divisor
        return raw

    def staged_raw(self, features: Matrix, threads: int = 1, offset: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the raw scores after each round."""
        raw = self._start(features, offset)
        first = 0
        for last in self.rounds.searchsorted(np.arange(self.n_rounds), "right").tolist():
            self._predictor.add(features, raw, first, last, threads)
            first = last
            yield raw / self.divisor

    def predict(self, features: Matrix, threads: int = 1, offset: np.ndarray | None = None) -> np.ndarray:
        return LINKS[self.link](self.raw(features, threads, offset))

    def _start(self, features: Matrix, offset: np.ndarray | None) -> np.ndarray:
        raw = np.empty((features.shape[0], len(self.baseline)))
        raw[:] = self.baseline if offset is None else self.baseline + offset.reshape(len(raw), -1)
        return add_terms(self.terms, features, raw)

    @cached_property
    def _predictor(self) -> _core.Predictor:
        return _core.Predictor(self.trees, self.weights, self.outputs, self.n_features)

    @cached_property
    def _router(self) -> _core.Router:
        return _core.Router(self.trees, self.weights, self.outputs, self.n_features)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
