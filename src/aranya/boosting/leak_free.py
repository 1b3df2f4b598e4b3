"""A fitted model's features for rows that it may have been fitted on.

A target encoding, linear score or text score holds a little of each training row's own target, and a model keeps no
record of its rows. So each is learnt again from the given rows. If the model's values could be holding those rows'
targets, the leaves are fitted on out-of-fold values in their place.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from aranya.boosting.fold_builder import FeatureValues
from aranya.boosting.preparation import plan_target_encoding
from aranya.boosting.problem import Problem
from aranya.boosting.settings import Settings
from aranya.boosting.texts import learn_texts
from aranya.data.disk_matrix import DiskMatrix
from aranya.data.feature import Derived
from aranya.data.schema import Schema
from aranya.data.table import Matrix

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
    relearnt: defaultdict[Hashable, list[FeatureValues]] = defaultdict(list)
    for feature, out_of_fold in _learnt_again(problem, settings, list(suspects.values())):
        relearnt[feature.role].append((feature, out_of_fold))
    twins = {
        number: min(relearnt[feature.role], key=lambda pair: len({*pair[0].sources} ^ {*feature.sources}))
        for number, feature in suspects.items()
        if relearnt[feature.role]
    }
    twins_schema = replace(schema, derived=tuple(feature for feature, _ in twins.values()))
    in_sample = problem.derived_values(twins_schema, replace(problem.rows, features=table))
    for (number, (_, out_of_fold)), values in zip(twins.items(), in_sample.T, strict=True):
        leak_free = _values_without_leaks(table[:, number], values, out_of_fold)
        if isinstance(table, DiskMatrix):
            table = table.with_columns([number], leak_free)
        else:
            table[:, number] = leak_free
    return table


def _learnt_again(problem: Problem, settings: Settings, features: Sequence[Derived]) -> Iterator[FeatureValues]:
    """Yield features like these as the problem's rows give them, each with its out-of-fold values."""
    encoded = tuple(dict.fromkeys(feature.sources for feature in features if feature.is_fitted_per_fold))
    encoder = replace(plan_target_encoding(problem, settings), sources=encoded)
    yield from encoder.fit(problem.rows)
    for spec in settings.derived_features or ():
        if spec.sees_target:
            yield from spec.fit(encoder, problem.rows)
    for text in learn_texts(problem, settings, encoder, tries_categories=False)[1]:
        yield from text.pairs


def _values_without_leaks(stored: np.ndarray, in_sample: np.ndarray, out_of_fold: np.ndarray) -> np.ndarray:
    """Choose a feature's values, from the model's and from those that these rows give in sample and out of fold."""
    if np.abs(stored - in_sample).max() <= 1e-9 * np.ptp(stored):  # these are the very rows that it was learnt from
        return out_of_fold
    # A leak makes the model's values go with each row's own effect on the feature, beyond what other rows explain.
    products = _residuals(stored, out_of_fold) * _residuals(in_sample - out_of_fold, out_of_fold)
    if not np.ptp(in_sample) or products.sum() ** 2 <= _LEAK_SIGMAS**2 * (products * products).sum():
        return stored
    # The thresholds are on the scale of the first targets, which these may have left.
    sign = np.sign(((stored - stored.mean()) * in_sample).sum())
    return stored.mean() + sign * stored.std() / in_sample.std() * (out_of_fold - out_of_fold.mean())


def _residuals(response: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Return what a least-squares line leaves."""
    predictor = predictor - predictor.mean()
    slope = (response * predictor).sum() / ((predictor * predictor).sum() or 1.0)
    return response - response.mean() - slope * predictor
