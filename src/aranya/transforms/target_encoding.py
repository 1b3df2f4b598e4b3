"""A number that is looked up by the levels of one category column, or of several. `target_encoder.py` learns it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from aranya import _core
from aranya.data.column import Column
from aranya.data.evaluator import look_up
from aranya.data.expression import Expression, LevelCode, LookUp
from aranya.data.feature import Derived, Filler


@dataclass(frozen=True, eq=False)
class TargetEncoding(Derived):
    sources: tuple[int, ...]
    level_counts: tuple[int, ...]
    label: str
    keys: np.ndarray  # sorted; see `combine_levels`
    values: np.ndarray
    default: float  # for the combinations that are not listed

    tag = "level statistic"
    stored = "sources level_counts label keys values default"
    sees_target = True
    is_fitted_per_fold = True

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.label} by {' and '.join(names[source] for source in self.sources)}"

    def suits(self, columns: Sequence[Column]) -> bool:
        keys = self.keys
        n_combinations = math.prod(len(column.levels) + 1 for column in columns)
        return bool(
            all(column.kind == "category" for column in columns)
            and self.level_counts == tuple(len(column.levels) for column in columns)
            and all(type(count) is int for count in self.level_counts)
            and (isinstance(self.label, str) and isinstance(self.default, Real))
            and (keys.dtype.kind == "i" and (self.values.dtype.kind == "i" or self.values.dtype == np.float64))
            and (keys.ndim == 1 and keys.shape == self.values.shape and (keys[1:] > keys[:-1]).all())
            and (len(keys) > 0 and 0 <= int(keys[0]) <= int(keys[-1]) < n_combinations < 2**63)
        )

    def expression(self) -> Expression:
        key, *others = map(LevelCode, self.sources, self.level_counts)
        for code in others:
            key = key * (code.n_levels + 1) + code
        return LookUp(key, self.keys.astype(np.int64), self.values.astype(np.float64), self.default)

    @classmethod
    def filler(cls, features: dict[int, Self], n_columns: int, n_derived: int) -> Filler:
        """Encodings with the same keys share one lookup."""
        tables: defaultdict[object, dict[int, TargetEncoding]] = defaultdict(dict)
        for place, feature in features.items():
            tables[feature.sources, feature.keys.tobytes()][place] = feature
        lookup = _core.LevelLookup(n_columns, n_derived)
        for table in tables.values():
            values = np.column_stack([np.append(feature.values, feature.default) for feature in table.values()])
            lookup.add_table(table[min(table)], values, list(table))
        return lambda inputs, derived: lookup.fill(inputs, derived.T)

    @property
    def role(self) -> Hashable:
        return self.tag, self.sources, self.label

    def extended_by(self, later: Self) -> Self:
        """Take the values of the levels that only a later fit has seen."""
        keys, places = np.unique(np.append(self.keys, later.keys), return_index=True)
        return replace(self, keys=keys, values=np.append(self.values, later.values)[places])

    def recoded(self, new_codes: Mapping[int, np.ndarray]) -> Self:
        counts = []
        digits = []
        for source, count, old_codes in zip(self.sources, self.level_counts, self._codes_of(self.keys), strict=True):
            codes = new_codes.get(source, np.arange(count + 1))
            counts.append(int(codes[-1]))
            digits.append(codes[old_codes])
        keys = np.ravel_multi_index(digits, [count + 1 for count in counts])
        return replace(self, level_counts=tuple(counts), keys=keys.astype(np.int64))

    def levels_across(self, threshold: float, columns: Sequence[Column]) -> tuple[list[Any], bool]:
        if len(columns) == 1:
            goes_left = look_up(np.arange(self.level_counts[0] + 1), self.keys, self.values, self.default) <= threshold
            return [columns[0].levels[code] for code in np.flatnonzero(goes_left != goes_left[-1])], bool(goes_left[-1])
        unseen_go_left = bool(self.default <= threshold)
        keys = self.keys[(self.values <= threshold) != unseen_go_left]
        levels = [
            np.array([*column.levels[:count], None], object)[codes]
            for column, count, codes in zip(columns, self.level_counts, self._codes_of(keys), strict=True)
        ]
        return list(zip(*levels, strict=True)), unseen_go_left

    def mention(self, names: Sequence[str]) -> None:
        return None

    @classmethod
    def remark(cls, features: Sequence[Self], partners: str) -> str:
        return "; also target statistics per category" + (f" and per pair with {partners}" if partners else "")

    def _codes_of(self, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        """Undo `combine_levels`."""
        return np.unravel_index(keys, [count + 1 for count in self.level_counts])


def combine_levels(inputs: np.ndarray, sources: Sequence[int], level_counts: Sequence[int]) -> np.ndarray:
    """Read the columns' codes as the digits of one number. A missing value is the digit after the last level."""
    keys = np.fmin(inputs[:, sources[0]], level_counts[0]).astype(np.int64)
    for source, count in zip(sources[1:], level_counts[1:], strict=True):
        keys *= count + 1
        keys += np.fmin(inputs[:, source], count).astype(np.int64)
    return keys
