"""The exact model as tables, in the user's own units."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa

from aranya.data.schema import Schema
from aranya.data.table import Matrix, column_of
from aranya.data.wording import MISSING, format_amount, format_cell, format_share, format_table, printable
from aranya.explain.conditions import Condition
from aranya.explain.models import ensemble_of, output_names, raw_scale
from aranya.model.ensemble import Ensemble
from aranya.model.links import LOG_LINKS, exp
from aranya.model.model import Model, model_of
from aranya.model.tables import CELL_VARIANCE, Axis, NotAdditiveError, Terms
from aranya.model.terms import Offset, add_terms


@dataclass(frozen=True, eq=False)
class Bands:
    """The cells of one column in a rating table. The last is for missing values, and for levels that aren't listed.

    Attributes
    ----------
    column : str
    labels : list of str
        Each cell in words, such as "30 < age <= 45" or a level's name.
    edges : ndarray or None
        For numbers and dates, the exact upper edge of each band but the highest. An edge belongs to the band under it.
        Dates are seconds since 1970 in UTC.
    levels : list or None
        For categories, each cell's level.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"age": [20, 40]}, [1, 3])
    >>> aranya.explain.rating_tables(model)["age"].bands[0].labels
    ['age <= 30', 'age > 30', 'missing']
    """

    column: str
    labels: list[str]
    edges: np.ndarray | None
    levels: list[Any] | None
    kind: str = field(repr=False)  # of the column
    axis: Axis = field(repr=False)

    @classmethod
    def of(cls, axis: Axis, schema: Schema) -> "Bands":
        name = schema.feature_names[axis.feature]
        column = schema.columns[axis.feature] if axis.feature < len(schema.columns) else None
        if column and axis.is_category:
            levels = [column.levels[int(code)] for code in axis.points]
            return cls(name, [*map(str, levels), f"other or {MISSING}"], None, levels, column.kind, axis)
        kind = column.kind if column else "number"
        anything = Condition(name, is_date=kind == "datetime", zone=column.zone if column else None)
        bounds = [None, *axis.points.tolist(), None]
        labels = [replace(anything, low=low, high=high).text() for low, high in pairwise(bounds)]
        if column and kind == "boolean" and len(axis.points) == 1:
            labels = [format_cell(column, value) for value in (0, 1)]
        missing = MISSING
        if column and (imported := schema.conventions) and imported.missing_range:
            is_affected = imported.columns_with_missing_range(schema.n_features, ())[axis.feature]
            missing += f" or {format_cell(column, sum(imported.missing_range) / 2)}" if is_affected else ""
        return cls(name, [*labels, missing], axis.points, None, kind, axis)


@dataclass(frozen=True, eq=False)
class RatingTable:
    """What one column, or a pair, adds to the raw score. `print` shows it.

    Attributes
    ----------
    columns : tuple of str
    bands : tuple of Bands
        The cells of each column.
    values : ndarray
        With a dimension for each column, and a last one if the model has several raw scores. They average 0 over the
        training rows.
    relativities : ndarray or None
        For a model that multiplies, the factors `exp(values)`.
    errors : ndarray or None
        For AdditiveTrees, the standard error of each value.
    shares : ndarray or None
        For AdditiveTrees, each cell's share of the training rows' weight.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"size": ["small", "large"]}, [1, 5])
    >>> aranya.explain.rating_tables(model)["size"].values[:2].tolist()
    [2.0, -2.0]
    """

    bands: tuple[Bands, ...]
    values: np.ndarray
    relativities: np.ndarray | None
    errors: np.ndarray | None
    shares: np.ndarray | None
    outputs: list[str] = field(repr=False)
    scale: str = field(repr=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(bands.column for bands in self.bands)

    @property
    def name(self) -> str:
        return " × ".join(self.columns)

    def by_output(self, numbers: np.ndarray) -> np.ndarray:
        """Return `values`, or an array like it, with a last dimension even for a lone output."""
        return numbers.reshape(*(len(bands.labels) for bands in self.bands), -1)

    def at(self, features: Matrix) -> np.ndarray:
        """Return the value of each row that `Model.encode` gave."""
        return self.values[tuple(bands.axis.cells_of(column_of(features, bands.axis.feature)) for bands in self.bands)]

    def as_text(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row for each cell with rounded numbers."""
        shown = {"Value": self.values, "Relativity": self.relativities, "Standard error": self.errors}
        header = list(self.columns)
        rows = [list(labels) for labels in product(*(bands.labels for bands in self.bands))]
        for title, numbers in shown.items():
            if numbers is not None:
                header += [f"{title}: {name}" for name in self.outputs] if self.outputs[1:] else [title]
                for row, of_cell in zip(rows, numbers.reshape(len(rows), -1).tolist(), strict=True):
                    row += map(format_amount, of_cell)
        if self.shares is None:
            return header, rows
        shares = map(format_share, self.shares.ravel().tolist())
        return [*header, "Share of rows"], [[*row, share] for row, share in zip(rows, shares, strict=True)]

    def __str__(self) -> str:
        header, rows = self.as_text()
        return format_table([header, *rows])


