"""Fast decision trees, forests and boosting for tables."""

from aranya import losses
from aranya.estimators.boosted import BoostedTreesClassifier, BoostedTreesRanker, BoostedTreesRegressor

__version__ = "0.1.0"

__all__ = [
    "BoostedTreesClassifier",
    "BoostedTreesRanker",
    "BoostedTreesRegressor",
    "losses",
]
