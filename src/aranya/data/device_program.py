"""Turns expressions into a program that the GPU runs for each row. It gives the values of `data/evaluator.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from aranya import _core
from aranya.cuda.arrays import DeviceArray
from aranya.data import expression as ex
from aranya.data.calendar import DAY, LATEST, part_of_date
from aranya.data.zones import clock_changes

Value = int  # the number of the instruction that gives it, or if it is negative ~ the place of a constant
ColumnSource = Callable[[int], DeviceArray]

_SWAPPED = {"greater": "less", "greater_equal": "less_equal"}
_DAYS_A_CYCLE = 146_097  # 400 years, after which the calendar and its weekdays repeat
_SUM_LANES = 8
_SUM_BLOCK = 128


class NeedsHostError(Exception):
    """The GPU can't give the CPU's result, or error, for this model or these rows."""


@dataclass(eq=False)
class WholeColumn(ex.Expression):
    """A column of integers, with all of their digits."""

    index: int
    dtype: type = field(default=np.int64, init=False)


class _Instruction(NamedTuple):
    operation: str
    values: tuple[Value, ...]
    numbers: tuple[int, ...]  # a column, or where a table starts and its size


class Program:
    """Instructions for one row, of which each gives one value. `cpp/cuda/kernels/array_tasks.hpp` lists them."""

    def __init__(self, gpu: _core.Device, n_rows: int) -> None:
        self.gpu = gpu
        self.n_rows = n_rows
        self._instructions: list[_Instruction] = []
        self._columns: list[DeviceArray] = []
        self._constants: list[np.ndarray] = []
        self._n_constants = 0
        self._zero = self.constant(0)

    def add(self, operation: str, *values: Value, numbers: tuple[int, ...] = ()) -> Value:
        self._instructions.append(_Instruction(operation, values, numbers))
        return len(self._instructions) - 1

    def constant(self, number: float | np.generic) -> Value:
        return ~self._place_of(np.array([number]))

    def take(self, table: np.ndarray, index: Value) -> Value:
        return self.add("take", index, numbers=(self._place_of(table), len(table)))

    def count_at_most(self, keys: np.ndarray, value: Value) -> Value:
        """The keys are sorted, and whole if the value is."""
        operation = "count_at_most" if keys.dtype.kind == "f" else "count_at_most_whole"
        return self.add(operation, value, numbers=(self._place_of(keys), len(keys)))

    def load(self, column: DeviceArray, operation: str = "load") -> Value:
        return self.add(operation, self._zero, numbers=(self._number_of(column),))

    def store(self, value: Value, column: DeviceArray) -> None:
        """The value must be whole unless the column is of floats."""
        self.add("store" if column.dtype.kind == "f" else "store_whole", value, numbers=(self._number_of(column),))

    def stored(self, value: Value, dtype: type = np.float64) -> DeviceArray:
        """Return a new column, which later instructions may load."""
        column = DeviceArray.empty(self.gpu, (self.n_rows,), dtype)
        self.store(value, column)
        return column

    def needs_host_if(self, test: Value) -> None:
        self.add("flag", test)

    def run(self) -> None:
        instructions, n_slots = self._with_slots()
        constants = DeviceArray.of(self.gpu, np.concatenate(self._constants))
        if self.gpu.evaluate(instructions, n_slots, constants, [column.cells for column in self._columns], self.n_rows):
            raise NeedsHostError

    def _number_of(self, column: DeviceArray) -> int:
        assert column.shape == (self.n_rows,)
        self._columns.append(column)
        return len(self._columns) - 1

    def _place_of(self, table: np.ndarray) -> int:
        self._constants.append(table.astype(np.float64 if table.dtype.kind == "f" else np.int64).view(np.uint64))
        self._n_constants += len(table)
        return self._n_constants - len(table)

    def _with_slots(self) -> tuple[np.ndarray, int]:
        """Give each value a slot, which is free again after the value's last use. Also return how many that takes."""
        last_uses = {value: number for number, step in enumerate(self._instructions) for value in step.values}
        slots: list[int] = []
        free: set[int] = set()
        n_slots = 0
        rows = []
        for number, step in enumerate(self._instructions):
            free.update(slots[value] for value in step.values if value >= 0 and last_uses[value] == number)
            slot = min(free, default=n_slots)
            n_slots = max(n_slots, slot + 1)
            slots.append(slot)
            free.add(slot)
            if number in last_uses:
                free.remove(slot)
            operands = [value if value < 0 else slots[value] for value in step.values]
            padded = [*operands, *step.numbers, self._zero, self._zero][:3]
            rows.append((_core.DEVICE_OPERATIONS[step.operation], slot, *padded))
        return np.array(rows, np.int32), n_slots


