"""What boosting minimises. Subclass `Loss` for one of your own."""

from aranya.losses.base import Leaves, Loss
from aranya.losses.classification import ExponentialLoss, LogLoss, SoftmaxLoss
from aranya.losses.regression import AbsoluteError, Gamma, Huber, Poisson, Quantile, SquaredError, Tweedie

__all__ = [
    "AbsoluteError",
    "ExponentialLoss",
    "Gamma",
    "Huber",
    "Leaves",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "SoftmaxLoss",
    "SquaredError",
    "Tweedie",
]
