"""How far some rows have moved from earlier ones, by the population stability index (PSI).

Each column is cut into the bins of the earlier rows' `Profile`. With the shares p of the earlier rows and q of the new
ones, PSI is the sum over the bins of (q - p) ln(q / p).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import chdtrc

from aranya.data.cells import Level, as_labels
from aranya.data.column import Column
from aranya.data.levels import MATCHERS
from aranya.data.table import Matrix, Table, column_of
from aranya.data.wording import format_cell, format_share, shortened
from aranya.model.model import Model
from aranya.model.profile import CUTS, MOST_LEVELS, SAMPLED_ROWS, Profile

LEAST_PSI = 0.1  # the customary line, under which a change is ignored
MOST_P_VALUE = 1e-4  # low, since each of many columns is tested
_NAMED_NEW_LEVELS = 10


class ColumnDrift(NamedTuple):
    """How one column, or the score, has moved. A figure that can't be known is NaN.

    Attributes
    ----------
    column : str
    psi : float
        The population stability index. By custom, under 0.1 is stable and over 0.25 is a large shift.
    has_drifted : bool
        Whether the PSI is at least 0.1, and far more than chance would give. Dates, the time and row ids may move.
    p_value : float
        The chance of so high a PSI if both sets of rows were drawn alike.
    missing_before, missing_now : float
        The share of missing values in the earlier rows, and in these.
    new_share : float
        The share of these rows whose category the earlier rows didn't have.
    new_levels : tuple
        The ten commonest of those categories.
    change : str
        The largest change, in words.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"city": ["Bonn", "Lyon"] * 50}, [0, 1] * 50)
    >>> city = aranya.explain.drift(model, {"city": ["Bonn", "Oslo", None, "Lyon"]})["city"]
    >>> city.new_levels, city.new_share, city.missing_now
    (('Oslo',), 0.25, 0.25)
    """

    column: str
    psi: float = np.nan
    has_drifted: bool = False
    p_value: float = np.nan
    missing_before: float = np.nan
    missing_now: float = np.nan
    new_share: float = np.nan
    new_levels: tuple[Level, ...] = ()
    change: str = ""


class Numbers(NamedTuple):
    """The earlier rows of a column of numbers or dates."""

    n_rows: int
    missing: float
    edges: np.ndarray
    under: np.ndarray  # the share of all rows at or under each edge

    @classmethod
    def stored(cls, profile: Profile, index: int) -> "Numbers":
        is_known = ~np.isnan(profile.edges[index])
        edges, firsts = np.unique(profile.edges[index, is_known], return_index=True)
        under = profile.under[index, is_known][firsts]
        return cls(min(profile.n_rows, SAMPLED_ROWS), float(profile.missing[index]), edges, under)

    @classmethod
    def of(cls, values: np.ndarray) -> "Numbers":
        known = np.sort(values[~np.isnan(values)])
        edges = known[(len(known) * CUTS).astype(np.intp)] if len(known) else known
        if len(edges) and known[0] < edges[0] == edges[1]:  # or a fall from so common a value would stay in its bin
            edges[0] = known[known < edges[0]][-1]
        edges = np.unique(edges)
        return cls(len(values), 1 - len(known) / len(values), edges, known.searchsorted(edges, "right") / len(values))


class Categories(NamedTuple):
    """The earlier rows of a column of categories."""

    n_rows: int
    missing: float  # NaN if it isn't known
    shares: Mapping[Level, float]  # of the commonest levels
    seen: frozenset[Level] | None  # all levels, if they are known

    @classmethod
    def stored(cls, profile: Profile, index: int, column: Column, is_trimmed: bool) -> "Categories":
        # A fit reads a rare phrase as missing, and a model drops the levels of a long list that it doesn't use.
        missing = np.nan if column.prose else float(profile.missing[index])
        seen = None if is_trimmed or column.prose else frozenset(column.levels)
        return cls(min(profile.n_rows, SAMPLED_ROWS), missing, profile.levels.get(index, {}), seen)

    @classmethod
    def of(cls, counts: Counter[Any]) -> "Categories":
        total = counts.total()
        levels = [(level, count) for level, count in counts.most_common() if level is not None]
        shares = {level: count / total for level, count in levels[:MOST_LEVELS] if count >= max(10, total / 200)}
        return cls(total, counts[None] / total, shares, frozenset(level for level, _ in levels))


def column_drifts(model: Model, X: Any, reference: Any = None) -> dict[int, ColumnDrift]:
    """Compare each column that the model reads with its training rows, or with the table `reference`."""
    schema = model.schema
    profile = model.history.profile
    now = _Rows(model, X)
    before = None if reference is None else _Rows(model, reference)
    drifts = {}
    for index, column in enumerate(schema.columns):
        if index in schema.ignored:
            continue
        is_stored = profile is not None and index < len(profile.missing)
        if before is None and not is_stored:
            drift = ColumnDrift(column.name)
        elif column.kind == "category":
            if before:
                levels = Categories.of(before.level_counts(index))
            else:
                assert profile is not None
                levels = Categories.stored(profile, index, column, index in schema.trimmed)
            drift = compare_categories(column.name, levels, now.level_counts(index, levels.shares))
        else:
            if before:
                numbers = Numbers.of(column_of(before.inputs, index))
            else:
                assert profile is not None
                numbers = Numbers.stored(profile, index)
            drift = compare_numbers(column, numbers, column_of(now.inputs, index))
        drifts[index] = drift._replace(has_drifted=False) if may_move(model, index) else drift
    return drifts


def may_move(model: Model, index: int) -> bool:
    """Whether a column's change is no drift: it is a date or the time, or the fit left it out, as it does row ids."""
    column = model.schema.columns[index]
    members = (model.history.choices or {}).get("members", ())
    is_left_out = any({index, column.name} & set(member.get("ignored_features", ())) for member in members)
    return is_left_out or column.kind == "datetime" or column.name == model.history.time_column


