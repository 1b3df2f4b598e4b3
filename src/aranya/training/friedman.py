"""Friedman's gradient boosting: fit a regressor to the pseudo-residuals, then find the step to take along it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from aranya import _core
from aranya.data.table import Matrix
from aranya.data.targets import LARGEST_TARGET, repeat_counts
from aranya.losses import AbsoluteError, Huber, Leaves, LogLoss, Loss, Quantile, SoftmaxLoss, SquaredError
from aranya.losses.leaves import ratio
from aranya.model.links import log
from aranya.model.tree import Tree
from aranya.training.boost import Booster, Learner, Scores, Step
from aranya.training.cart import CartGrower, times
from aranya.training.draws import member_seed, random_stream
from aranya.training.monotone import enforce_monotone
from aranya.training.prune import keep_splits
from aranya.training.rows import Rows

# Takes a seed, targets and weights. Returns a regressor and its predictions for the training and validation rows.
FitRegressor: TypeAlias = Callable[[int, np.ndarray, np.ndarray | None], tuple[Any, np.ndarray, np.ndarray | None]]

_EPSILON = np.finfo(np.float64).eps
_LINKS_TO_PROBABILITIES = ("logistic", "double_logistic", "softmax")


class TwoSidedAbsoluteError(AbsoluteError):
    """The absolute error with scikit-learn's gradient, where a row that is fitted exactly counts as too low."""

    baseline, steps, has_kink = AbsoluteError.baseline, AbsoluteError.steps, True

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return 2.0 * (raw > y) - 1


def best_constant(loss: Loss, rows: Rows) -> np.ndarray:
    """Return the scores to start from. As in scikit-learn, a quantile of unweighted rows is interpolated."""
    is_quantile = type(loss).baseline in (AbsoluteError.baseline, Huber.baseline, Quantile.baseline)
    if not is_quantile or (rows.weight is not None and rows.repeats is None):
        return rows.best_constant(loss)
    order = rows.y.argsort()
    through = (np.ones(len(rows)) if rows.repeats is None else rows.repeats[order]).cumsum()
    places = np.array(loss.levels if isinstance(loss, Quantile) else [0.5]) * (through[-1] - 1)
    low, high = (rows.y[order[through.searchsorted(rounded(places), "right")]] for rounded in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)


def raw_scores_of(predictions: np.ndarray, link: str) -> np.ndarray:
    """Invert a link, to start from another model's predictions. Both arrays have a row per sample."""
    if link in ("identity", "sorted"):
        return predictions
    if link == "exp":
        return log(np.maximum(predictions, np.finfo(np.float64).tiny))
    logs = log(np.clip(predictions, _EPSILON, 1 - _EPSILON))
    if link == "softmax":
        return logs - logs.mean(axis=1, keepdims=True)
    return np.diff(logs, axis=1) / (2 if link == "double_logistic" else 1)


class Subsample:
    """The rows of each round, drawn without replacement from the seed and the round's number alone."""

    def __init__(self, seed: int, fraction: float, n_rows: int) -> None:
        self.seed, self._fraction, self._n_rows = seed, fraction, n_rows
        self._latest: tuple[int, np.ndarray | None] = (-1, None)

    def in_bag(self, number: int) -> np.ndarray | None:
        """Return 1 for the round's rows and 0 for the others, or None if there is no sampling."""
        if self._fraction < 1 and self._latest[0] != number:
            keys = random_stream(self.seed, number).random_sample(self._n_rows)
            last = max(1, int(self._fraction * self._n_rows)) - 1
            self._latest = (number, (keys <= np.partition(keys, last)[last]).astype(np.float64))
        return self._latest[1]


def _pseudo_residuals(step: Step) -> np.ndarray:
    if not np.abs(step.gradient).max() <= 1e10 * LARGEST_TARGET:
        raise ValueError(f"The loss's gradient is NaN or has overflowed in round {step.round}. Lower learning_rate.")
    return -step.gradient


def _without_settled_nodes(tree: Tree) -> Tree:
    """Undo the splits of nodes whose probabilities' residuals agree to about 1e-8, as scikit-learn does.

    Newton steps don't shrink with the residuals, so such splits would go on fitting noise at full strength.
    """
    if (tree.is_leaf | (tree.gain > _EPSILON * tree.cover)).all():
        return tree
    return keep_splits(tree, tree.completed().impurity > _EPSILON)


