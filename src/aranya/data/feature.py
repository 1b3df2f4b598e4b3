"""What a feature that is computed from the input columns must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol, Self, TypeAlias

import numpy as np

from aranya.data.column import Column
from aranya.graph import Graph

Filler: TypeAlias = Callable[[np.ndarray, np.ndarray], None]  # takes the inputs, and the derived features to write to


class GraphInputs(Protocol):
    """The input columns in an ONNX graph, each of shape (N, 1)."""

    def value(self, column: int) -> str:
        """A column of numbers or dates, as float64."""

    def code(self, column: int) -> str:
        """A category's index among its levels, as int64. Gaps and unseen levels come after the last."""


class Derived(ABC):
    """A new kind is one subclass, which is listed in `aranya.features.KINDS`."""

    tag: ClassVar[str]  # its name in a model file
    stored: ClassVar[str]  # and the fields that the file holds
    sources: tuple[int, ...]  # the input columns that it reads, and that get the credit for it

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str:
        """Name the feature, given the input columns' names."""

    @abstractmethod
    def compute(self, inputs: np.ndarray) -> np.ndarray:
        """Return its value for each row of the encoded inputs."""

    @abstractmethod
    def to_onnx(self, graph: Graph, inputs: GraphInputs) -> str:
        """As `compute`, in a graph."""

    @abstractmethod
    def suits(self, columns: Sequence[Column]) -> bool:
        """Whether fields that were read from a file are safe to compute with, given the source columns."""

    @classmethod
    def filler(cls, features: dict[int, Self], n_columns: int, n_derived: int) -> Filler:
        """Return a function that writes each of these features to its place. A kind may share work among them."""

        def fill(inputs: np.ndarray, derived: np.ndarray) -> None:
            for place, feature in features.items():
                derived[:, place] = feature.compute(inputs)

        return fill
