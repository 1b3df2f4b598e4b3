"""From raw scores on the GPU to what an `Output` gives for them on the host."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from aranya.data.device_program import Compiler, NeedsHostError, Program, Value
from aranya.model.links import link_expression
from aranya.model.outputs.base import Output
from aranya.model.outputs.classification import Classes, Labels

Answer: TypeAlias = Literal["predictions", "probabilities", "decisions"]


class DeviceOutput:
    """Adds to a program the values that make up one row of an answer."""

    def __init__(self, program: Program, output: Output, link: str, raw: Sequence[Value]) -> None:
        self._program = program
        self._output = output
        self._link = link
        self._raw = raw

    def decisions(self, scale: float) -> Sequence[Value]:
        program = self._program
        return [program.add("multiply", score, program.constant(float(scale))) for score in self._raw]

    def probabilities(self) -> Sequence[Value]:
        if type(self._output).probabilities not in (Output.probabilities, Classes.probabilities, Labels.probabilities):
            raise NeedsHostError
        return self._linked()

    def predictions(self, dtype: np.dtype) -> Sequence[Value]:
        """Labels are whole numbers unless `dtype` is of floats."""
        output = self._output
        if type(output).predictions is Output.predictions:
            return self._linked()
        if type(output) is Labels:
            return self._labels_set()
        if type(output) is not Classes:
            raise NeedsHostError
        indices = self._class_indices(output)
        return [
            self._program.take(labels.astype(dtype), at) for labels, at in zip(output.classes, indices, strict=True)
        ]

    def _linked(self) -> list[Value]:
        compiler = Compiler(self._program, raw=self._raw, saturates=True)
        return compiler.values(link_expression(self._link, len(self._raw)))

    def _labels_set(self) -> list[Value]:
        program = self._program
        threshold = self._output.rule.threshold
        if threshold is None:
            return [program.add("less", program.constant(0.0), score) for score in self._raw]
        return [program.add("less_equal", program.constant(float(threshold)), chance) for chance in self._linked()]

    def _class_indices(self, output: Classes) -> list[Value]:
        program = self._program
        rule = output.rule
        if rule.threshold is None and self._link in ("logistic", "double_logistic"):
            return [program.add("less_equal" if output.tie_class else "less", program.constant(0.0), self._raw[0])]
        scores = self._raw if rule.threshold is None else self._linked()
        ends = np.cumsum([len(labels) for labels in output.classes]).tolist()
        by_target = [scores[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        if rule.threshold is None:
            return [self._first_highest(shares) for shares in by_target]
        threshold = program.constant(float(rule.threshold))
        sides = (program.constant(rule.positive_class), program.constant(1 - rule.positive_class))
        return [
            program.add("where", program.add("less_equal", threshold, shares[rule.positive_class]), *sides)
            for shares in by_target
        ]

    def _first_highest(self, scores: Sequence[Value]) -> Value:
        program = self._program
        highest = scores[0]
        index = program.constant(0)
        for place, score in enumerate(scores[1:], 1):
            is_higher = program.add("less", highest, score)
            index = program.add("where", is_higher, program.constant(place), index)
            highest = program.add("where", is_higher, score, highest)
        return index
