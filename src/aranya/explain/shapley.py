"""Exact SHAP values and interaction values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.data.wording import format_cell
from aranya.explain.hybrids import as_dense
from aranya.explain.models import output_index, output_names, positive_label, raw_scale
from aranya.explain.shap_game import Game
from aranya.extras import require


@dataclass(frozen=True, eq=False)
class _Explained:
    values: np.ndarray
    base_values: np.ndarray
    output_names: list[str]
    scale: str
    link: str = field(repr=False)
    schema: Schema = field(repr=False)
    data: Matrix = field(repr=False)  # the rows as numbers
    positive_name: str | None = field(default=None, repr=False)  # of two classes, the one that plots are about

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns."""
        return self.schema.names

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, which the shap package's plots take."""
        data = as_dense(self.data)
        shown = data.astype(object)
        for index, column in enumerate(self.schema.columns):
            if column.kind != "number":
                shown[:, index] = [format_cell(column, value) for value in data[:, index]]
        return require("shap", "shap").Explanation(
            self.values,
            self.base_values,
            data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=self.output_names if self.base_values.ndim == 2 else None,
        )


@dataclass(frozen=True, eq=False)
class ShapValues(_Explained):
    """The result of `shap_values`. `base_values + values.sum(axis=1)` is each row's raw score.

    Attributes
    ----------
    values : ndarray of shape (rows, columns), or (rows, columns, scores) for several raw scores
    base_values : ndarray of shape (rows,) or (rows, scores)
        The mean raw score of the training rows, or of the background rows.
    output_names : list of str
        The class or target of each raw score.
    scale : str
        What a raw score is, such as "log odds".

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit([[0], [1]], [10, 20])
    >>> found = aranya.explain.shap_values(model, [[1]])
    >>> found.base_values, found.values
    (array([15.]), array([[5.]]))
    """


@dataclass(frozen=True, eq=False)
class ShapInteractions(_Explained):
    """The result of `shap_interactions`. `values.sum(axis=2)` are the SHAP values.

    Attributes
    ----------
    values : ndarray of shape (rows, columns, columns), with a last axis of scores if there are several
        `values[row, i, j]` and `values[row, j, i]` each hold half of what columns i and j do together, and
        `values[row, i, i]` is what column i does alone.
    base_values, output_names, scale
        As in `ShapValues`.

    Examples
    --------
    >>> import aranya
    >>> X = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    >>> model = aranya.DecisionTreeRegressor().fit(X, [0, 0, 0, 8])
    >>> aranya.explain.shap_interactions(model, X).strongest()
    {('a', 'b'): 2.0}
    """

    def sizes(self, output: Any = None) -> np.ndarray:
        """Return the mean size of each pair's whole interaction, and on the diagonal of each column's own effect.

        Parameters
        ----------
        output : class or name, optional
            One of `output_names`. By default, the mean over them all.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        values = self.values if self.values.ndim == 4 else self.values[..., None]
        if output is not None:
            values = values[..., [output_index(self.output_names, output)]]
        total = sum(np.abs(row).mean(axis=2) for row in values)  # row by row, to make no copy of a large result
        return total / len(values) * (2 - np.eye(values.shape[1]))

    def strongest(self, count: int = 10, output: Any = None) -> dict[tuple[str, str], float]:
        """Return the pairs of columns that interact most.

        Parameters
        ----------
        count : int, default 10
            The most pairs to return. Those that never interact are left out.
        output : class or name, optional
            As in `sizes`.

        Returns
        -------
        dict
            From two column names to the mean size of their interaction, largest first.
        """
        if count < 1:
            raise ValueError(f"count must be at least 1. Got {count!r} instead.")
        sizes = np.triu(self.sizes(output), 1)
        names = self.feature_names
        pairs = zip(*np.divmod(np.argsort(-sizes, axis=None, kind="stable")[:count], len(names)), strict=True)
        return {(names[i], names[j]): float(sizes[i, j]) for i, j in pairs if sizes[i, j] > 0}


def shap_values(model: Any, X: Any, *, background: Any = None, n_jobs: int | None = None) -> ShapValues:
    """Share out each row's raw score among the input columns, by their exact Shapley values.

    Parameters
    ----------
    model : fitted estimator or Model
        Any sum of trees.
    X : table
        The rows to explain.
    background : table, optional
        Rows to compare with, all of which are used; 100 are usually enough. A column that is left out then takes
        their values (interventional SHAP). By default, a split on it sends the row both ways, in the proportions of
        the training rows (path-dependent SHAP).
    n_jobs : int, optional
        The number of threads, by default the model's. It never changes the result.

    Returns
    -------
    ShapValues
        A derived feature counts for the columns that it came from.

    Examples
    --------
    >>> import aranya
    >>> X = {"rooms": [1, 1, 2, 2], "garden": [0, 1, 0, 1]}
    >>> model = aranya.DecisionTreeRegressor().fit(X, [100, 120, 150, 170])
    >>> flat, other = {"rooms": [2], "garden": [0]}, {"rooms": [1], "garden": [0]}
    >>> aranya.explain.shap_values(model, flat).values.round(6)
    array([[ 25., -10.]])
    >>> aranya.explain.shap_values(model, flat, background=other).values
    array([[50.,  0.]])
    """
    game = Game(model, X, background, n_jobs, "shap_values")
    return ShapValues(*_fields(game, game.solve()))


def shap_interactions(model: Any, X: Any, *, background: Any = None, n_jobs: int | None = None) -> ShapInteractions:
    """Split each SHAP value into what its column does alone, and what it does together with each other column.

    Parameters
    ----------
    model, X, background, n_jobs
        As in `shap_values`.

    Returns
    -------
    ShapInteractions
        Its `values` are laid out as XGBoost's and the shap package's are. They take 8 bytes for each row, pair of
        columns and raw score, and a result of over half the machine's memory is refused.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8])
    >>> aranya.explain.shap_interactions(model, [[1, 1]]).values.round(6)
    array([[[2., 1.],
            [1., 2.]]])
    """
    game = Game(model, X, background, n_jobs, "shap_interactions")
    return ShapInteractions(*_fields(game, game.solve(interactions=True)))


def _fields(game: Game, values: np.ndarray) -> tuple[Any, ...]:
    model = game.model
    base = game.base_values
    if game.n_outputs == 1:
        values = values[..., 0]
        base = base[:, 0]
    names = output_names(model, game.n_outputs)
    positive = str(positive_label(model)) if model.is_binary else None
    return values, base, names, raw_scale(model), model.link, model.schema, game.inputs.copy(), positive
