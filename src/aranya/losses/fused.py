"""The built-in losses in the form that the core's boosting loop takes."""

import numpy as np

from aranya import _core
from aranya.losses.base import Loss
from aranya.losses.classification import LogLoss, ShareLoss, SoftmaxLoss
from aranya.losses.log_link import MeanOnLogLink, QuantileOnLogLink
from aranya.losses.ranking import LambdaRank
from aranya.losses.regression import AbsoluteError, Gamma, Huber, Poisson, Quantile, SquaredError, Tweedie
from aranya.losses.several import SeveralTargets
from aranya.losses.survival import Cox
from aranya.model.links import log

_POINTWISE_KINDS: dict[type[Loss], _core.LossKind] = {
    SquaredError: _core.LossKind.squared_error,
    LogLoss: _core.LossKind.logistic,
    ShareLoss: _core.LossKind.logistic,
    SoftmaxLoss: _core.LossKind.softmax,
    Poisson: _core.LossKind.tweedie,
    Gamma: _core.LossKind.tweedie,
    Tweedie: _core.LossKind.tweedie,
    MeanOnLogLink: _core.LossKind.mean_on_log_link,
}


def fused_form(loss: Loss, y: np.ndarray, weight: np.ndarray | None) -> _core.FusedLoss | None:
    """Return the core's form of a loss of these rows, or None if it has none.

    Losses go by their exact type, since a subclass may override anything.
    """
    if type(loss) is LambdaRank or type(loss) is Cox:
        return loss.fused(weight)
    if type(loss) is QuantileOnLogLink:
        return _quantile_form(loss.loss, log(y), weight, amounts=y)
    if not loss.newton_leaves:
        return _quantile_form(loss, y, weight)

    each = loss
    scales: tuple[float, ...] = ()
    if type(loss) is SeveralTargets:
        each = loss.each
        scales = loss.scales
    if type(each) not in _POINTWISE_KINDS:
        return None
    power = each.power if isinstance(each, Tweedie) else 0.0
    return _core.FusedLoss.pointwise(_POINTWISE_KINDS[type(each)], y.T, weight, loss.n_outputs, power, scales)


def _quantile_form(
    loss: Loss, y: np.ndarray, weight: np.ndarray | None, amounts: np.ndarray | None = None
) -> _core.FusedLoss | None:
    if type(loss) is Quantile:
        kind = _core.LossKind.pinball
        levels = loss.levels
    elif type(loss) is AbsoluteError:
        kind = _core.LossKind.absolute_error
        levels = (0.5,)
    elif type(loss) is Huber:
        kind = _core.LossKind.huber
        levels = (loss.quantile,)
    else:
        return None
    return _core.FusedLoss.quantile(kind, y, amounts, weight, levels, loss.total_weight(y, weight))
