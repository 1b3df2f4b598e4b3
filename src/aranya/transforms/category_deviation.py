"""A number less its mean in the row's category."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aranya.data.column import Column
from aranya.data.expression import Columns, Expression, LevelCode, Take
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.transforms.fitting import Specified, columns_around
from aranya.transforms.target_encoder import TargetEncoder, on_grid
from aranya.transforms.target_encoding import combine_levels

_SIGN = " − its mean by "


@dataclass(frozen=True, eq=False)
class AgainstCategory(Specified):
    sources: tuple[int, ...]  # the number, then the category
    means: np.ndarray  # for each level, and last for missing values and unseen levels

    tag = "against category"
    stored = "sources means"
    spec_kinds = ("against",)
    columns_needed = "a column of numbers and then one of categories"

    @classmethod
    def accepts(cls, columns: Sequence[Column]) -> bool:
        return [column.kind == "category" for column in columns] == [False, True]

    @classmethod
    def fit(
        cls, kind: str, sources: tuple[int, ...], rows: Rows, encoder: TargetEncoder
    ) -> Iterator[tuple[Self, np.ndarray]]:
        number, category = sources
        n_levels = len(encoder.schema.columns[category].levels)
        levels = combine_levels(rows.features, [category], [n_levels])

        def sum_by_level(amounts: np.ndarray) -> np.ndarray:
            sums = np.bincount(levels, on_grid(amounts, rows.communicator), n_levels + 1)
            return rows.communicator.sum(sums.astype(np.float64))

        values = rows.features[:, number].astype(np.float64)
        known = np.abs(values) < 1e150
        weights = known * (1.0 if rows.weight is None else rows.weight)
        sums = sum_by_level(np.where(known, values, 0) * weights)
        sizes = sum_by_level(weights)
        overall_mean = sums.sum() / (sizes.sum() or 1)
        feature = cls(sources, np.where(sizes > 0, sums / np.where(sizes > 0, sizes, 1), overall_mean))
        yield feature, feature.compute(rows.features)

    @classmethod
    def entry_for(cls, feature_name: str, schema: Schema) -> list[str | int] | None:
        columns = columns_around(_SIGN, feature_name, schema.names)
        return ["against", *columns] if columns else None

    def describe(self, names: Sequence[str]) -> str:
        return _SIGN.join(names[source] for source in self.sources)

    def suits(self, columns: Sequence[Column]) -> bool:
        is_whole = self.accepts(columns) and self.means.shape == (len(columns[1].levels) + 1,)
        return bool(is_whole and self.means.dtype == np.float64 and np.isfinite(self.means).all())

    def expression(self) -> Expression:
        return Columns(self.sources[:1]) - Take(self.means, LevelCode(self.sources[1], len(self.means) - 1))

    def compute(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, self.sources[0]] - self.means[combine_levels(inputs, self.sources[1:], [len(self.means) - 1])]

    def recoded(self, new_codes: Mapping[int, np.ndarray]) -> Self:
        if (codes := new_codes.get(self.sources[1])) is None:
            return self
        means = np.full(codes[-1] + 1, self.means[-1])
        means[codes] = self.means
        return replace(self, means=means)

    @property
    def is_additive(self) -> bool:
        return True
