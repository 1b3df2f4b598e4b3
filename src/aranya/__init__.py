"""Fast decision trees, forests and boosting for tables."""

from aranya import dask as dask  # like mlflow, not in __all__, where it would hide the package itself
from aranya import explain, export, losses, plot
from aranya import mlflow as mlflow
from aranya.boosting.callbacks import Progress
from aranya.cuda.errors import DeviceError
from aranya.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from aranya.estimators.additive import AdditiveTreesClassifier, AdditiveTreesRegressor
from aranya.estimators.bagging import BaggingClassifier, BaggingRegressor
from aranya.estimators.boosted import (
    BoostedTreesClassifier,
    BoostedTreesRanker,
    BoostedTreesRegressor,
)
from aranya.estimators.boosted_survival import BoostedTreesSurvival
from aranya.estimators.born_again import BornAgainTreeClassifier, BornAgainTreeRegressor
from aranya.estimators.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from aranya.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from aranya.estimators.hist_gradient_boosting import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from aranya.estimators.imported import import_model
from aranya.estimators.isolation import IsolationForest
from aranya.estimators.quantile_forest import RandomForestQuantileRegressor
from aranya.estimators.saving import load, save
from aranya.estimators.saving import unpickle as unpickle
from aranya.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from aranya.model.model import Model
from aranya.report import report

__version__ = "0.3.0.dev0"

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AdditiveTreesClassifier",
    "AdditiveTreesRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BoostedTreesClassifier",
    "BoostedTreesRanker",
    "BoostedTreesRegressor",
    "BoostedTreesSurvival",
    "BornAgainTreeClassifier",
    "BornAgainTreeRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DeviceError",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "IsolationForest",
    "Model",
    "Progress",
    "RandomForestClassifier",
    "RandomForestQuantileRegressor",
    "RandomForestRegressor",
    "explain",
    "export",
    "import_model",
    "load",
    "losses",
    "plot",
    "report",
    "save",
]
