"""The shapes that a long `time_limit` tries after the usual ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aranya.boosting.auto.features import Findings
from aranya.boosting.auto.recipe import Plan
from aranya.boosting.settings import Settings, Shape

_DRAWS = 200
_LEAVES = (4, 6, 10, 16, 24, 40, 64, 100, 160, 255)


def more_shapes(plan: Plan, findings: Findings | None, settings: Settings) -> Iterator[Shape]:
    """Yield the plan's shapes, and then others drawn at random, each with its own draw of the derived features."""
    yield from plan.shapes
    random, seen, base = np.random.RandomState(settings.seed % 2**32), list(plan.shapes), plan.shapes[0]
    for _ in range(_DRAWS):
        leads = findings.leads if findings else {}
        groups = [group for group, lead in leads.items() if random.rand() < np.clip(0.5 + 0.3 * lead, 0, 0.85)]
        is_random = random.rand() < 0.6
        shape = replace(
            base,
            learning_rate=round(base.learning_rate * (1.0 if is_random else 0.7), 3),
            max_leaf_nodes=int(
                random.choice(_LEAVES[2 * is_random :]) + random.randint(3)
            ),  # which also varies the draws
            min_samples_leaf=base.min_samples_leaf * int(random.choice([1, 1, 2] if is_random else [1, 3, 8])),
            l2_regularization=float(random.choice([0.1, 1, 3, 10])),
            subsample=float(random.choice([0.5, 0.7, 0.9])),
            max_features=float(random.choice([0.4, 0.7, 1.0] if is_random else [0.15, 0.3, 0.6])),
            splitter="random" if is_random else "best",
            features_per_path=[None, None, None, 2, 3][random.randint(5)] if not plan.size.ranks else None,
            derived_features=tuple(own for group in groups for own in group),
        )
        if (shape := replace(shape, **settings.shape)) not in seen:
            seen.append(shape)
            yield shape
