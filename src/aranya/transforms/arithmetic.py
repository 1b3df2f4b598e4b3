"""The sum, difference, product or ratio of two columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aranya.data.column import Column
from aranya.data.expression import Columns, Expression, Values
from aranya.data.feature import Filler
from aranya.data.rows import Rows
from aranya.data.schema import Schema
from aranya.transforms.fitting import Specified, columns_around
from aranya.transforms.target_encoder import TargetEncoder

_SIGNS = {"sum": " + ", "difference": " − ", "product": " × ", "ratio": " / "}
_FUNCTIONS: dict[str, np.ufunc] = {"sum": np.add, "difference": np.subtract, "product": np.multiply, "ratio": np.divide}


@dataclass(frozen=True)
class Arithmetic(Specified):
    """Where there is no answer, as for 0 / 0, it is missing."""

    sources: tuple[int, ...]
    operation: str

    tag = "arithmetic"
    stored = "sources operation"
    spec_kinds = tuple(_SIGNS)
    columns_needed = "two columns of numbers"

    @classmethod
    def accepts(cls, columns: Sequence[Column]) -> bool:
        return len(columns) == 2 and all(column.kind != "category" for column in columns)

    @classmethod
    def fit(
        cls, kind: str, sources: tuple[int, ...], rows: Rows, encoder: TargetEncoder
    ) -> Iterator[tuple[Self, np.ndarray]]:
        yield cls(sources, kind), combined(kind, *(rows.features[:, source] for source in sources))

    @classmethod
    def entry_for(cls, feature_name: str, schema: Schema) -> list[str | int] | None:
        for operation, sign in _SIGNS.items():
            if columns := columns_around(sign, feature_name, schema.names):
                return [operation, *columns]
        return None

    def describe(self, names: Sequence[str]) -> str:
        return _SIGNS[self.operation].join(names[source] for source in self.sources)

    def suits(self, columns: Sequence[Column]) -> bool:
        return self.operation in _SIGNS and self.accepts(columns)

    def expression(self) -> Expression:
        first = Columns(self.sources[:1])
        second: Values = Columns(self.sources[1:])
        # An optimiser would drop the `+ 0.0` that `combined` has for this.
        return _FUNCTIONS[self.operation](first, np.where(second == 0, abs(second), second))

    @classmethod
    def filler(cls, features: dict[int, Self], n_columns: int, n_derived: int) -> Filler:
        """One call for each operation, which matters for single rows."""
        by_operation = defaultdict(list)
        for place, feature in features.items():
            by_operation[feature.operation].append((place, *feature.sources))
        batches = {operation: np.array(entries).T for operation, entries in by_operation.items()}

        def fill(inputs: np.ndarray, derived: np.ndarray) -> None:
            for operation, (places, firsts, seconds) in batches.items():
                derived[:, places] = combined(operation, inputs[:, firsts], inputs[:, seconds])

        return fill

    @property
    def is_additive(self) -> bool:
        return self.operation in ("sum", "difference")


def combined(operation: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # adding 0 makes -0 into 0, or equal rows could have opposite ratios
        values = np.add(second, 0.0, dtype=np.float64)
        return _FUNCTIONS[operation](first, values, out=values)