@dataclass(frozen=True, eq=False)
class RatingTables:
    """A model's raw score is the intercept, plus a value from each table, plus any offset or log of the exposure.

    `tables["age"]` and `tables["age", "area"]` find a table by its columns.

    Attributes
    ----------
    intercept : float or ndarray
        One for each raw score, if there are several.
    tables : list of RatingTable
        Those of one column, and then the pairs.
    base_rate : float, ndarray or None
        For a model that multiplies, `exp(intercept)`. The prediction is this, times the exposure and the relativities.
    scale : str
        What the values add up to, such as "log odds".
    outputs : list of str
        The name of each raw score. Of two classes, a lone one is about the second.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"size": ["small", "large"]}, [1, 5])
    >>> tables = aranya.explain.rating_tables(model)
    >>> tables.intercept, tables.raw_scores({"size": ["large"]}).tolist()
    (3.0, [5.0])
    """

    intercept: Any
    tables: list[RatingTable] = field(repr=False)
    base_rate: Any
    scale: str
    outputs: list[str]
    model: Model = field(repr=False)

    def __iter__(self) -> Iterator[RatingTable]:
        return iter(self.tables)

    def __getitem__(self, columns: Any) -> RatingTable:
        wanted = [columns] if isinstance(columns, str) else list(columns)
        for table in self.tables:
            if sorted(table.columns) == sorted(wanted):
                return table
        raise KeyError(f"The model has no table of {' and '.join(map(repr, wanted))}.")

    def __str__(self) -> str:
        intercept = ", ".join(map(format_amount, np.atleast_1d(self.intercept)))
        return "\n\n".join([printable(f"Intercept of the {self.scale}: {intercept}"), *map(str, self.tables)])

    def contributions(self, X: Any) -> np.ndarray:
        """Look each row up in each table. The result is (rows, tables), with a last dimension for several outputs."""
        features = self.model.encode(X)
        found = np.empty((features.shape[0], len(self.tables), *np.shape(self.intercept)))
        for place, table in enumerate(self.tables):
            found[:, place] = table.at(features)
        return found

    def raw_scores(self, X: Any, offset: Any = None) -> np.ndarray:
        """Add up the tables for each row, with its exposure and offsets."""
        features = self.model.encode(X)
        raw = np.zeros((features.shape[0], len(self.outputs))) + self.intercept
        for table in self.tables:
            raw += table.at(features).reshape(raw.shape)
        if (given := self.model.first_scores(X, features, offset)) is not None:
            raw += given.reshape(len(raw), -1)
        return _lone(add_terms(self.model.terms, features, raw))

    def to_arrow(self) -> pa.Table:
        """Return one long table, with the intercept and then a row for each cell and output.

        A band holds the values that are `above` one edge and `up_to` the next. `.to_pandas()` makes it a data frame.
        """
        first: dict[str, Any] = {"table": ["(intercept)"] * len(self.outputs), "output": self.outputs}
        numbers = {"value": self.intercept, "relativity": self.base_rate}
        first |= {name: np.atleast_1d(number) for name, number in numbers.items() if number is not None}
        parts = [pa.table(_cells(table)) for table in self.tables]
        joined = pa.concat_tables([pa.table(first), *parts], promote_options="default")
        last = [name for name in ("output", *numbers, "standard_error", "share") if name in joined.column_names]
        return joined.select([name for name in joined.column_names if name not in last] + last)