class Compiler:
    """Adds expressions to a program. `columns` gives the encoded inputs, and `raw` the scores that a link takes.

    Terms and links take `exp` and `log` from the core, which `saturates`. Other expressions have NumPy's at the
    extremes, so a row that comes there needs the host.
    """

    def __init__(
        self, program: Program, columns: ColumnSource | None = None, raw: Sequence[Value] = (), saturates: bool = False
    ) -> None:
        self._program = program
        self._columns = columns
        self._raw = raw
        self._saturates = saturates
        self._known: dict[tuple[ex.Expression, int], Value] = {}
        self._rows: dict[ex.Expression, list[Value]] = {}

    def values(self, node: ex.Expression) -> list[Value]:
        return [self.value(node, place) for place in range(node.width)]

    def value(self, node: ex.Expression, place: int = 0) -> Value:
        """Return the value at one place of the row."""
        key = (node, place if node.width > 1 else 0)
        if key not in self._known:
            self._known[key] = self._compiled(*key)
        return self._known[key]

    def _column(self, index: int) -> DeviceArray:
        assert self._columns is not None
        return self._columns(index)

    def _compiled(self, node: ex.Expression, place: int) -> Value:
        program = self._program
        match node:
            case ex.Constant(constant):
                return program.constant(constant.flat[place])
            case ex.Columns(indices):
                return program.load(self._column(indices[place]))
            case WholeColumn(index):
                return program.load(self._column(index), "load_whole")
            case ex.LevelCode(column, n_levels):
                code = program.load(self._column(column))
                missing = program.constant(float(n_levels))
                return program.add("to_whole", program.add("where", program.add("less", code, missing), code, missing))
            case ex.RawScores():
                return self._raw[place]
            case ex.Apply(function, operands):
                values = [self.value(operand, place) for operand in operands]
                return self._applied(function, values, is_whole=operands[-1].dtype is not np.float64)
            case ex.AlongRow(function, operand):
                if node not in self._rows:
                    self._rows[node] = _ALONG_ROW[function](program, self.values(operand))
                return self._rows[node][place]
            case ex.WeightedSum(operand, weights):
                total = program.constant(0.0)
                for at in np.flatnonzero(weights).tolist():
                    term = program.add("multiply", program.constant(float(weights[at])), self.value(operand, at))
                    total = program.add("add", total, term)
                return total
            case ex.Take(table, index):
                return program.take(table.astype(np.float64), self.value(index, place))
            case ex.LookUp(key):
                return self._looked_up(node, self.value(key, place))
            case ex.PartOfDate(seconds, part, zone):
                return _part_of_date(program, self.value(seconds, place), part, zone)
        raise NeedsHostError

    def _applied(self, function: str, values: list[Value], is_whole: bool) -> Value:
        program = self._program
        if is_whole and function != "where":
            function += "_whole"
        if function in _SWAPPED:
            return program.add(_SWAPPED[function], *values[::-1])
        if function not in _core.DEVICE_OPERATIONS:
            raise NeedsHostError
        result = program.add(function, *values)
        if function == "exp" and not self._saturates:
            program.needs_host_if(program.add("less_equal", program.constant(700.0), program.add("absolute", *values)))
        if function == "log" and not self._saturates:
            return _with_extremes_of_log(program, values[0], result)
        return result

    def _looked_up(self, node: ex.LookUp, wanted: Value) -> Value:
        program = self._program
        default = program.constant(node.dtype(node.default))
        if not len(node.keys):
            return default
        keys: np.ndarray = node.keys.astype(node.key.dtype)
        place = program.add("add_whole", program.count_at_most(keys, wanted), program.constant(-1))
        # Under the first key the place is out of range, for which `take` gives the last.
        is_listed = program.add("equal" if keys.dtype.kind == "f" else "equal_whole", program.take(keys, place), wanted)
        return program.add("where", is_listed, program.take(node.values, place), default)


