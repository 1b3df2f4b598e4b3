"""The hyperparameters to try, scaled to the table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.boosting.params import BoosterParams
from aranya.boosting.settings import MemberSpec
from aranya.model.model import Task
from aranya.transforms.specs import FeatureSpec
from aranya.tuning import constants
from aranya.tuning.screening import FeatureSet, Findings
from aranya.tuning.table_size import TableSize
from aranya.tuning.trials import Search


def usual_candidates(search: Search, findings: Findings) -> list[MemberSpec]:
    """Return fewer, larger and faster-learning candidates as the table grows. Whatever the user gave binds all."""
    problem = search.problem
    settings = search.settings
    size = TableSize.of(problem)
    has_many_classes = problem.n_classes >= constants.MANY_OUTPUTS
    if findings.vector_leaves and has_many_classes and size.rows * size.outputs >= constants.MANY_CLASS_CELLS:
        options = _for_many_classes(problem.n_classes)
    else:
        # Where the rows to come differ from these, a lower learning rate gains nothing.
        min_speedup = 1.0 if search.validation.is_correlated else constants.MIN_SPEEDUP
        options = _scaled(size.with_vector_leaves() if findings.vector_leaves else size, problem.task, min_speedup)
        if findings.overfits_early and not settings.time_limit:
            del options[constants.DEEP_CANDIDATE : constants.DEEP_CANDIDATE + 1]
    if search.validation.is_unlike_training:
        leaf_share = constants.MAX_LEAF_SHARE if problem.n_classes else constants.ANCHOR_MAX_LEAF_SHARE
        min_rows = min(constants.ANCHOR_MIN_SAMPLES_LEAF, int(leaf_share * size.rows) + 1)
        options[0] |= constants.ANCHOR | {"min_samples_leaf": min_rows}
    if columns := settings.shared_params.columns_per_path:
        max_leaves = constants.LEAVES_PER_COLUMN**columns
        options = [option | {"max_leaf_nodes": min(max_leaves, option["max_leaf_nodes"])} for option in options]

    candidates: list[MemberSpec] = []
    for place, option in enumerate(options):
        # The further a set of features leads, the more candidates get it, so that the blend has the last word.
        threshold = constants.FEATURE_WEIGHTS[place] if len(options) > 1 else constants.LONE_FEATURE_WEIGHT
        features = [
            feature_spec
            for feature_set, weight in findings.feature_weights.items()
            if weight >= threshold
            for feature_spec in feature_set
        ]
        params = settings.booster_params(**option, vector_leaves=findings.vector_leaves)
        candidate = MemberSpec(params, settings.derived_features or tuple(features))
        if candidate not in candidates:
            candidates.append(candidate)
    return candidates


def more_candidates(usual: Sequence[MemberSpec], search: Search, findings: Findings) -> Iterator[MemberSpec]:
    """Yield the usual candidates, and then random variations of them, each with its own draw of derived features."""
    yield from usual
    settings = search.settings
    n_rows = search.problem.effective_rows
    random = np.random.RandomState(settings.shared_params.seed % 2**32)
    tried = list(usual)
    for number in range(constants.MAX_TRIALS - len(usual)):
        params = _mutated(usual[number % len(usual)].params, random)
        features = [
            feature_spec
            for feature_set, weight in findings.feature_weights.items()
            if random.rand() < weight
            for feature_spec in feature_set
        ]
        if findings.pairs and random.rand() < constants.MORE_PAIRS_CHANCE:
            features += [pair for pair in _drawn_pairs(findings.pairs, n_rows, random) if pair not in features]
        params = replace(params, **settings.hyperparameters)
        candidate = MemberSpec(params, settings.derived_features or tuple(features))
        if candidate not in tried:
            tried.append(candidate)
            yield candidate


def _drawn_pairs(pairs: FeatureSet, n_rows: int, random: np.random.RandomState) -> list[FeatureSpec]:
    """Draw a few pairs or many, from the best twice as many."""
    most = np.clip(constants.DRAWN_PAIR_CELLS // n_rows, constants.FEWEST_PAIRS, constants.MAX_PAIRS // 2)
    count = round(constants.FEWEST_PAIRS * (most / constants.FEWEST_PAIRS) ** random.rand())
    best = pairs[: 2 * count]
    return [best[place] for place in sorted(random.permutation(len(best))[:count])]


def _scaled(size: TableSize, task: Task, min_speedup: float) -> list[dict[str, Any]]:
    heaviness = max(1.0, size.work / constants.LIGHT_WORK)
    count = sum(size.work < max_work for max_work in constants.MAX_WORK)
    speedup = min(max(math.sqrt(math.sqrt(size.work / constants.LIGHT_WORK)), min_speedup), constants.MAX_SPEEDUP)
    # A round makes a tree for each output, so several outputs must learn faster still.
    speedup *= max(1.0, size.outputs / 4)
    growth = math.sqrt(max(1.0, size.rows / constants.ROWS_FOR_LARGER_TREES))
    min_l2 = size.rows / constants.ROWS_PER_UNIT_OF_L2 * (1 - 1 / heaviness)
    if task is Task.classification:
        min_l2 += (constants.CLASS_PRIOR_ROWS / size.rows) ** 2
    min_leaf_rows = 1
    if not size.newton_leaves:
        min_leaf_rows = min(round(1 / constants.MAX_LEAF_SHARE), int(constants.MAX_LEAF_SHARE * size.rows) + 1)
    options = []
    for place, option in enumerate(constants.CANDIDATES[:count]):
        # With no deep candidate beside it, the first is made a little larger.
        leaves = option["max_leaf_nodes"] * growth * (min(1.5, heaviness) if place == 0 else 1)
        min_rows = (1 if option.get("splitter") == "random" else constants.MIN_SAMPLES_LEAF) * growth
        scaled = {
            "learning_rate": round(min(constants.MAX_LEARNING_RATE, option["learning_rate"] * speedup), 3),
            "max_leaf_nodes": min(constants.MAX_LEAVES, int(leaves)),
            "min_samples_leaf": max(min_leaf_rows, int(min_rows)),
            "l2_regularization": round(max(min_l2, option.get("l2_regularization", 1.0)), 2),
        }
        options.append(option | scaled)
    return options


def _for_many_classes(n_classes: int) -> list[dict[str, Any]]:
    leaves = min(constants.LEAVES_PER_CLASS * n_classes, constants.MAX_LEAVES)
    return [
        {"min_samples_leaf": constants.MIN_SAMPLES_LEAF, **option, "max_leaf_nodes": leaves // number}
        for number, option in enumerate(constants.MANY_CLASS_CANDIDATES, 1)
    ]


def _mutated(params: BoosterParams, random: np.random.RandomState) -> BoosterParams:
    leaves, rows, l2, features, subsample = random.lognormal(0, constants.MUTATION, 5).tolist()
    share = params.max_features if isinstance(params.max_features, float) else 1.0
    return replace(
        params,
        max_leaf_nodes=int(np.clip((params.max_leaf_nodes or constants.MAX_LEAVES) * leaves, 3, constants.MAX_LEAVES)),
        min_samples_leaf=math.ceil(params.min_samples_leaf * max(rows, 1 / rows) - 0.5),
        l2_regularization=round(max(1.0, params.l2_regularization) * l2 * l2, 2),
        max_features=round(float(np.clip(share * math.sqrt(features), 0.1, 1)), 2),
        subsample=round(1 - 0.5 / (1 + subsample), 2),
        splitter=params.splitter if random.rand() < 0.5 else ("best", "random")[random.randint(2)],
    )
