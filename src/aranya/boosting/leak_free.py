"""A fitted model's features for rows that it may have been fitted on.

A target encoding, linear score or text score holds a little of each training row's own target, and a model keeps no
record of its rows. So each is learnt again from the given rows. If the model's values could be holding those rows'
targets, refitted leaves and a warm start's new trees get out-of-fold values in their place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from aranya.boosting.preparation import plan_target_encoding
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.texts import learn_texts
from aranya.data.communicator import Communicator
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.feature import Derived
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.transforms.target_encoder import TargetEncoder, on_grid

FeatureValues = tuple[Derived, np.ndarray]  # a feature, and its values for the training rows

_LEAK_SIGMAS = 3.0


def features_that_saw_targets(schema: Schema, used: np.ndarray) -> dict[int, Derived]:
    """Return those among the `used` features, by their numbers."""
    numbered = enumerate(schema.derived, len(schema.columns))
    return {number: feature for number, feature in numbered if feature.sees_target and number in used}


def leak_free_features(problem: Problem, settings: Settings, used: np.ndarray) -> Matrix:
    """Return all that `problem.previous` reads of the rows, with no row's own target in the `used` features."""
    schema = problem.schema
    table = problem.derive(schema, problem.rows)
    suspects = features_that_saw_targets(schema, used)
    if not suspects:
        return table
    features = list(suspects.values())
    encoded = tuple(dict.fromkeys(feature.sources for feature in features if feature.is_fitted_per_fold))
    encoder = replace(plan_target_encoding(problem, settings), sources=encoded)
    relearnt = list(learnt_again(problem, settings, encoder))
    for text in learn_texts(problem, settings, encoder, tries_categories=False)[1]:
        relearnt += text.pairs
    for number, (_, values) in zip(suspects, leak_free_values(problem, features, relearnt), strict=True):
        if isinstance(table, DiskMatrix):
            table = table.with_columns([number], values)
        else:
            table[:, number] = values
    return table


def learnt_again(problem: Problem, settings: Settings, encoder: TargetEncoder) -> Iterator[FeatureValues]:
    """Yield the target encodings and linear scores that the problem's rows give, with their out-of-fold values."""
    yield from encoder.fit(problem.rows)
    for spec in settings.derived_features or ():
        if spec.sees_target:
            yield from spec.fit(encoder, problem.rows)


def leak_free_values(
    problem: Problem, features: Sequence[Derived], relearnt: Sequence[FeatureValues], *, learns_new_levels: bool = False
) -> list[FeatureValues]:
    """Return a model's features, each with values for the problem's rows that hold no row's own target."""
    found = list(zip(features, problem.derived_values(features, problem.rows).T, strict=True))
    for place, (feature, stored) in enumerate(found):
        twins = [pair for pair in relearnt if feature.sees_target and pair[0].role == feature.role]
        if not twins:
            continue
        twin, out_of_fold = min(twins, key=lambda pair: len({*pair[0].sources} ^ {*feature.sources}))
        if learns_new_levels:
            feature = feature.extended_by(twin)
        extended, in_sample = problem.derived_values([feature, twin], problem.rows).T
        is_known = extended == stored  # a new level's value is from these rows alone
        values = out_of_fold.astype(np.float64)
        values[is_known] = _values_without_leaks(
            stored[is_known], in_sample[is_known], values[is_known], problem.rows.communicator
        )
        found[place] = (feature, values)
    return found


def _values_without_leaks(
    stored: np.ndarray, in_sample: np.ndarray, out_of_fold: np.ndarray, communicator: Communicator
) -> np.ndarray:
    """Choose a feature's values, from the model's and from those that these rows give in sample and out of fold."""
    n_rows = max(1, int(communicator.sum(len(stored))))

    def mean(values: np.ndarray) -> float:
        return float(communicator.sum(on_grid(values, communicator).sum())) / n_rows

    def variance(values: np.ndarray) -> float:
        return mean((values - mean(values)) ** 2)

    centred = out_of_fold - mean(out_of_fold)

    def residuals(values: np.ndarray) -> np.ndarray:
        """Return what a least-squares line in the out-of-fold values leaves."""
        values = values - mean(values)
        return values - centred * (mean(values * centred) / (variance(centred) or 1.0))

    if mean((stored - in_sample) ** 2) <= 1e-18 * variance(stored):  # these are the very rows that it was learnt from
        return out_of_fold
    # A leak makes the model's values go with each row's own effect on the feature, beyond what other rows explain.
    products = residuals(stored) * residuals(in_sample - out_of_fold)
    if not variance(in_sample) or n_rows * mean(products) ** 2 <= _LEAK_SIGMAS**2 * mean(products**2):
        return stored
    # The thresholds are on the scale of the first targets, which these may have left.
    sign = np.sign(mean((stored - mean(stored)) * in_sample))
    return mean(stored) + sign * np.sqrt(variance(stored) / variance(in_sample)) * centred
