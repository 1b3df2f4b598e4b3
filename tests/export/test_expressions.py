"""Each feature, term and link has one meaning, whether it is computed, evaluated as an expression or exported."""

from types import SimpleNamespace
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from aranya import transforms
from aranya.data.evaluator import evaluate
from aranya.data.expression import Calculation, Columns, LevelCode
from aranya.data.expression import Test as Comparison
from aranya.export.graph import Graph
from aranya.export.onnx_emitter import emit
from aranya.export.sql.dialects import DIALECTS
from aranya.export.sql.emitter import Emitter
from aranya.export.sql.query import SOURCE, Query, Value, combined
from aranya.model.links import LINKS, link_expression
from aranya.model.terms import DampedTrend, GroupIntercept, Offset, Trend

N_LEVELS = 3
RANDOM = np.random.default_rng(0)
ODD_NUMBERS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 0.3, 7.0]
TABLE = np.column_stack(
    [
        *RANDOM.choice(ODD_NUMBERS, (2, 500)),
        *RANDOM.choice([*range(N_LEVELS), np.nan], (2, 500)),
        RANDOM.uniform(1, 2e9, 500),
    ]
)
RANGES = np.array([[-1.0, 0.0], [0.5, 1.0], [2.0, 5.0], [1.0, 1.0]])
SERIES = np.array([[0.0, 1.0], [2.0, 7.0]])
PARTS = [
    *(transforms.Arithmetic((0, 1), operation) for operation in transforms.Arithmetic.spec_kinds),
    transforms.AgainstCategory((0, 2), np.array([1.0, 2.0, 4.0, 8.0])),
    transforms.Projection((0, 1), "mean target", np.array([0.25, -3.0]), RANGES),
    transforms.TargetEncoding((2, 3), (3, 3), "mean target", np.array([0, 6, 15]), np.array([0.5, 1.5, 2.5]), -1.0),
    transforms.CalendarPart(4, "hour of day", "Europe/Berlin"),
    Offset(4, "years", is_exposure=True, factor=0.5),
    Offset(4, "start", is_exposure=False),
    Trend(0, first=-1.0, last=2.0, centre=0.5, slope=3.0, reach=4.0),
    DampedTrend(0, last=0.3, slope=3.0, reach=4.0),
    GroupIntercept(0, (2, 1), SERIES, np.array([1.0, 2.0, 3.0]), last=0.3),
    GroupIntercept(2, (2,), SERIES[:, :1], np.array([1.0, 2.0, 3.0])),
    GroupIntercept(0, (), np.empty((1, 0)), np.array([1.0, 2.0]), last=0.3),
]


def in_onnx(expression, table):
    graph = Graph(["X"])
    graph.input("X", np.float64, table.shape[1])

    def encoded(column):
        return graph.op("Gather", "X", [column], axis=1)

    def code(column):
        return graph.look_up(encoded(column), np.arange(float(N_LEVELS)), np.arange(N_LEVELS), N_LEVELS)

    result = emit(expression, graph, SimpleNamespace(encoded=encoded, code=code), "X")
    graph.output("result", result, np.float64, [expression.width])
    onnx.checker.check_model(graph.model({}), full_check=True)
    return onnxruntime.InferenceSession(graph.model({}).SerializeToString()).run(None, {"X": table})[0]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
def test_a_feature_or_term(part):
    expected = part.compute(TABLE)
    assert len(np.unique(expected)) > 1
    assert_array_equal(evaluate(part.expression(), TABLE)[:, 0], expected)
    assert_allclose(in_onnx(part.expression(), TABLE)[:, 0], expected, rtol=1e-14)


@pytest.mark.parametrize("link", LINKS)
def test_a_link(link):
    raw = np.random.default_rng(0).normal(0, 3, (200, 1 if link.endswith("logistic") else 3))
    expression = link_expression(link, raw.shape[1])
    assert_allclose(evaluate(expression, raw), LINKS[link](raw), rtol=1e-14)
    assert_allclose(in_onnx(expression, raw), LINKS[link](raw), rtol=1e-11)


@pytest.mark.parametrize("name", sorted({*get_args(Calculation), *get_args(Comparison)} - {"where"}))
def test_a_function_is_numpys(name):
    function = getattr(np, name)
    table = np.random.default_rng(0).choice([np.nan, -2.0, 0.0, 0.5, 1.0, 3.0, 800.0], (300, 2))
    with np.errstate(all="ignore"):
        expected = function(*table.T[: function.nin]).astype(np.float64)
    expression = function(*[Columns((0,)), Columns((1,))][: function.nin])
    assert_allclose(evaluate(expression, table)[:, 0], expected, rtol=1e-14)
    assert_allclose(in_onnx(expression, table)[:, 0], expected, rtol=1e-14)


def in_sql(db, expression, table):
    query = Query(DIALECTS[db.dialect](), ["data"])
    columns = [query.column(Value(query.dialect.read_number(f"{SOURCE}.x{at}", "x"))) for at in range(table.shape[1])]

    def code(column):
        return combined(f"CAST(COALESCE({columns[column].sql}, {N_LEVELS}) AS BIGINT)", columns[column])

    values = Emitter(query, SimpleNamespace(encoded=columns.__getitem__, code=code)).emit(expression, columns)
    db.load(pa.table({f"x{at}": values for at, values in enumerate(table.T)}))
    return db.run(query.select([(f"y{at}", value) for at, value in enumerate(values)])).to_numpy(float)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
def test_a_feature_or_term_in_sql(db, part):
    assert_allclose(in_sql(db, part.expression(), TABLE)[:, 0], part.compute(TABLE), rtol=1e-14)


@pytest.mark.parametrize("link", LINKS)
def test_a_link_in_sql(db, link):
    raw = np.random.default_rng(0).normal(0, 3, (60, 1 if link.endswith("logistic") else 3)).round()  # with ties
    raw[:10] *= 1 if link.endswith("exp") else 500
    assert_allclose(in_sql(db, link_expression(link, raw.shape[1]), raw), LINKS[link](raw), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", sorted({*get_args(Calculation), *get_args(Comparison)} - {"where"}))
def test_a_function_in_sql(db, name):
    function = getattr(np, name)
    table = np.random.default_rng(0).choice([np.nan, -2.0, 0.0, 0.5, 1.0, 3.0, 800.0], (300, 2))
    expression = function(*[Columns((0,)), Columns((1,))][: function.nin])
    expression = np.where(expression, 1, 0) if name in get_args(Comparison) else expression
    assert_allclose(in_sql(db, expression, table), evaluate(expression, table), rtol=1e-14)


def test_what_exporters_lack_is_refused_as_the_expression_is_built():
    number = Columns((0,))
    code = LevelCode(2, N_LEVELS)
    for build in (lambda: np.sin(number), lambda: number + code, lambda: code * 0.5, lambda: bool(number > 0)):
        with pytest.raises(TypeError):
            build()
