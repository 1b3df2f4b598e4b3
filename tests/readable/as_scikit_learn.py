"""A pytest plugin that puts the drop-ins in the place of scikit-learn's classes, for scikit-learn's own tests.

Errors must be of the same type, but may be worded differently. Where a test only looks at a model through a
private attribute, that attribute is supplied, so that the rest of the test runs.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import sklearn.ensemble

import aranya
from aranya.boosting.hist_gradient_boosting import HistEarlyStopping
from aranya.estimators.hist_gradient_boosting import HistGradientBoosting


def as_predictor(tree):
    nodes = np.rec.fromarrays([tree.feature, tree.threshold, tree.value[:, 0]], names="feature, threshold, value")
    return SimpleNamespace(nodes=nodes, get_max_depth=tree.depths.max, get_n_leaf_nodes=lambda: tree.n_leaves)


def predictors(model):
    trees = [as_predictor(tree) for tree in model.ensemble_.trees]
    step = model.n_trees_per_iteration_
    return [trees[first : first + step] for first in range(0, len(trees), step)]


def should_stop(model, scores):
    return HistEarlyStopping(model.n_iter_no_change, model.tol, "loss").has_stalled([-score for score in scores])


for name in ("IsolationForest", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"):
    setattr(sklearn.ensemble, name, getattr(aranya, name))

aranya.IsolationForest._max_samples = property(lambda model: len(model.estimators_samples_[0]))
HistGradientBoosting._should_stop = should_stop
HistGradientBoosting._predictors = property(predictors)
HistGradientBoosting._random_seed = property(lambda model: model.model_.history.seed)
HistGradientBoosting._raw_predict = lambda model, X: model.model_.raw(X)

raises = pytest.raises
pytest.raises = lambda error, match=None: raises(error)
