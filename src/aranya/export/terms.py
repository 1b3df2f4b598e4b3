"""Offsets and trends in ONNX arithmetic."""

import numpy as np

from aranya.graph import Graph
from aranya.model.terms import Offset, Term


def term_scores(graph: Graph, term: Term, values: str, n_outputs: int) -> str:
    """As `add_terms` adds for one term, given its column."""
    op = graph.op
    if isinstance(term, Offset):
        values = op("Log", values) if term.is_exposure else values
        return values if term.output is None else op("Mul", values, np.eye(n_outputs)[term.output])
    times = op("Where", op("IsNaN", values), float(term.centre), values)
    inside = op("Min", op("Max", times, float(term.first)), float(term.last))
    beyond, reach = op("Sub", times, inside), float(term.reach)
    damped = op("Sub", reach, op("Div", reach, op("Add", 1.0, op("Div", op("Abs", beyond), reach))))
    return op(
        "Mul",
        float(term.slope),
        op("Add", op("Sub", inside, float(term.centre)), op("Mul", op("Sign", beyond), damped)),
    )