def rating_tables(model: Any) -> RatingTables:
    """Write a model exactly as an intercept, a table for each column and a table for each pair.

    Parameters
    ----------
    model : fitted estimator or Model
        Any sum of trees in which no leaf depends on more than two features: AdditiveTrees, trees of depth 1 or 2,
        or a booster with `features_per_path=2`. It may be imported.

    Returns
    -------
    RatingTables

    Examples
    --------
    >>> import aranya
    >>> X = {"age": [20, 20, 60, 60], "area": ["city", "town", "city", "town"]}
    >>> model = aranya.BoostedTreesRegressor(loss="poisson", n_estimators=500, max_depth=1).fit(X, [4, 2, 2, 1])
    >>> aranya.explain.rating_tables(model)["age"].relativities[:2].round(2).tolist()
    [1.41, 0.71]
    """
    model = model_of(model)
    ensemble = ensemble_of(model, "rating_tables")
    try:
        return _tables_of(model, ensemble)
    except NotAdditiveError as error:
        raise NotAdditiveError(
            f"This {model.name} has no rating tables: {error}. Fit AdditiveTrees, or trees with max_depth=2."
        ) from None


def _tables_of(model: Model, ensemble: Ensemble) -> RatingTables:
    schema = model.schema
    if schema.text_features or schema.hashed_columns:
        raise NotAdditiveError("it reads the words of a text, or CatBoost's counters")
    if not all(isinstance(term, Offset) for term in ensemble.terms):
        raise NotAdditiveError("it has a trend or a level for each series beside its trees")
    outputs = output_names(model, ensemble.n_outputs)
    scale = raw_scale(model)
    multiplies = model.link in LOG_LINKS
    terms = Terms(ensemble, schema)
    variances = None
    covers = None
    if model.history.criterion == CELL_VARIANCE:
        variances = terms.with_values(ensemble.trees.impurity)
        covers = terms.with_values(ensemble.trees.cover)

    intercept = ensemble.baseline / ensemble.divisor
    tables = []
    for features in sorted(terms.leaves, key=lambda features: (len(features), features)):
        table = terms.table(features)
        mean = terms.mean(features) if features else table.values
        intercept = intercept + mean
        if not features:
            continue
        values = _lone(table.values - mean)
        errors = None if variances is None else _lone(np.sqrt(variances.table(features).values))
        cover = None if covers is None else covers.table(features).values[..., 0].round(6)
        shares = None if cover is None else cover / cover.sum()
        bands = tuple(Bands.of(axis, schema) for axis in table.axes)
        tables.append(RatingTable(bands, values, exp(values) if multiplies else None, errors, shares, outputs, scale))
    base_rate = _lone(exp(intercept)) if multiplies else None
    return RatingTables(_lone(intercept), tables, base_rate, scale, outputs, model)


def _lone(by_output: np.ndarray) -> Any:
    """Drop the last dimension if there is one output."""
    if by_output.shape[-1] > 1:
        return by_output
    return by_output.item() if by_output.ndim == 1 else by_output[..., 0]


def _cells(table: RatingTable) -> dict[str, Any]:
    """Return a table's part of the long table."""
    shape = table.by_output(table.values).shape
    *places, outputs = np.indices(shape).reshape(len(shape), -1)
    columns: dict[str, Any] = {"table": [table.name] * len(outputs)}
    for suffix, bands, cells in zip(("", "_2"), table.bands, places, strict=False):
        edges = np.full(len(bands.labels) + 1, np.nan)
        if bands.edges is not None:
            edges[1 : 1 + len(bands.edges)] = bands.edges
        columns["column" + suffix] = [bands.column] * len(cells)
        columns["band" + suffix] = pa.array(bands.labels).take(cells)
        columns["above" + suffix] = pa.array(edges[cells], from_pandas=True)
        columns["up_to" + suffix] = pa.array(edges[cells + 1], from_pandas=True)
    columns["output"] = pa.array(table.outputs).take(outputs)
    numbers = {"value": table.values, "relativity": table.relativities, "standard_error": table.errors}
    columns |= {name: values.ravel() for name, values in numbers.items() if values is not None}
    return columns if table.shares is None else columns | {"share": table.shares.repeat(shape[-1])}
