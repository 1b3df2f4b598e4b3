"""A fitted model as a SELECT."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.export.inputs import check_exportable
from aranya.export.model import exported_labels
from aranya.export.sql import listed_trees, nested_trees, table_look_ups
from aranya.export.sql.dialects import DIALECTS, BranchingDialect, Dialect, DuckDB
from aranya.export.sql.emitter import Emitter
from aranya.export.sql.inputs import Inputs
from aranya.export.sql.query import Query, Value, combined, sum_of
from aranya.export.sql.splits import Splits
from aranya.model.ensemble import Ensemble
from aranya.model.links import link_expression
from aranya.model.model import Model, model_of

# A leaf's value takes about 50 bytes with its split. SQLite and PostgreSQL read a gigabyte at most.
_MAX_LEAF_VALUES = 10_000_000
_MAX_BYTES = 10**9


def to_sql(
    model: Any,
    table: str | Sequence[str] = "data",
    dialect: str = "duckdb",
    *,
    keep: str | Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    offset: str | Sequence[str] | None = None,
) -> str:
    """Return a SELECT that predicts as `model` does, from a table's raw columns.

    Its last column is `prediction`, or for two classes the `probability` of the positive one, which follows the
    predicted class. More classes have a `probability_<class>` for each before `prediction`.

    Parameters
    ----------
    model : fitted estimator or Model
    table : str or tuple of str, default "data"
        The name of a table or view, or its parts, such as `("sales", "customers")`.
    dialect : {"duckdb", "sqlite", "postgres"}, default "duckdb"
    keep : str or list of str, optional
        Columns of the table to give first, such as its key.
    columns : dict, optional
        The table's name for each of the model's columns that it calls something else. A model that was fitted on an
        array has the columns `x0`, `x1` and so on.
    offset : str or list of str, optional
        The column that is added to the raw scores, or one for each. A model fitted with `offset=` needs it.

    Returns
    -------
    str

    Raises
    ------
    ValueError
        If SQL can't compute the model, as for one that reads free text. The message names the way out.

    Examples
    --------
    >>> import aranya, sqlite3
    >>> model = aranya.DecisionTreeRegressor().fit({"size": ["small", "large"]}, [1, 5])
    >>> database = sqlite3.connect(":memory:")
    >>> _ = database.execute("CREATE TABLE orders AS SELECT 7 AS id, 'large' AS size")
    >>> database.execute(aranya.export.to_sql(model, "orders", "sqlite", keep="id")).fetchall()
    [(7, 5.0)]
    >>> database.close()
    """
    model = model_of(model)
    if dialect not in DIALECTS:
        raise ValueError(f"dialect must be one of {', '.join(map(repr, DIALECTS))}. Got {dialect!r} instead.")
    if (ensemble := model.tree_sum) is None:
        raise ValueError(f"This {model.name} can't be exported to SQL: {model.why_not_a_sum}.")
    check_exportable(model.schema, "SQL")
    if not (table_parts := _listed(table)) or not all(table_parts):
        raise ValueError(f"table must be the name of a table or view. Got {table!r} instead.")
    if ensemble.trees.value.size > _MAX_LEAF_VALUES:
        raise _too_large(f"{ensemble.trees.value.size:,} values in its leaves")

    query = Query(DIALECTS[dialect](), table_parts)
    inputs = Inputs(query, model.schema, columns or {})
    emitter = Emitter(query, inputs)
    kept = [(name, inputs.as_it_is(name)) for name in _listed(keep)]
    offsets = [inputs.number(name) for name in _offset_columns(model, ensemble, offset)]
    raw = _raw_scores(emitter, model, ensemble, offsets)
    scores = emitter.emit(link_expression(ensemble.link, ensemble.n_outputs), raw)
    outputs = _class_outputs(emitter, model, raw, scores) if model.classes else _number_outputs(model, scores)
    sql = query.select(_named_apart(query.dialect, [*kept, *outputs]))
    if len(sql) > _MAX_BYTES:
        raise _too_large(f"a query of {len(sql):,} characters")
    return sql


def _too_large(size: str) -> ValueError:
    return ValueError(f"This model has {size}, which is too much for SQL. Fit one with fewer trees or leaves.")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _offset_columns(model: Model, ensemble: Ensemble, offset: str | Sequence[str] | None) -> list[str]:
    """Return one for each raw score, or none."""
    offset = model.history.file.roles.get("offset") if offset is None else offset
    if offset is None:
        if model.needs_offset:
            raise ValueError(
                "This model was fitted with an offset, so the query needs one. Name its column in offset=."
            )
        return []
    if model.combine != "sum":
        raise ValueError(f"A {model.name} takes no offset.")
    names = _listed(offset)
    if len(names) not in (1, ensemble.n_outputs):
        raise ValueError(f"offset must name one column, or one for each of {ensemble.n_outputs} raw scores.")
    return names * (ensemble.n_outputs // len(names))


def _raw_scores(emitter: Emitter, model: Model, ensemble: Ensemble, offsets: Sequence[Value]) -> list[Value]:
    """As `Ensemble.raw`."""
    query = emitter.query
    parts = [[emitter.constant(baseline)] for baseline in ensemble.baseline.astype(np.float64).tolist()]
    for output, offset in enumerate(offsets):
        parts[output].append(offset)
    for term in ensemble.terms:
        value = query.column(emitter.emit(term.expression())[0])
        for output in range(ensemble.n_outputs) if term.output is None else [term.output]:
            parts[output].append(value)

    if tables := table_look_ups.tables_in_place_of(replace(ensemble, divisor=1.0), model.schema):
        sums = table_look_ups.sums_of_tables(emitter, tables, model.schema)
    elif isinstance(query.dialect, BranchingDialect):
        sums = nested_trees.sums_of_trees(emitter, query.dialect, ensemble, Splits.of(ensemble.trees, model.schema))
    else:
        assert isinstance(query.dialect, DuckDB)
        sums = listed_trees.sums_of_trees(emitter, query.dialect, ensemble, Splits.of(ensemble.trees, model.schema))
    raw = [query.column(sum_of([*start, query.column(trees)])) for start, trees in zip(parts, sums, strict=True)]
    if ensemble.divisor == 1:
        return raw
    return [query.column(emitter.apply("divide", score, emitter.constant(float(ensemble.divisor)))) for score in raw]


def _number_outputs(model: Model, scores: Sequence[Value]) -> list[tuple[str, Value]]:
    if len(scores) == 1:
        return [("prediction", scores[0])]
    names = [f"quantile_{level:g}" for level in model.quantiles]
    return list(zip(names or [f"prediction_{target}" for target in range(len(scores))], scores, strict=True))


def _class_outputs(
    emitter: Emitter, model: Model, raw: Sequence[Value], scores: Sequence[Value]
) -> list[tuple[str, Value]]:
    """As `Classes.predictions` and `Labels.predictions`, target after target."""
    scores = [emitter.query.column(score) for score in scores]
    rule = model.decision_rule
    outputs = []
    first = 0
    for target, classes in enumerate(model.classes):
        suffix = f"_{target}" if model.n_targets > 1 else ""
        labels = exported_labels(classes).tolist()
        of_target = slice(first, first + (1 if model.has_labels else len(labels)))
        first = of_target.stop
        shares = scores[of_target]
        positive = shares[-1] if rule.positive_class == 1 else shares[0]
        if rule.threshold is not None:
            is_positive = emitter.apply("greater_equal", positive, emitter.constant(float(rule.threshold)))
            choice = _either(emitter, is_positive, labels[rule.positive_class], labels[1 - rule.positive_class])
        elif len(raw[of_target]) < len(labels):
            comparison = "greater_equal" if getattr(model.output, "tie_class", 0) else "greater"
            is_second = emitter.apply(comparison, raw[of_target][0], emitter.constant(0.0))
            choice = _either(emitter, is_second, labels[1], labels[0])
        else:
            choice = _likeliest(emitter, raw[of_target], labels)
        if len(labels) == 2:
            outputs += [(f"prediction{suffix}", choice), (f"probability{suffix}", positive)]
        else:
            outputs += [(f"probability{suffix}_{label}", share) for label, share in zip(labels, shares, strict=True)]
            outputs.append((f"prediction{suffix}", choice))
    return outputs


def _either(emitter: Emitter, test: Value, if_true: Any, if_false: Any) -> Value:
    """A row whose score is NULL, for want of its offset, gets no class."""
    constant = emitter.query.dialect.constant
    return combined(
        f"CASE {test.sql} WHEN TRUE THEN {constant(if_true)} WHEN FALSE THEN {constant(if_false)} END", test
    )


def _likeliest(emitter: Emitter, raw: Sequence[Value], labels: Sequence[Any]) -> Value:
    highest = emitter.greatest(raw)
    constant = emitter.query.dialect.constant
    branches = " ".join(f"WHEN {score.sql} THEN {constant(label)}" for score, label in zip(raw, labels, strict=True))
    return combined(f"CASE {highest.sql} {branches} END", highest, *raw)


def _named_apart(dialect: Dialect, outputs: Sequence[tuple[str, Value]]) -> list[tuple[str, Value]]:
    """Put a number before a name that the engine would take for an earlier one, since a view can't have both."""
    taken = set()
    named = []
    for place, (name, value) in enumerate(outputs, 1):
        name = name.replace("\0", "")
        while dialect.identity_of(name) in taken:
            name = f"{place}_{name}"
        taken.add(dialect.identity_of(name))
        named.append((name, value))
    return named
