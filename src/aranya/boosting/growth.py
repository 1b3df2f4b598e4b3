"""The settings of a booster's trees, in the form that the core reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from aranya.boosting.fold import Fold
from aranya.boosting.params import BoosterParams
from aranya.growth.limits import Limits, count_features
from aranya.growth.splittable import Splittable


@dataclass(frozen=True)
class Growth:
    """What the core reads to grow a tree."""

    limits: Limits
    l1: float = 0.0
    l2: float = 1.0
    min_gain: float = 0.0
    min_hessian: float = 1e-3
    subsample: float = 1.0
    interaction_groups: tuple[tuple[int, ...], ...] = ()
    features_per_path: int | None = None  # the highest order of interaction
    columns_per_path: int | None = None  # the same, but counting the input columns that the features come from
    feature_sources: Sequence[tuple[int, ...]] = ()  # needed only for that
    category_smoothing: float = 10.0  # in rows: draws a level towards its node's mean when levels are ordered
    category_cost: float = 0.5  # charged per level, in units of what a split gains from noise alone
    # In a column with more levels than this, a level that weighs less than `category_smoothing` rows goes with the
    # missing values. Other columns are spared: they have little to overfit, and on a small table every level is rare.
    few_levels: int = 16

    @classmethod
    def of(cls, fold: Fold, params: BoosterParams) -> "Growth":
        """Carry the constraints over from the input columns to all features."""
        n_features = fold.binned.n_features
        derived = [feature.sources for feature in fold.derived]
        unit = fold.penalty_unit
        n_columns = n_features - len(derived)
        groups = [
            sorted(set(group)) + [at for at, columns in enumerate(derived, n_columns) if set(columns) <= set(group)]
            for group in params.interaction_groups
        ]
        if fold.kept_apart:
            groups = [
                [feature for feature in group if feature not in excluded]
                for group in groups or [list(range(n_features))]
                for excluded in fold.kept_apart
            ]
        limits = Limits(
            max_leaves=params.max_leaf_nodes,
            max_depth=params.max_depth,
            min_rows=params.min_samples_leaf,
            features_per_split=count_features(params.max_features, n_features),
            random_cuts=params.splitter == "random",
            monotone=params.monotone and (*params.monotone, *[0] * len(derived)),
        )
        return cls(
            limits,
            l1=unit * params.l1_regularization,
            l2=unit * params.l2_regularization,
            min_gain=unit * params.min_split_gain,
            min_hessian=unit * cls.min_hessian,
            subsample=params.subsample,
            interaction_groups=tuple(map(tuple, groups)),
            features_per_path=params.features_per_path,
            columns_per_path=params.columns_per_path,
            feature_sources=[*zip(range(n_columns)), *derived] if params.columns_per_path else (),
            category_cost=params.category_cost,
            few_levels=params.few_levels,
        )

    def for_features(self, kept: Splittable) -> "Growth":
        return replace(
            self,
            limits=kept.limits(self.limits),
            interaction_groups=tuple(tuple(kept.places(group)) for group in self.interaction_groups),
            feature_sources=self.feature_sources
            and [self.feature_sources[feature] for feature in kept.features.tolist()],
        )
