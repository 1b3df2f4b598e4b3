"""Changing the learning rate from a callback."""

import lightgbm
import numpy as np
import pytest
import zoo
from numpy.testing import assert_allclose

from aranya import BoostedTreesRegressor


def test_a_schedule_gives_lightgbms_model():
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (600, 3)).astype(float)
    y = X[:, 0] * np.sin(X[:, 1]) + random.normal(size=600)
    rates = [0.5 * 0.7**number for number in range(7)]
    seen = []

    def decay(progress):
        seen.append(progress.learning_rate)
        progress.set_learning_rate(rates[progress.round])

    model = BoostedTreesRegressor(
        n_estimators=6, learning_rate=0.5, max_leaf_nodes=6, min_samples_leaf=20, l2_regularization=0, callbacks=[decay]
    )
    params = {"verbose": -1, "num_threads": 1, "num_leaves": 6, "min_data_in_bin": 1}
    peer = lightgbm.train(
        params, lightgbm.Dataset(X, y), 6, callbacks=[lightgbm.reset_parameter(learning_rate=rates[:6])]
    )
    assert_allclose(model.fit(X, y).predict(X), peer.predict(X), atol=1e-3)
    assert seen == rates[:6]


def test_each_booster_of_a_search_has_its_own_rate():
    rates = {}

    def halve_once(progress):
        rates.setdefault(progress.booster, []).append(progress.learning_rate)
        if progress.round == 2:
            progress.set_learning_rate(progress.learning_rate / 2)

    BoostedTreesRegressor(learning_rate=0.6, callbacks=[halve_once], random_state=0).fit(*zoo.numbers())
    assert len(rates) > 1
    for first, second, *later in rates.values():
        assert first == second and set(later) == {first / 2}


@pytest.mark.parametrize("rate", [0, -1, np.nan, np.inf])
def test_a_bad_rate_is_refused(rate):
    model = BoostedTreesRegressor(n_estimators=3, callbacks=[lambda progress: progress.set_learning_rate(rate)])
    with pytest.raises(ValueError, match="above 0"):
        model.fit(*zoo.numbers())
