"""Rounds that are taken up from a checkpoint lead to the very same model."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from clusters import mixed, numbers
from numpy.testing import assert_array_equal
from sklearn.base import clone

from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.boosting.callbacks import Callback
from aranya.estimators import boosted_base


class Recorder(Callback):
    def __init__(self, earlier=()):
        self.checkpoints = dict(earlier)
        self.rounds_grown = 0

    def earlier_rounds(self, booster):
        return self.checkpoints.setdefault(booster, [])

    def after_round(self, latest, progress):
        self.checkpoints[progress.booster].append(latest)
        self.rounds_grown += 1


def fit_with(recorder, model, X, y):
    with mock.patch.object(boosted_base, "ShowProgress", lambda _: recorder):
        return clone(model).fit(X, y)


FRAME, Y = mixed(600)
SPARSE = scipy.sparse.csr_array(np.where(np.abs(numbers(600)[0]) < 0.7, 0, numbers(600)[0]))


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (BoostedTreesClassifier(learning_rate=0.3), FRAME, np.digitize(Y, [0, 1])),
        (BoostedTreesRegressor(learning_rate=0.3, loss="huber"), FRAME, Y),
        (BoostedTreesRegressor(learning_rate=0.3), SPARSE, Y),
    ],
    ids=["classes", "huber", "sparse"],
)
def test_from_half_way_through_every_booster(model, X, y):
    first = Recorder()
    whole = fit_with(first, model.set_params(random_state=0, n_jobs=1), X, y)
    second = Recorder({booster: rounds[: len(rounds) // 2] for booster, rounds in first.checkpoints.items()})
    resumed = fit_with(second, model, X, y)
    assert second.rounds_grown == sum(len(rounds) - len(rounds) // 2 for rounds in first.checkpoints.values())
    assert_array_equal(resumed.model_.raw(X), whole.model_.raw(X))
    assert_array_equal(resumed.validation_loss_, whole.validation_loss_)
