"""The settings of a booster's trees, in the form that the core reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from aranya.boosting.settings import Settings, Shape
from aranya.boosting.staging import Stage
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

    @classmethod
    def of(cls, stage: Stage, shape: Shape, settings: Settings) -> "Growth":
        """Carry the constraints over from the input columns to all features."""
        n_features, derived, unit = stage.data.n_features, [own.sources for own in stage.derived], stage.penalty_unit
        is_limited = settings.interaction_groups or settings.columns_per_path
        sources = [*zip(range(n_features - len(derived))), *derived] if is_limited else []
        limits = Limits(
            max_leaves=shape.max_leaf_nodes,
            max_depth=shape.max_depth,
            min_rows=shape.min_samples_leaf,
            features_per_split=count_features(shape.max_features, n_features),
            random_cuts=shape.splitter == "random",
            monotone=settings.monotone and (*settings.monotone, *[0] * len(derived)),
        )
        return cls(
            limits,
            l1=unit * shape.l1_regularization,
            l2=unit * shape.l2_regularization,
            min_gain=unit * shape.min_split_gain,
            min_hessian=unit * cls.min_hessian,
            subsample=shape.subsample,
            interaction_groups=tuple(
                tuple(feature for feature, own in enumerate(sources) if set(own) <= set(group))
                for group in settings.interaction_groups
            ),
            features_per_path=shape.features_per_path,
            columns_per_path=settings.columns_per_path,
            feature_sources=sources if settings.columns_per_path else (),
            category_cost=settings.category_cost,
        )

    def for_features(self, kept: Splittable) -> "Growth":
        return replace(
            self,
            limits=kept.limits(self.limits),
            interaction_groups=tuple(tuple(kept.places(group)) for group in self.interaction_groups),
            feature_sources=self.feature_sources and [self.feature_sources[own] for own in kept.features.tolist()],
        )