class _Rows:
    """A table as a model reads it, but with unseen categories apart from missing values."""

    def __init__(self, model: Model, X: Any) -> None:
        self._table = Table(X)
        self._columns = model.schema.columns
        self._places = model.schema.find_columns(self._table, model.name)
        self.inputs = model.encode_inputs(X)

    def level_counts(self, index: int, more_levels: Mapping[Level, float] | None = None) -> Counter[Any]:
        """Count rows by their level as the model or `more_levels` spells it, with None for missing values."""
        column = self._columns[index]
        levels = list(dict.fromkeys([*column.levels, *(more_levels or ())]))
        matcher = MATCHERS["likeness" if column.matching == "likeness" else "equality"](levels)
        labels = as_labels(self._table.cells(self._places[index]))
        counts: Counter[Any] = Counter({None: int(np.count_nonzero(labels.codes < 0))})
        for level, count in zip(labels.levels, labels.counts().tolist(), strict=True):
            if count:
                code = matcher.code_of(level)
                counts[level if code is None else levels[code]] += count
        return counts


def compare_numbers(column: Column, before: Numbers, values: np.ndarray) -> ColumnDrift:
    n_missing = np.count_nonzero(np.isnan(values))
    missing = float(n_missing / len(values))
    n_under = [np.count_nonzero(values <= edge) for edge in before.edges]  # for so few, quicker than a search
    counts = np.diff([0, *n_under, len(values) - n_missing])
    shares = np.append(counts / len(values), missing)
    expected = np.append(np.diff([0, *before.under, 1 - before.missing]), before.missing)

    changes = [("missing", before.missing, missing)]
    for edge, was_under, under in zip(before.edges, before.under, shares.cumsum(), strict=False):
        was_over = 1 - before.missing - was_under
        over = 1 - missing - under
        is_flag = column.kind == "boolean"
        changes.append(("True" if is_flag else f"over {format_cell(column, edge)}", was_over, over))
        changes.append(("False" if is_flag else f"at most {format_cell(column, edge)}", was_under, under))
        if is_flag:
            break
    rises = [change for change in changes if change[2] > change[1]]  # tell of the side that has become commoner
    drift = _drift(column.name, expected, shares, before.n_rows, len(values), rises)
    return drift._replace(missing_before=before.missing, missing_now=missing, new_share=0.0)


def compare_categories(name: str, before: Categories, counts: Counter[Any]) -> ColumnDrift:
    """The bins are the commonest levels, missing values, and all else, which new levels are part of."""
    total = counts.total()
    missing = counts[None] / total
    changes = [(shortened(str(level), 60), share, counts[level] / total) for level, share in before.shares.items()]
    if not np.isnan(before.missing):
        changes.append(("missing", before.missing, missing))
    expected, shares = (np.array([change[place] for change in changes]) for place in (1, 2))
    changes.append(("a rare or new category", 1 - expected.sum(), 1 - shares.sum()))
    expected = np.append(expected, changes[-1][1])
    shares = np.append(shares, changes[-1][2])
    drift = _drift(name, expected, shares, before.n_rows, total, changes)
    drift = drift._replace(missing_before=before.missing, missing_now=missing)
    if before.seen is None:
        return drift
    new = {level: count for level, count in counts.most_common() if level is not None and level not in before.seen}
    return drift._replace(new_share=sum(new.values()) / total, new_levels=tuple(new)[:_NAMED_NEW_LEVELS])


def _drift(
    name: str,
    before: np.ndarray,
    now: np.ndarray,
    n_before: int,
    n_now: int,
    changes: Sequence[tuple[str, float, float]],
) -> ColumnDrift:
    """Take the bins' shares, the numbers of rows, and some statements with their shares before and now."""
    least = 0.5 / min(n_before, n_now)  # an empty bin counts as half a row of the smaller table
    n_bins = np.count_nonzero(np.maximum(before, now) > 1e-12)
    before = np.maximum(before, least)
    now = np.maximum(now, least)
    psi = round(float(np.sum((now - before) * np.log(now / before))), 15)
    # Between two samples of one population, this multiple of the PSI is about chi-squared.
    p_value = float(chdtrc(max(n_bins - 1, 1), psi / (1 / n_before + 1 / n_now)))
    statement, was, share = max(changes, key=lambda change: abs(change[2] - change[1]), default=("", 0.0, 0.0))
    was, share = np.clip([was, share], 0, 1).round(12)
    change = f"{name} is {statement} in {format_share(share)} of these rows, against {format_share(was)} before"
    return ColumnDrift(
        name, psi, psi >= LEAST_PSI and p_value < MOST_P_VALUE, p_value, change=change * bool(share != was)
    )


def are_training_rows(model: Model, inputs: Matrix) -> bool:
    """Whether they are as many as those, and spread just as they were."""
    if (profile := model.history.profile) is None or profile.n_rows != inputs.shape[0]:
        return False
    return not scipy.sparse.issparse(inputs) and profile.describes(model.schema, inputs)
