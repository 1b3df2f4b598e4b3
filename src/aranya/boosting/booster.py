"""The plain booster: from binned rows, parameters and callbacks to an ensemble. It chooses nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aranya.boosting import clock
from aranya.boosting.backend import Backend
from aranya.boosting.callbacks import Callback, Progress, Round
from aranya.boosting.devices import make_backend
from aranya.boosting.fold import Fold
from aranya.boosting.histogram import HistogramBackend
from aranya.boosting.params import BoosterParams
from aranya.boosting.refit import Splits
from aranya.boosting.rounds import FinishedRounds, Rounds
from aranya.growth.stopping import EarlyStopping, StoppingRule
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack
from aranya.model.tree import Tree

_SECONDS_A_CALL = 0.02  # of the core, after which Ctrl-C and the callbacks get their turn
_PATIENCES_AHEAD = 6  # what the progress bar takes to be left, while early stopping hides the end


@dataclass(frozen=True, eq=False)
class Booster:
    """What `train_booster` returns."""

    ensemble: Ensemble
    n_rounds: int  # that were added and kept: up to the best iteration
    train_curve: np.ndarray
    validation_curve: np.ndarray  # empty with no validation set
    score_curves: dict[str, np.ndarray]
    validation_raw: np.ndarray  # at the best iteration, with a row per output; empty with no validation set
    seconds: float
    ran_out_of_time: bool
    was_stopped: bool  # by a callback


def train_booster(
    fold: Fold, params: BoosterParams, callbacks: Sequence[Callback] = (), splits: Splits | None = None
) -> Booster:
    """Boost until `n_estimators`, early stopping, the deadline or a callback ends it.

    With `splits`, the first rounds keep those trees' splits, and only their leaves are fitted. Any further rounds are
    grown, at the learning rate in `params`.
    """
    started = clock.now()
    backend = make_backend(fold, params, splits.ensemble if splits else None)
    if splits:
        backend.start_at_rate(splits.learning_rate, n_trees=len(splits.ensemble.trees))
    needs_every_round = any(callback.needs_every_round for callback in callbacks)
    rounds = None if needs_every_round else backend.fused_rounds()
    if rounds is None:
        # A fit on a cluster takes up the rounds of an attempt that lost a worker.
        earlier = [done for callback in callbacks for done in callback.earlier_rounds(booster=0)]
        rounds = _PlainRounds(backend, params.early_stopping, earlier)

    was_stopped = False
    ran_out_of_time = False
    while rounds.n_rounds < params.n_estimators and not (rounds.has_stalled or was_stopped or ran_out_of_time):
        numbers = range(fold.first_round + rounds.n_rounds, fold.first_round + params.n_estimators)
        latest = rounds.advance(numbers, min(_SECONDS_A_CALL, params.deadline - clock.now()))
        progress = _progress(latest, rounds.n_rounds, fold, params, backend.latest_rate)
        for callback in callbacks:
            was_stopped |= bool(callback.after_round(latest, progress))
            if threads := callback.free_threads():
                backend.use_threads(threads)
        if learning_rate := progress.request.learning_rate:  # only from a callback that needs every round
            backend.use_rate(learning_rate)
        ran_out_of_time = clock.now() > params.deadline

    history = rounds.history()
    return Booster(
        ensemble=Ensemble.of_rounds(
            history.trees, backend.baseline, fold.binned.n_features, fold.loss.link, fold.first_round
        ),
        n_rounds=history.best_rounds,
        train_curve=history.train_curve,
        validation_curve=np.empty(0) if history.validation_raw is None else history.validation_curve,
        score_curves=history.score_curves,
        validation_raw=np.empty((0, 0)) if history.validation_raw is None else history.validation_raw,
        seconds=clock.now() - started,
        ran_out_of_time=ran_out_of_time,
        was_stopped=was_stopped,
    )


class _PlainRounds(Rounds):
    """One round at a time, for any loss, metric and back end. It goes on from the `earlier` rounds."""

    def __init__(self, backend: HistogramBackend, rule: StoppingRule | None, earlier: list[Round]) -> None:
        self._backend = backend
        self._rounds = earlier
        self._early_stopping = EarlyStopping(rule, (done.validation_loss for done in earlier))
        self._loop: Iterator[Round] | None = None
        backend.add(_trees_of(earlier[: self._early_stopping.best_rounds]))
        backend.mark_best()
        backend.add(_trees_of(earlier[self._early_stopping.best_rounds :]))

    @property
    def n_rounds(self) -> int:
        return len(self._rounds)

    @property
    def has_stalled(self) -> bool:
        return self._early_stopping.has_stalled

    def advance(self, numbers: range, seconds: float) -> Round:
        self._loop = self._loop or boost(self._backend, numbers, self._early_stopping)
        self._rounds.append(next(self._loop))
        if self._early_stopping.best_rounds == len(self._rounds):
            self._backend.mark_best()
        return self._rounds[-1]

    def history(self) -> FinishedRounds:
        best_rounds = self._early_stopping.best_rounds
        return FinishedRounds(
            trees=TreeStack.of(_trees_of(self._rounds[:best_rounds])),
            best_rounds=best_rounds,
            train_curve=np.array([done.train_loss for done in self._rounds]),
            validation_curve=np.array(self._early_stopping.curve),
            score_curves=curves_of([done.scores for done in self._rounds]),
            validation_raw=self._backend.best_validation_scores(),
        )


def boost(backend: Backend, numbers: range, early_stopping: EarlyStopping) -> Iterator[Round]:
    """The boosting loop. Yield each of these rounds, until the validation loss has stalled."""
    backend.differentiate()
    for number in numbers:
        trees = backend.grow(number)
        train_loss = backend.differentiate()  # one pass gives the loss and the next round's derivatives
        validation_loss = backend.evaluate()
        early_stopping.add(validation_loss)
        yield Round(trees, train_loss, validation_loss, backend.latest_scores())
        if early_stopping.has_stalled:
            return


def curves_of(scores: list[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """From each round's scores to each metric's curve."""
    return {name: np.array([of_round[name] for of_round in scores]) for name in scores[0]} if scores else {}


def _trees_of(rounds: Sequence[Round]) -> list[Tree]:
    return [tree for done in rounds for tree in done.members]


def _progress(latest: Round, n_rounds: int, fold: Fold, params: BoosterParams, learning_rate: float) -> Progress:
    expected_rounds = params.n_estimators
    if params.early_stopping:
        expected_rounds = min(expected_rounds, n_rounds + _PATIENCES_AHEAD * params.early_stopping.patience)
    return Progress(
        phase="Boosting",
        booster=0,
        round=fold.first_round + n_rounds,
        train_loss=latest.train_loss,
        validation_loss=latest.validation_loss,
        scores=latest.scores,
        done=n_rounds / expected_rounds,
        learning_rate=learning_rate,
    )
