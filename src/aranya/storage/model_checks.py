"""Checks that a model's parts agree with each other. Each raises ValueError with the cause."""

import dataclasses
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from aranya.data.groups import MOST_KEY_COLUMNS
from aranya.data.schema import Schema
from aranya.growth.sampling import Sampling
from aranya.model.ensemble import Ensemble
from aranya.model.history import History, TrainingFile
from aranya.model.intervals import Intervals
from aranya.model.leaf_targets import LeafTargets
from aranya.model.links import LINKS
from aranya.model.members import Members
from aranya.model.model import Model, Task
from aranya.model.profile import Profile
from aranya.model.terms import DampedTrend, GroupIntercept, Offset, Term, Trend, columns_read
from aranya.storage.checks import check_array, check_features, check_finite, check_trees, is_index, require


def check_model(model: Model) -> None:
    require(isinstance(model.schema, Schema), "a fitted model has no schema")
    require(isinstance(model.history, History), "a fitted model has no history")
    has_parts = (
        isinstance(model.ensemble, Ensemble)
        if model.members is None
        else isinstance(model.members, Members) and model.ensemble is None
    )
    require(has_parts, "a fitted model has neither an ensemble nor members, or both")
    is_plain = model.combine in ("sum", "mean", "median") and all(map(_is_finite, model.quantiles))
    are_flags = type(model.needs_offset) is bool and type(model.decision_rule.has_pos_label) is bool
    require(is_plain and are_flags, "a model's settings are malformed")
    require(_is_finite(model.decision_scale) and model.decision_scale > 0, "a model's scale is not positive")
    require((model.votes is None) == (model.combine != "median"), "only a median has votes")
    if model.votes is not None:
        check_finite(model, "votes", len(model.baseline))
    _check_targets(model)
    _check_decision_rule(model)
    level_counts = model.schema.level_counts
    n_columns = len(model.schema.columns)
    if model.ensemble:
        _check_reads(model.ensemble, level_counts, n_columns)
        if model.history.leaf_shares is not None:
            check_trees(model.member_trees)
    if model.intervals is not None:
        require(isinstance(model.intervals, Intervals), "the prediction intervals are malformed")
        _check_reads(model.intervals.spread, np.append(level_counts[:n_columns], 0), n_columns + 1)
    if (kept := model.output.leaf_targets) is not None:
        forest = model.tree_sum
        is_whole = isinstance(kept, LeafTargets) and forest and forest.n_outputs == 1
        require(is_whole and len(kept.leaves) == len(model.member_trees), "the leaves' targets don't match the trees")
        require((kept.leaves.max(axis=1) <= model.member_trees.sizes // 2).all(), "a target's leaf is out of range")
    if profile := model.history.profile:
        require(len(profile.missing) <= n_columns, "the profile doesn't match the columns")
    if samplings := model.history.samplings:
        require(sum(size for size, _ in samplings) == len(model.member_weights), "the samples don't match the members")
        widths = {width for _, sampling in samplings for width in (sampling.n_features, sampling.features_drawn)}
        require(max(widths) == n_columns, "the samples don't match the columns")


def _check_targets(model: Model) -> None:
    require(
        type(model.classes) is tuple and bool(model.classes) == (model.task is Task.classification),
        "the classes don't match the task",
    )
    for labels in model.classes:
        is_vector = isinstance(labels, np.ndarray) and labels.ndim == 1
        require(is_vector and 0 < len(labels) == len(set(labels.tolist())), "the classes are not distinct labels")
    outputs = 1 if model.votes is not None else len(model.baseline)
    if model.has_labels:
        require(
            [labels.tolist() for labels in model.classes] == [[0, 1]] * outputs, "the labels don't match the outputs"
        )
    elif model.classes:
        columns = LINKS[model.link](np.zeros((1, outputs))).shape[1]
        require(columns == sum(map(len, model.classes)), "the number of classes doesn't match the trees' outputs")
    targets = [len(model.classes)] if model.classes else [outputs, 1] if model.combine == "sum" else [outputs]
    require(
        is_index(model.n_targets, np.inf) and model.n_targets in targets,
        "the number of targets doesn't match the classes or trees",
    )


def _check_decision_rule(model: Model) -> None:
    require(is_index(model.positive_class, 2), "the positive class is not 0 or 1")
    if model.threshold is not None:
        require(_is_finite(model.threshold) and 0 <= model.threshold <= 1, "the threshold is not between 0 and 1")
        require({*map(len, model.classes)} == {2}, "only a classifier of two classes has a threshold")


def _check_reads(ensemble: Ensemble, level_counts: np.ndarray, n_columns: int) -> None:
    check_features(ensemble, level_counts)
    require(type(ensemble.terms) is tuple, "an ensemble's terms are malformed")
    for term in ensemble.terms:
        is_term = isinstance(term, Term) and all(is_index(column, n_columns) for column in columns_read(term))
        require(
            is_term and (term.output is None or is_index(term.output, ensemble.n_outputs)),
            "an offset or a trend is out of range",
        )


def check_members(members: Members) -> None:
    count = len(members.estimators)
    columns = members.columns
    check_finite(members, "weights", count)
    is_whole = (
        count > 0 and len(check_finite(members, "baseline", None)) > 0 and (columns is None or len(columns) == count)
    )
    require(
        is_whole and members.link in LINKS and _is_finite(members.divisor) and members.divisor > 0,
        "the members are malformed",
    )


def check_history(history: History) -> None:
    texts = (history.method, history.criterion, history.importance, history.measure, *history.targets)
    curves = (
        history.training_curve,
        history.validation_curve,
        history.oob_losses,
        history.oob_improvements,
        history.oob_curve,
        *(history.validation_scores or {}).values(),
        *(curve for by_metric in (history.eval_scores or {}).values() for curve in by_metric.values()),
    )
    require(
        all(isinstance(text, str) for text in texts)
        and all(curve is None or (isinstance(curve, np.ndarray) and curve.dtype.kind == "f") for curve in curves)
        and all(isinstance(values, Mapping) for values in (history.settings, history.choices or {}))
        and all(is_index(first, np.inf) and isinstance(tree, Mapping) for first, tree in history.tree_parameters)
        and all(is_index(size - 1, np.inf) and isinstance(drawn, Sampling) for size, drawn in history.samplings)
        and type(history.validation_is_loss) is bool
        and (history.tweedie_power is None or _is_finite(history.tweedie_power))
        and isinstance(history.file, TrainingFile)
        and all(isinstance(profile, Profile | None) for profile in (history.profile, history.score_profile)),
        "the record of a fit is malformed",
    )


def check_profile(profile: Profile) -> None:
    width = len(check_finite(profile, "missing", None))
    shape = (width, profile.edges.shape[-1])
    are_tables = all(table.dtype.kind == "f" and table.shape == shape for table in (profile.edges, profile.under))
    are_shares = all(
        is_index(at, width) and all(map(_is_finite, shares.values())) for at, shares in profile.levels.items()
    )
    require(is_index(profile.n_rows, np.inf) and are_tables and are_shares, "the profile of the rows is malformed")


def check_intervals(intervals: Intervals) -> None:
    ratios = check_finite(intervals, "ratios", None)
    shares = check_finite(intervals, "shares", len(ratios))
    are_sorted = len(ratios) > 0 and (np.diff(ratios) >= 0).all() and (np.diff(shares) >= 0).all()
    is_whole = isinstance(intervals.spread, Ensemble) and intervals.floor in (0, -np.inf)
    require(are_sorted and is_whole, "the prediction intervals are malformed")
    if intervals.is_under is not None:
        check_array(intervals, "is_under", "b", len(ratios))


def check_leaf_targets(kept: LeafTargets) -> None:
    n_rows = len(check_finite(kept, "targets", None))
    leaves = check_array(kept, "leaves", "i", None, n_rows)
    are_ordered = leaves.size > 0 and leaves.min() >= 0 and (np.diff(kept.targets) >= 0).all()
    are_numbered = np.array_equal(np.sort(check_array(kept, "row_numbers", "i", n_rows)), np.arange(n_rows))
    are_weights = kept.weights is None or (check_finite(kept, "weights", n_rows) >= 0).all()
    require(are_ordered and are_numbered and are_weights, "the leaves' targets are malformed")


def check_term(term: Offset | Trend) -> None:
    numbers = [term.mean, term.factor] if isinstance(term, Offset) else dataclasses.astuple(term)
    require(
        all(map(_is_finite, numbers)) and (isinstance(term, Offset) or term.reach > 0),
        "an offset or a trend is malformed",
    )


def check_damped_trend(trend: DampedTrend) -> None:
    is_finite = all(map(_is_finite, (trend.last, trend.slope, trend.reach, trend.gain)))
    require(is_finite and trend.reach > 0, "a trend is malformed")


def check_group_intercept(term: GroupIntercept) -> None:
    keys = term.keys
    has_keys = isinstance(keys, np.ndarray) and keys.dtype == np.float64 and type(term.key_columns) is tuple
    has_keys = has_keys and keys.shape[1:] == (len(term.key_columns),) and bool(np.isfinite(keys).all())
    has_numbers = _is_finite(term.gain) and (term.last is None or _is_finite(term.last))
    require(has_keys and has_numbers and len(term.key_columns) <= MOST_KEY_COLUMNS, "a series' level is malformed")
    check_finite(term, "intercepts", len(keys) + 1)


def check_loss(loss: Any) -> None:
    settings = [value for field in dataclasses.astuple(loss) for value in (field if np.ndim(field) else [field])]
    require(all(isinstance(value, Real) for value in settings), "a loss has a setting that is not a number")


def _is_finite(number: Any) -> bool:
    return isinstance(number, Real) and bool(np.isfinite(float(number)))
