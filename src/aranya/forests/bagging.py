"""From samples to a bagged model: which members are new, fitting them, and their out-of-bag scores."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from aranya.data.table import Matrix
from aranya.forests.bag import Bag
from aranya.forests.out_of_bag import score_out_of_bag
from aranya.growth.draws import member_seed
from aranya.growth.other_estimators import require_weights, seeded_clone
from aranya.growth.sampling import Sampling
from aranya.model.ensemble import Ensemble
from aranya.model.leaf_targets import LeafTargets
from aranya.model.members import Members, UserTable
from aranya.model.model import Model
from aranya.model.outputs.base import flat
from aranya.model.stack import TreeStack


@dataclass(frozen=True, eq=False)
class PendingFit:
    """A fit that lacks only its new members, which a cluster can grow elsewhere."""

    model: Model  # with any earlier members, and the new ones' sampling
    features: Matrix
    y: np.ndarray
    sampling: Sampling
    members: range
    oob_score: bool | Callable[[np.ndarray, np.ndarray], float]
    bag: Bag | None = None  # if there are trees of ours to grow
    keeps_targets: bool = False  # for quantiles

    @classmethod
    def of(
        cls, model: Model, features: Matrix, y: np.ndarray, sampling: Sampling, n_members: int, oob_score: Any
    ) -> "PendingFit":
        """Work out which of `n_members` the model still lacks, and check that a warm start is possible."""
        if oob_score and not sampling.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
        if oob_score and any(earlier.n_rows != len(y) for _, earlier in model.history.samplings):
            raise ValueError("oob_score needs the same rows in every fit, but this warm start has others.")
        model, members = with_new_members(model, sampling, n_members, stacklevel=6)
        return cls(model, features, y, sampling, members, oob_score)

    def with_trees(self, stacks: Sequence[TreeStack], threads: int) -> Model:
        """Finish the fit, given the new trees in order."""
        model = self.model
        width = self.model.schema.n_features
        trees = TreeStack.concatenate([model.ensemble.trees, *stacks] if model.ensemble else stacks)

        def predict(member: int, rows: np.ndarray) -> np.ndarray:
            return Ensemble.average(trees.between(member, member + 1), width).raw(self.features[rows], threads)

        forest = Ensemble.average(trees, width)
        if self.keeps_targets:
            kept = LeafTargets.of(forest, self.features, self.y[:, 0], self.sampling.weights, threads)
            model = model.with_output(leaf_targets=kept)
        return self._scored(replace(model, ensemble=forest), predict)

    def with_others(
        self, template: Any, table: UserTable, arguments: dict[str, Any], n_jobs: int | None, verbose: int
    ) -> Model:
        """Finish the fit with clones of any estimator."""
        model = self.model
        sampling = self.sampling
        if sampling.weights is not None and not sampling.bootstrap:
            require_weights(template, "a fit with weights needs when bootstrap=False")
        y = self.y[:, 0].astype(np.intp) if model.classes else flat(self.y)
        jobs = (delayed(_fit_member)(template, table, y, sampling, member, arguments) for member in self.members)
        fitted = (*(model.members.estimators if model.members else ()), *Parallel(n_jobs=n_jobs, verbose=verbose)(jobs))
        members = mean_of(fitted, model)
        return self._scored(replace(model, members=members), lambda member, rows: members.outputs(member, table, rows))

    def _scored(self, model: Model, predict: Callable[[int, np.ndarray], np.ndarray]) -> Model:
        """Rows that no member left out are NaN and aren't scored."""
        if not self.oob_score:
            return model.noting(oob_curve=None, oob_score=None, oob_predictions=None)
        counts = [len(labels) for labels in model.classes]
        found = score_out_of_bag(self.y, counts, model.history.sampling_by_member, predict)
        if found.skipped:
            warnings.warn(
                f"Some inputs do not have OOB scores: {found.skipped} rows were in every sample, so oob_score_ skips "
                "them. Use more estimators.",
                stacklevel=5,
            )
        score = found.curve[-1].item()
        means = found.means if counts else flat(found.means)
        if callable(self.oob_score) and len(found.truth):
            score = self.oob_score(flat(found.truth), flat(found.predicted))
        if counts[1:]:  # rows × classes × outputs, with zeros where an output has fewer classes
            by_output = np.split(means, np.cumsum(counts)[:-1], axis=1)
            means = np.stack(
                [np.pad(shares, ((0, 0), (0, max(counts) - shares.shape[1]))) for shares in by_output], axis=-1
            )
        return model.noting(oob_curve=found.curve, oob_score=score, oob_predictions=means)


def with_new_members(model: Model, sampling: Sampling, n_members: int, stacklevel: int) -> tuple[Model, range]:
    """Return which of `n_members` the model still lacks, and the model with their sampling noted."""
    earlier = model.history.samplings
    members = range(sum(size for size, _ in earlier), n_members)
    if members.start > members.stop:
        raise ValueError(f"With warm_start, n_estimators must be at least the {members.start} already fitted.")
    if not members:
        message = "Warm-start fitting without increasing n_estimators does not fit new trees."
        warnings.warn(message, stacklevel=stacklevel)
    samplings = (*earlier, (len(members), sampling)) if members else earlier
    return replace(model, combine="mean").noting(samplings=samplings), members


def mean_of(estimators: tuple[Any, ...], model: Model) -> Members:
    """Return a bag of other estimators, each on the columns that the model's samplings drew for it."""
    columns = tuple(sampling.columns(member) for member, sampling in enumerate(model.history.sampling_by_member))
    count = len(estimators)
    width = len(model.classes[0]) if model.classes else model.n_targets
    gives: Any = "shares" if model.classes else "values"
    return Members(estimators, np.ones(count), np.zeros(width), gives, divisor=float(count), columns=columns)


def rows_to_draw(max_samples: float | None, bootstrap: bool, n_rows: int, weights: np.ndarray | None) -> int:
    """Resolve `max_samples`. For a bootstrap, a fraction is one of the total weight."""
    size = n_rows if weights is None else int(np.count_nonzero(weights))
    if max_samples is None:
        return size
    if not isinstance(max_samples, Integral):
        total = weights.sum() if bootstrap and weights is not None else size
        return max(1, int(min(max_samples * total, 2**53)))
    if max_samples > size and not bootstrap:
        raise ValueError(f"max_samples is {max_samples}, but without a bootstrap must be at most {size}.")
    return int(max_samples)


def _fit_member(
    template: Any, table: UserTable, y: np.ndarray, sampling: Sampling, member: int, params: dict[str, Any]
) -> Any:
    estimator = seeded_clone(template, member_seed(sampling.seed, member))
    columns = sampling.columns(member)
    if has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(table.take(None, columns), y, sample_weight=sampling.row_weights(member), **params)
    else:
        rows = sampling.rows(member)
        by_row = {name: np.asarray(value)[rows] for name, value in params.items() if np.shape(value)[:1] == (len(y),)}
        estimator.fit(table.take(rows, columns), y[rows], **params | by_row)
    return estimator
