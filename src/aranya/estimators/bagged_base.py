"""The fit that forests and bagging share: samples, warm starts and out-of-bag scores."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from aranya.data.table import Matrix
from aranya.estimators.base import flat
from aranya.estimators.members import MemberEnsemble
from aranya.estimators.parameters import BOOLEAN, N_JOBS, VERBOSE, param, parameters, share, whole
from aranya.estimators.progress import ProgressBar
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.training.bag import Bag, Sampling, grow_trees
from aranya.training.out_of_bag import score_out_of_bag


@dataclass(frozen=True, eq=False)
class Planting:
    """A fit that lacks only its new trees, which a cluster can grow elsewhere."""

    bag: Bag | None  # None if a warm start has no trees to add
    members: range
    features: Matrix
    y: np.ndarray


class Samples(Sequence[np.ndarray]):
    """Each member's rows, drawn again when they are asked for."""

    def __init__(self, samplings: list[Sampling]) -> None:
        self._samplings = samplings

    def __len__(self) -> int:
        return len(self._samplings)

    def __getitem__(self, index: Any) -> Any:
        members = range(len(self))[index]
        if isinstance(members, range):
            return [self[member] for member in members]
        return self._samplings[members].rows(members)


@parameters
class Bagged(MemberEnsemble):
    max_samples: float | None = param(None, whole(1), share("()", np.inf), None)
    oob_score: Any = param(False, BOOLEAN)
    bootstrap: bool = param(True, BOOLEAN)
    warm_start: bool = param(False, BOOLEAN)
    n_jobs: int | None = param(None, N_JOBS, None)
    verbose: int = param(0, *VERBOSE)

    @property
    def estimators_samples_(self) -> Sequence[np.ndarray]:
        """The rows that each member was fitted on, with repeats."""
        self._check_fitted()
        return Samples(self._samplings())

    def _samplings(self) -> list[Sampling]:
        """Return an entry per member. `samplings_` has one per fit, since a warm start may change the rows."""
        return [sampling for size, own in self.samplings_ for sampling in [Sampling(**own)] * size]

    def _plan_members(
        self,
        n_members: int,
        n_rows: int,
        weights: np.ndarray | None,
        features_drawn: int,
        bootstrap_features: bool = False,
    ) -> tuple[Sampling, range]:
        """Record how the new members are sampled, and return that with their indices."""
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
        earlier = getattr(self, "samplings_", [])
        members = range(sum(size for size, _ in earlier), n_members)
        if members.start > members.stop:
            raise ValueError(f"With warm_start, n_estimators must be at least the {members.start} already fitted.")
        if self.oob_score and any(own["n_rows"] != n_rows for _, own in earlier):
            raise ValueError("oob_score needs the same rows in every fit, but this warm start has others.")
        if not members:
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=5)
        sampling = Sampling(
            earlier[0][1]["seed"] if earlier else self._draw_seed(),
            n_rows,
            self._rows_drawn(n_rows, weights),
            bool(self.bootstrap),
            None if weights is None else weights.copy(),
            self.n_features_in_,
            features_drawn,
            bootstrap_features,
        )
        record = {field.name: getattr(sampling, field.name) for field in fields(sampling)}
        self.samplings_: list[tuple[int, dict[str, Any]]] = [*earlier, (len(members), record)] if members else earlier
        return sampling, members

    def _rows_drawn(self, n_rows: int, weights: np.ndarray | None) -> int:
        """Resolve `max_samples`. For a bootstrap, a fraction is one of the total weight."""
        size = n_rows if weights is None else int(np.count_nonzero(weights))
        if self.max_samples is None:
            return size
        if not isinstance(self.max_samples, Integral):
            total = weights.sum() if self.bootstrap and weights is not None else size
            return max(1, int(min(self.max_samples * total, 2**53)))
        if self.max_samples > size and not self.bootstrap:
            raise ValueError(f"max_samples is {self.max_samples}, but without a bootstrap must be at most {size}.")
        return int(self.max_samples)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Planting:
        """Read the arguments of a fit of our own trees, and do all that comes before growing them."""
        raise NotImplementedError

    def _fit_trees(self, planting: Planting) -> None:
        members, done, stacks = planting.members, count(1), []
        if planting.bag:
            with ProgressBar(self.verbose) as progress:

                def on_tree() -> None:
                    progress("Growing trees", next(done) / len(members))

                stacks = [grow_trees(planting.bag, members, self._threads(), on_tree)]
        self._adopt(planting, stacks)

    def _adopt(self, planting: Planting, stacks: list[TreeStack]) -> None:
        """Finish the fit, given the new trees in order."""
        if stacks:
            trees = TreeStack.concatenate([self._stack, *stacks] if planting.members.start else stacks)
            self.ensemble_ = Ensemble.average(trees, self.n_features_in_)

        def predict(member: int, rows: np.ndarray) -> np.ndarray:
            tree = Ensemble.average(self._stack.between(member, member + 1), self.n_features_in_)
            return tree.raw(planting.features[rows], self._threads())

        self._score_out_of_bag(planting.y, predict)

    def _score_out_of_bag(self, y: np.ndarray, predict: Callable[[int, np.ndarray], np.ndarray]) -> None:
        """Set or clear the out-of-bag attributes. Rows that no member left out are NaN and aren't scored."""
        for name in ("oob_score_", "oob_curve_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        if not self.oob_score:
            return
        counts = [len(own) for own in self._classes]
        found = score_out_of_bag(y, counts, self._samplings(), predict)
        if found.skipped:
            warnings.warn(
                f"Some inputs do not have OOB scores: {found.skipped} rows were in every sample, so oob_score_ skips "
                "them. Use more estimators.",
                stacklevel=6,
            )
        self.oob_curve_, has_own_score = found.curve, callable(self.oob_score) and len(found.truth)
        self.oob_score_ = (
            self.oob_score(flat(found.truth), flat(found.predicted)) if has_own_score else found.curve[-1].item()
        )
        if not counts:
            self.oob_prediction_ = flat(found.means)
        else:
            by_output = np.split(found.means, np.cumsum(counts)[:-1], axis=1)
            self.oob_decision_function_ = _stacked(by_output) if counts[1:] else found.means


def _stacked(shares: list[np.ndarray]) -> np.ndarray:
    """Return an array of rows × classes × outputs, with zeros where an output has fewer classes."""
    widest = max(own.shape[1] for own in shares)
    return np.stack([np.pad(own, ((0, 0), (0, widest - own.shape[1]))) for own in shares], axis=-1)