@dataclass(eq=False)
class TreeBoost:
    """Fits a tree, and gives each leaf its own best step. The tree holds the steps before the learning rate."""

    grower: CartGrower
    features: Matrix
    validation_features: Matrix | None
    subsample: Subsample
    learning_rate: float
    max_step: float = np.inf
    threads: int = 1

    def fit(self, steps: Sequence[Step], train: Scores, validation: Scores | None) -> list[Tree]:
        return [self._fit_one(step, train, validation) for step in steps]

    def _fit_one(self, step: Step, train: Scores, validation: Scores | None) -> Tree:
        weights = times(train.weight, self.subsample.in_bag(step.round))
        seed = member_seed(self.subsample.seed, step.round, step.output)
        tree = self.grower.grow(_pseudo_residuals(step), weights, seed, self.threads)
        if step.loss.link in _LINKS_TO_PROBABILITIES:
            tree = _without_settled_nodes(tree)
        leaves = tree.apply(self.features, self.threads)
        if type(step.loss) is not SquaredError:  # whose best steps are the leaves' means already
            steps = self._steps(step, train, Leaves(leaves, tree.n_nodes, weights))
            tree = replace(tree, value=steps[:, None], averaged=True)
            if directions := self.grower.plan.limits.monotone:
                tree = replace(tree, value=enforce_monotone(tree, directions)[:, None])
        shrunken = self.learning_rate * tree.value[:, 0]
        _core.add_leaf_values(train.raw[step.output], leaves, shrunken, self.threads)
        if validation:
            leaves = tree.apply(self.validation_features, self.threads)
            _core.add_leaf_values(validation.raw[step.output], leaves, shrunken, self.threads)
        return tree

    def _steps(self, step: Step, train: Scores, leaves: Leaves) -> np.ndarray:
        loss = step.loss
        if step.hessian is None or type(loss).steps is not Loss.steps:
            return loss.steps(train.y, train.for_loss, leaves, step.output)
        steps = ratio(-leaves.sum(step.gradient), leaves.sum(step.hessian))
        if isinstance(loss, SoftmaxLoss):
            steps *= 1 - 1 / loss.n_classes  # K scores have only K - 1 degrees of freedom
        return steps if self.max_step == np.inf else steps.clip(-self.max_step, self.max_step)


@dataclass(eq=False)
class LineSearchBoost:
    """Fits any regressor, and finds one step for all of it. A member is the regressor and its shrunken step."""

    fit_regressor: FitRegressor
    subsample: Subsample
    learning_rate: float

    def fit(self, steps: Sequence[Step], train: Scores, validation: Scores | None) -> list[tuple[Any, float]]:
        return [self._fit_one(step, train, validation) for step in steps]

    def _fit_one(self, step: Step, train: Scores, validation: Scores | None) -> tuple[Any, float]:
        weights = times(train.weight, self.subsample.in_bag(step.round))
        seed = member_seed(self.subsample.seed, step.round, step.output)
        regressor, direction, validation_direction = self.fit_regressor(seed, _pseudo_residuals(step), weights)
        rows = Leaves.single(len(train.y), weights)
        size = self.learning_rate * float(
            step.loss.line_search(train.y, train.for_loss, rows, step.output, direction)[0]
        )
        train.raw[step.output] += size * direction
        if validation and validation_direction is not None:
            validation.raw[step.output] += size * validation_direction
        return regressor, size


@dataclass(frozen=True)
class Stage:
    """One round's member for each output, and the mean losses after it. A loss with no rows is NaN."""

    members: list[Any]
    in_bag_loss: float
    out_of_bag_loss: float
    validation_loss: float


def stages(
    loss: Loss,
    learner: Learner[Any],
    train: Scores,
    validation: Scores | None,
    subsample: Subsample,
    rounds: range,
    threads: int,
) -> Iterator[Stage]:
    """Boost, and yield each round."""
    has_ties = loss.has_kink and _has_ties(train)  # without them, the gradients are Friedman's own
    booster = Booster(loss, learner, train, validation, None, rounds.start, threads, rounds_kinks=has_ties)
    for done, number in enumerate(rounds, 1):
        loss, in_bag = booster.loss, subsample.in_bag(number)  # the booster adapts its loss for the next round
        booster.run(done)
        if in_bag is not None:
            losses = mean_losses(loss, train, in_bag, 1 - in_bag)
        elif booster.loss is loss:
            losses = [_reported(loss, booster.train_curve[-1]), np.nan]
        else:
            losses = [*mean_losses(loss, train, None), np.nan]
        held_out = mean_losses(loss, validation, None)[0] if validation else np.nan
        yield Stage(booster.members[-loss.n_outputs :], losses[0], losses[1], held_out)


def _has_ties(rows: Scores) -> bool:
    """Whether some target is shared by ten rows, or in a tiny table by over a quarter of them."""
    counts = np.bincount(np.unique(rows.y, return_inverse=True)[1], repeat_counts(rows.weight))
    return bool(counts.max() > np.clip(counts.sum() / 4, 1, 9))


def mean_losses(loss: Loss, scores: Scores, *masks: np.ndarray | None) -> list[float]:
    """Return the reported loss of each set of rows. None stands for all of them."""
    values, means = loss.value(scores.y, scores.for_loss), []
    for mask in masks:
        weights = times(scores.weight, mask)
        has_rows = weights is None or weights.any()
        means.append(_reported(loss, float(np.average(values, weights=weights))) if has_rows else np.nan)
    return means


def _reported(loss: Loss, mean: float) -> float:
    """Scikit-learn reports the whole squared error and the binomial deviance, which are twice the losses."""
    return 2 * mean if type(loss) in (SquaredError, LogLoss) else mean


def has_stalled(curve: list[float], patience: int, tolerance: float) -> bool:
    """Whether the latest validation loss beats none of the `patience` before it by more than `tolerance`."""
    return len(curve) > patience and curve[-1] + tolerance >= max(curve[-patience - 1 : -1])
