"""What is known of some rows beside their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aranya.data.table import Matrix, stacked
from aranya.data.target_names import in_fitted_order
from aranya.data.targets import read_groups, read_offset, read_weights
from aranya.data.wording import format_count, format_list
from aranya.evaluation.timeline import Timeline
from aranya.model.links import exp
from aranya.model.model import Model
from aranya.model.terms import Offset, add_terms


@dataclass(frozen=True, eq=False)
class Truth:
    """`y` has a column per target, or else the duration and the event."""

    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None
    offset: np.ndarray | None = None  # as it was given beside the table
    start: np.ndarray | None = None  # that, with the exposure and offset columns: the raw scores before any learning
    timeline: Timeline | None = None
    stamps: np.ndarray | None = None  # as the timeline reads them

    @classmethod
    def read(cls, model: Model, inputs: Matrix, y: Any, weights: Any, groups: Any, offset: Any) -> "Truth":
        """Check what a user gave."""
        n_rows = inputs.shape[0]
        y = model.output.read_targets(in_fitted_order(y, model.history.targets), n_rows)
        if y.shape[1] != (expected := model.n_targets) and not model.task.is_censored:
            raise ValueError(
                f"y has {format_count(y.shape[1], 'column')}, but the model has {format_count(expected, 'target')}."
            )
        for labels, classes in zip(y.T, model.classes, strict=False):
            if set(labels.tolist()).isdisjoint(classes.tolist()):
                listed = format_list([*map(repr, classes.tolist())], 10)
                raise ValueError(f"y has none of the model's classes, which are {listed}.")
        weights = read_weights(weights, n_rows)
        truth = cls(
            y,
            np.ones(n_rows) if weights is None else weights,
            None if groups is None else read_groups(groups, n_rows),
            None if offset is None else read_offset(offset, n_rows, len(model.baseline)),
        )
        return truth.beside(model, inputs, Timeline.find(model, inputs))

    def beside(self, model: Model, inputs: Matrix, timeline: Timeline | None) -> "Truth":
        """Add what the table tells."""
        terms = tuple(term for term in model.terms if isinstance(term, Offset))
        start = None
        if terms or self.offset is not None:
            start = add_terms(terms, inputs, np.zeros((len(self.y), len(model.baseline))))
            start += 0 if self.offset is None else self.offset.reshape(len(start), -1)
        return replace(self, start=start, timeline=timeline, stamps=timeline.read(inputs) if timeline else None)

    def take(self, rows: np.ndarray) -> "Truth":
        arrays: dict[str, Any] = {name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **arrays)

    @classmethod
    def joined(cls, parts: Sequence["Truth"]) -> "Truth":
        """One after the other. The timeline is lost unless they agree on it."""
        if len({part.timeline for part in parts}) > 1:
            parts = [replace(part, timeline=None, stamps=None) for part in parts]
        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        arrays: dict[str, Any] = {name: stacked([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **arrays)

    def exposure(self, model: Model, target: int = 0) -> np.ndarray:
        """Return what each prediction is in proportion to, which is 1 unless the model has a log link."""
        return exp(self.start[:, target]) if self.start is not None and model.link == "exp" else np.ones(len(self.y))


def class_codes(labels: np.ndarray, classes: list[Any]) -> np.ndarray:
    """A class that the model never saw gets an index past the known ones, and so is never predicted."""
    cells = labels.tolist()
    places = {label: place for place, label in enumerate(dict.fromkeys([*classes, *dict.fromkeys(cells)]))}
    return np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
