"""Each input column's share of what a model's splits gained."""

import numpy as np

from aranya.model.model import Model


def gain_shares(model: Model, rule: str) -> np.ndarray:
    """See `History.importance` for the rules. A derived feature's gain goes to its sources."""
    schema = model.schema
    ensemble = model.ensemble
    if ensemble is None:
        return _of_members(model)
    trees = ensemble.trees
    n_splits = trees.sizes // 2
    weights = np.abs(model.member_weights)
    if rule == "gain per tree":
        totals = np.bincount(np.arange(len(trees)).repeat(n_splits), trees.gain, len(trees))
        weights = (weights if weights.any() else 1.0) / np.where(totals > 0, totals, 1)
    elif rule == "gain per row":
        weights = 1 / np.bincount(np.arange(len(trees)).repeat(n_splits + 1), trees.cover)  # by leaf
    gains = schema.by_column(np.bincount(trees.feature, trees.gain * weights.repeat(n_splits), schema.n_features))
    for term in ensemble.terms:
        gains[term.column] += term.gain
    return gains / (gains.sum() or 1.0)


def has_importances(model: Model) -> bool:
    """Other estimators must each have importances of their own, over all the columns."""
    members = model.members
    return members is None or (
        members.columns is None and all(hasattr(member, "feature_importances_") for member in members.estimators)
    )


def _of_members(model: Model) -> np.ndarray:
    members = model.members
    if members is None or not has_importances(model):
        raise AttributeError(f"This {model.name} has no feature_importances_.")
    sizes = np.abs(model.member_weights)
    shares = [member.feature_importances_ for member in members.estimators]
    if model.combine != "sum":
        return np.average(shares, axis=0, weights=sizes if sizes.any() else None)
    return np.sum(shares, axis=0) / (np.sum(shares) or 1.0)
