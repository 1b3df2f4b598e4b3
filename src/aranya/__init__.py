"""Fast decision trees, forests and boosting for tables."""

from aranya import losses
from aranya.estimators.boosted import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor
from aranya.estimators.saving import load

__version__ = "0.1.0"

__all__ = [
    "BoostedTreesClassifier",
    "BoostedTreesRanker",
    "BoostedTreesRegressor",
    "load",
    "losses",
]
