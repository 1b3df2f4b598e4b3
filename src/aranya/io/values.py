"""Python values as JSON and arrays, and back. Only the classes in a registry are ever built."""

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.derived import CalendarPart, LevelStatistic
from aranya.data.schema import NumberColumns, Schema
from aranya.io import validation
from aranya.io.archive import ARRAY_KINDS
from aranya.io.validation import require
from aranya.model.ensemble import Ensemble
from aranya.model.stack import TreeStack

MAX_DEPTH = 40

_PLAIN = (type(None), bool, int, str)


class ForeignValueError(TypeError):
    """A value that the file can't hold, since only its own code could rebuild it."""


def _dataclass_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


@dataclass(frozen=True)
class Record:
    """How instances of one class are taken apart, rebuilt and checked."""

    cls: type
    check: Callable[[Any], None]
    fields_of: Callable[[Any], Mapping[str, Any]] = _dataclass_fields
    build: Callable[..., Any] | None = None  # takes the fields by name, as the class itself does by default


def _column_fields(column: Column) -> dict[str, Any]:
    """Only the name for a column of numbers, of which a sparse table may have a million."""
    is_plain = column.kind == "number" and not (column.blank or column.spelling)
    return {"name": column.name} if is_plain else _dataclass_fields(column)


MODEL_RECORDS = (
    Record(Column, validation.check_column, _column_fields),
    Record(NumberColumns, validation.check_number_columns),
    Record(CalendarPart, validation.check_calendar_part),
    Record(LevelStatistic, validation.check_level_statistic),
    Record(Schema, validation.check_schema),
    Record(TreeStack, validation.check_trees),
    Record(Ensemble, validation.check_ensemble),
)

Registry = Mapping[str, Record]  # by class name


class Encoder:
    """Turns a value into JSON, and collects its arrays. It runs the reader's checks, so what is saved will load."""

    def __init__(self, registry: Registry) -> None:
        self.arrays: list[np.ndarray] = []
        self._records = {record.cls: record for record in registry.values()}
        self._schemas: list[Schema] = []

    def encode(self, value: Any, place: str, depth: int = 0) -> Any:
        """`place` says where in the model the value is, for messages."""
        if type(value) in _PLAIN:
            return value
        require(depth < MAX_DEPTH, f"its values nest deeper than the limit of {MAX_DEPTH}")
        depth += 1

        def each(items: Any) -> list[Any]:
            return [self.encode(item, place, depth) for item in items]

        if type(value) in self._records:
            return self._encode_record(value, place, depth)
        match value:
            case np.generic() if value.dtype.kind in ARRAY_KINDS:
                return {"scalar": self._add_array(np.array(value))}
            case float():
                return float(value) if math.isfinite(value) else {"float": repr(float(value))}
            case list():
                return each(value)
            case tuple():
                return {"tuple": each(value)}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case Set():
                return {"set": each(sorted(value, key=repr))}
            case Mapping():
                return {"dict": [each(pair) for pair in value.items()]}
            case np.random.RandomState() if value.get_state(legacy=False)["bit_generator"] == "MT19937":
                return {"random_state": each(value.get_state()[1:])}  # type: ignore[index]
        if hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            if array.dtype.kind in ARRAY_KINDS:
                return {"array": self._add_array(array)}
            if array.dtype.kind in "OT" and array.ndim:
                return {"objects": each(array.flat), "shape": list(array.shape)}
        name = getattr(value, "__qualname__", None) or f"a {type(value).__module__}.{type(value).__qualname__}"
        raise ForeignValueError(f"{place} holds {name}")

    def _add_array(self, array: np.ndarray) -> str:
        self.arrays.append(np.asarray(array, array.dtype.newbyteorder("<"), order="C"))
        return f"arrays/{len(self.arrays) - 1}.npy"

    def _encode_record(self, value: Any, place: str, depth: int) -> dict[str, Any]:
        if type(value) is Schema:  # the members of an ensemble share one
            for number, schema in enumerate(self._schemas):
                if schema is value:
                    return {"same_schema": number}
            self._schemas.append(value)
        record = self._records[type(value)]
        parts = {name: self.encode(part, f"{place}.{name}", depth) for name, part in record.fields_of(value).items()}
        record.check(value)
        return {"class": record.cls.__name__, "fields": parts}


class Decoder:
    """Rebuilds a value, and checks each record as soon as it is built. Each array can be used once."""

    def __init__(self, registry: Registry, arrays: dict[str, np.ndarray]) -> None:
        self._registry, self._arrays = registry, arrays
        self._schemas: list[Schema] = []

    def decode(self, item: Any, depth: int = 0) -> Any:
        if not isinstance(item, list | dict):
            return item
        require(depth < MAX_DEPTH, f"its values nest deeper than the limit of {MAX_DEPTH}")
        depth += 1

        def each(items: list[Any]) -> list[Any]:
            return [self.decode(part, depth) for part in items]

        match item:
            case {"class": str(name), "fields": dict(parts)}:
                return self._decode_record(name, dict(zip(parts, each(list(parts.values())), strict=True)))
            case list():
                return each(item)
            case {"array": str(name)} if name in self._arrays:
                return self._arrays.pop(name)
            case {"scalar": str(name)} if name in self._arrays:
                return self._arrays.pop(name).reshape(())[()]
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(each(items))
            case {"range": [int(start), int(stop), int(step)]} if len(range(start, stop, step)) <= 2**24:
                return range(start, stop, step)
            case {"set": list(items)}:
                return set(each(items))
            case {"dict": list(pairs)}:
                return dict(each(pair) for pair in pairs)
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(each(items), object, len(items)).reshape(shape)
            case {"random_state": list(state)}:
                return _random_state(*each(state))
            case {"same_schema": int(number)} if 0 <= number < len(self._schemas):
                return self._schemas[number]
        raise ValueError(f"it has a malformed value: {str(item)[:80]}")

    def _decode_record(self, name: str, parts: dict[str, Any]) -> Any:
        require(name in self._registry, f"it holds a {name[:80]!r}, which this version of Aranya doesn't have")
        record = self._registry[name]
        value = (record.build or record.cls)(**parts)
        record.check(value)
        if type(value) is Schema:
            self._schemas.append(value)
        return value


def _random_state(key: Any, position: Any, has_gauss: Any, gauss: Any) -> np.random.RandomState:
    # NumPy takes the position on trust, and would read outside the key.
    require(np.shape(key) == (624,) and validation.is_index(position, 625), "a RandomState is malformed")
    state = np.random.RandomState(0)
    state.set_state(("MT19937", key, position, has_gauss, gauss))
    return state
