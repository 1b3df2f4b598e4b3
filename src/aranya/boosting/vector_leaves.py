"""One tree for all outputs: its splits are searched on a sketch of their gradients, and each leaf holds a vector."""

import math

import numpy as np

from aranya import _core
from aranya.data.rows import Rows
from aranya.losses import Loss, SoftmaxLoss
from aranya.losses.several import SeveralTargets


class Sketcher:
    """Turns a round's derivatives into one column, and then sums them by leaf."""

    def __init__(self, rows: Rows, loss: Loss) -> None:
        self.units = np.sqrt(loss.scales) if isinstance(loss, SeveralTargets) else np.ones(loss.n_outputs)
        self._rows = rows
        self._columns = np.empty((2, len(rows)))
        self.n_chosen = 2 + math.isqrt(loss.n_outputs)
        self.add_up_to_zero = loss.link == "softmax"
        self.are_probabilities = type(loss) is SoftmaxLoss or loss.link == "sigmoid"
        heaviest = 1.0 if rows.weight is None else max(rows.communicator.gather(rows.weight.max(initial=0)))
        self.most_weight = heaviest * max(1024, rows.total_rows)

    def sketch(
        self, gradient: np.ndarray, hessian: np.ndarray | None, seed: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the derivatives along one direction: a few outputs, drawn at random, with random signs."""
        draws = _core.hash_rows(seed % 2**32, np.arange(len(gradient), dtype=np.uint32))
        chosen = (draws >> 1).argsort(kind="stable")[: self.n_chosen]
        direction = np.zeros(len(draws))
        direction[chosen] = self.units[chosen] * np.where(draws[chosen] & 1, 1, -1)
        if self.add_up_to_zero:  # so equal signs could cancel entirely
            direction[chosen[1]] = -direction[chosen[0]]
        direction /= np.sqrt((direction * direction).cumsum()[-1])  # added in order, as the core does
        _core.combine_outputs(gradient, direction, self._columns[0], threads)
        if hessian is not None:
            _core.combine_outputs(hessian, direction * direction, self._columns[1], threads)
        return self._columns[:1], None if hessian is None else self._columns[1:]

    def leaf_sums(
        self, gradient: np.ndarray, hessian: np.ndarray | None, leaves: np.ndarray, cover: np.ndarray, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both sums with a row per output. Rows labelled past the last node are left out.

        They are added as integers, so that they don't depend on how the rows are shared among workers.
        """
        parts = [gradient] if hessian is None else [gradient, hessian]
        largest = np.ones((len(parts), len(gradient)))
        if not self.are_probabilities:
            largest = np.array([np.abs(part).max(axis=1, initial=0) for part in parts])
            self._rows.communicator.max_in_place(largest)
        bits = np.frexp(largest * self.most_weight)[1]
        scales = np.ldexp(1.0, np.minimum(1000, 60 - bits))
        sums = np.empty((*bits.shape, len(cover) + 1), np.int64)
        for values, part_scales, part_sums in zip(parts, scales, sums, strict=True):
            _core.sum_by_leaf(values, self._rows.weight, part_scales, leaves, part_sums, threads)
        totals = self._rows.communicator.sum(sums[..., :-1]) / scales[..., None]
        return totals[0], cover if hessian is None else totals[1]