def _with_extremes_of_log(program: Program, value: Value, logarithm: Value) -> Value:
    zero = program.constant(0.0)
    is_positive = program.add("less", zero, value)
    is_tiny = program.add("less_equal", value, program.constant(1e-300))
    program.needs_host_if(program.add("multiply_whole", is_positive, is_tiny))
    finite = program.add("where", program.add("less", value, program.constant(np.inf)), logarithm, value)
    others = program.add(
        "where", program.add("equal", value, zero), program.constant(-np.inf), program.constant(np.nan)
    )
    return program.add("where", is_positive, finite, others)


def _part_of_date(program: Program, seconds: Value, part: str, zone: str) -> Value:
    if zone:
        starts, offsets = clock_changes(zone)
        latest = program.add("add_whole", program.count_at_most(starts, seconds), program.constant(-1))
        seconds = program.add("add", seconds, program.take(offsets, latest))
    of_day = program.add("remainder", seconds, program.constant(DAY))
    if part == "hour of day":
        value = program.add("divide", of_day, program.constant(3600.0))
    else:
        days = program.add("divide", program.add("subtract", seconds, of_day), program.constant(DAY))
        middle_of_day = program.add("add", days, program.constant(0.5))  # so that no rounding moves it to another
        in_cycle = program.add("remainder", middle_of_day, program.constant(float(_DAYS_A_CYCLE)))
        value = program.take(_parts_of_cycle(part), program.add("to_whole", in_cycle))
    is_known = program.add("less", program.add("absolute", seconds), program.constant(LATEST))
    return program.add("where", is_known, value, program.constant(np.nan))


@cache
def _parts_of_cycle(part: str) -> np.ndarray:
    return part_of_date(np.arange(_DAYS_A_CYCLE) * DAY, part, "")


def _running_sums(program: Program, values: Sequence[Value]) -> list[Value]:
    sums = [values[0]]
    for value in values[1:]:
        sums.append(program.add("add", sums[-1], value))
    return sums


def _pairwise_sum(program: Program, values: Sequence[Value]) -> Value:
    """Add in the order in which NumPy sums a row."""
    if len(values) < _SUM_LANES:
        return _running_sums(program, values)[-1]
    if len(values) > _SUM_BLOCK:
        half = len(values) // 2 // _SUM_LANES * _SUM_LANES
        return program.add("add", _pairwise_sum(program, values[:half]), _pairwise_sum(program, values[half:]))
    in_lanes = len(values) // _SUM_LANES * _SUM_LANES
    sums = [_running_sums(program, values[lane:in_lanes:_SUM_LANES])[-1] for lane in range(_SUM_LANES)]
    while len(sums) > 1:
        sums = [program.add("add", *pair) for pair in zip(sums[::2], sums[1::2], strict=True)]
    return _running_sums(program, [*sums, *values[in_lanes:]])[-1]


def _softmax(program: Program, values: Sequence[Value]) -> list[Value]:
    top = reduce(lambda first, second: program.add("maximum", first, second), values)
    odds = [program.add("exp", program.add("subtract", value, top)) for value in values]
    total = _pairwise_sum(program, odds)
    return [program.add("divide", value, total) for value in odds]


def _sorted(program: Program, values: Sequence[Value]) -> list[Value]:
    """Insert each value among those before it."""
    ordered: list[Value] = []
    for value in values:
        for place, other in enumerate(ordered):
            ordered[place] = program.add("minimum", other, value)
            value = program.add("maximum", other, value)
        ordered.append(value)
    return ordered


_ALONG_ROW = {"cumsum": _running_sums, "softmax": _softmax, "sort": _sorted}
