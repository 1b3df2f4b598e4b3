"""Rounds that are taken up from a checkpoint lead to the very same model."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from clusters import mixed, numbers
from numpy.testing import assert_array_equal
from sklearn.base import clone

from aranya import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.data.team import Team


class Recorder(Team):
    def __init__(self, earlier=()):
        self.earlier, self.checkpoints, self.rounds_grown = iter(earlier), [], 0

    def next_checkpoint(self):
        self.checkpoints.append(list(next(self.earlier, [])))
        return self.checkpoints[-1]

    def report(self, label, done):
        self.rounds_grown += 1


def fit_with(team, model, X, y):
    model = clone(model)
    model._fit_rows(replace(model._read_rows(model._learn_schema(X), y, None, None, None), team=team), None)
    return model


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
    second = Recorder([rounds[: len(rounds) // 2] for rounds in first.checkpoints])
    resumed = fit_with(second, model, X, y)
    assert second.rounds_grown == sum(len(rounds) - len(rounds) // 2 for rounds in first.checkpoints)
    assert_array_equal(resumed._raw(X, None), whole._raw(X, None))
    assert_array_equal(resumed.validation_loss_, whole.validation_loss_)
