"""Whether new rows are like those that a model was fitted on. It needs no target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.wording import format_count, format_list, format_share, format_table, shortened
from aranya.evaluation.drift import MOST_P_VALUE, ColumnDrift, Numbers, column_drifts, compare_numbers, may_move
from aranya.explain.models import output_names
from aranya.model.model import Model, model_of


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Sequence[ColumnDrift]):
    """A `ColumnDrift` for each column, by its place or name. Prints as a table, and `pandas.DataFrame` takes it.

    Attributes
    ----------
    columns : tuple of ColumnDrift
        In the model's order. Ignored columns are left out.
    scores : tuple of ColumnDrift
        One for each raw score. `score` is the one that has moved most.
    n_rows : int

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"age": range(100)}, range(100))
    >>> aranya.explain.drift(model, {"age": range(50, 150)}).drifted
    ['age']
    """

    columns: tuple[ColumnDrift, ...]
    scores: tuple[ColumnDrift, ...]
    n_rows: int

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[ColumnDrift]:
        return iter(self.columns)

    def __getitem__(self, key: Any) -> Any:
        return {drift.column: drift for drift in self.columns}[key] if isinstance(key, str) else self.columns[key]

    @property
    def score(self) -> ColumnDrift:
        return _largest_first(self.scores)[0]

    @property
    def drifted(self) -> list[str]:
        """The names of the columns that have drifted, the largest PSI first."""
        return [drift.column for drift in _largest_first(self.columns) if drift.has_drifted]

    def to_dict(self) -> dict[str, Any]:
        """Return plain values for JSON, with None for NaN."""

        def plain(drift: ColumnDrift) -> dict[str, Any]:
            fields = drift._asdict() | {"new_levels": list(drift.new_levels)}
            return {name: value if value == value else None for name, value in fields.items()}

        return {
            "rows": self.n_rows,
            "drifted": self.drifted,
            "score": plain(self.score),
            "scores": [plain(score) for score in self.scores],
            "columns": [plain(column) for column in self.columns],
        }

    def __repr__(self) -> str:
        drifts = [self.score, *_largest_first(self.columns)]
        table = format_table([["", "PSI", "", "Missing", "New categories"], *map(_cells, drifts)], "  ")
        lines = [f"Population stability of {format_count(self.n_rows, 'row')}", table, ""]
        lines += [format_table([[f"{drift.change}."]]) for drift in drifts if drift.has_drifted] or [
            "Nothing has drifted."
        ]
        if any(np.isnan(drift.psi) for drift in drifts):
            lines.append("The model has no record of what is marked ?. Compare with a reference table for those.")
        return "\n".join(lines)


def _largest_first(drifts: Sequence[ColumnDrift]) -> list[ColumnDrift]:
    return sorted(drifts, key=lambda drift: np.inf if np.isnan(drift.psi) else -drift.psi)


def _cells(drift: ColumnDrift) -> list[str]:
    shares = (drift.missing_before, drift.missing_now)
    missing = " to ".join("?" if np.isnan(share) else format_share(share) for share in shares)
    levels = format_list([shortened(str(level), 20) for level in drift.new_levels[:3]], None)
    return [
        shortened(drift.column, 40),
        "?" if np.isnan(drift.psi) else f"{drift.psi:.3f}",
        "drifted" * drift.has_drifted,
        missing * any(share > 0 for share in shares),
        f"{format_share(drift.new_share)}: {levels}{', …' * (len(drift.new_levels) > 3)}" if levels else "",
    ]


def drift(model: Any, X: Any, reference: Any = None) -> Drift:
    """Return the population stability index (PSI) of each column and of the score, with new levels and missing shares.

    The rows are compared with a profile of the training rows, which the model keeps.

    Parameters
    ----------
    model : fitted estimator or Model
    X : table
        The new rows. No target is needed.
    reference : table, optional
        Earlier rows to compare with instead, such as the test set. An imported model needs them, and so does the score
        of any model but BoostedTrees.

    Returns
    -------
    Drift

    Examples
    --------
    >>> import aranya
    >>> model = aranya.BoostedTreesRegressor(n_estimators=10).fit({"age": range(100)}, range(100))
    >>> aranya.explain.drift(model, {"age": range(100)})["age"].psi < 0.1
    True
    >>> aranya.explain.drift(model, {"age": range(50, 150)}).score.has_drifted
    True
    """
    model = model_of(model)
    if reference is None and model.history.profile is None:
        raise ValueError(
            f"This {model.name} has no profile of its training rows: a model keeps none if it was imported, or fitted "
            "on a sparse matrix or on under 100 rows. Give some earlier rows as the reference."
        )
    by_index = column_drifts(model, X, reference)
    columns = tuple(by_index.values())
    raw = _raw_scores(model, X)
    names = [f"score of {name}" for name in output_names(model, raw.shape[1])] if raw.shape[1] > 1 else ["score"]
    if reference is not None:
        before = [Numbers.of(values) for values in _raw_scores(model, reference).T]
    elif profile := model.history.score_profile:
        before = [Numbers.stored(profile, output) for output in range(len(profile.missing))]
    else:
        return Drift(columns, tuple(map(ColumnDrift, names)), len(raw))
    scores = [compare_numbers(Column(name), was, now) for name, was, now in zip(names, before, raw.T, strict=False)]
    moved = [index for index, column in by_index.items() if column.p_value < MOST_P_VALUE]
    if reference is None and all(may_move(model, index) for index in moved):
        # A model is surer of its training rows than of new ones, which by itself is no drift.
        scores = [score._replace(has_drifted=False) for score in scores]
    return Drift(columns, tuple(scores), len(raw))


def _raw_scores(model: Model, X: Any) -> np.ndarray:
    return model.raw(X, 0 if model.needs_offset else None)
