"""A schema's features for a table on the GPU. Each is worked out only if it is asked for."""

from dataclasses import replace

import numpy as np

from aranya.cuda.arrays import DeviceArray
from aranya.data import expression as ex
from aranya.data.column import Column
from aranya.data.device_program import Compiler, NeedsHostError, Program, WholeColumn
from aranya.data.schema import Schema

_CELL: ex.Values = ex.Columns((0,))


class DeviceFeatures:
    """As `schema.encode(table)`, or as `schema.derive(table)` if the table `is_encoded`.

    A call returns a feature's column, which is filled once the program has run.
    """

    def __init__(self, program: Program, schema: Schema, table: DeviceArray, is_encoded: bool) -> None:
        self._program = program
        self._schema = schema
        self._table = table
        self._is_encoded = is_encoded
        self._known: dict[int, DeviceArray] = {}

    def __call__(self, feature: int) -> DeviceArray:
        if feature not in self._known:
            is_derived = feature >= len(self._schema.columns)
            self._known[feature] = self._derived(feature) if is_derived else self._input(feature)
        return self._known[feature]

    def _derived(self, feature: int) -> DeviceArray:
        derived = self._schema.derived[feature - len(self._schema.columns)]
        if derived.reads_text or derived.reads_hashes:
            raise NeedsHostError
        return self._program.stored(Compiler(self._program, self).value(derived.expression()))

    def _input(self, index: int) -> DeviceArray:
        cells = self._table[:, index]
        if self._is_encoded:
            return cells
        column = self._schema.columns[index]
        if column.has_levels or column.matching == "codes":
            return self._level_codes(index, column, cells)
        return self._numbers(index, column, cells)

    def _level_codes(self, index: int, column: Column, cells: DeviceArray) -> DeviceArray:
        """The host encodes the distinct values by its own rules, and the GPU looks each row's up."""
        conventions = self._schema.conventions
        alone = Schema(
            (replace(column, recurs=False),), conventions=conventions and conventions.for_columns(np.array([index]))
        )
        keys = np.sort(cells.distinct())
        is_real = cells.dtype.kind == "f"
        listed = np.append(keys, np.nan) if is_real else keys
        try:
            codes = alone.encode_inputs(listed.astype(cells.dtype)[:, None])[:, 0].astype(np.float64)
        except ValueError:
            raise NeedsHostError from None
        look_up = ex.LookUp(_CELL if is_real else WholeColumn(0), keys, codes[: len(keys)], codes[-1])
        return self._program.stored(Compiler(self._program, lambda _: cells).value(look_up))

    def _numbers(self, index: int, column: Column, cells: DeviceArray) -> DeviceArray:
        program = self._program
        conventions = self._schema.conventions
        if conventions and conventions.rounds_integers and cells.dtype.kind in "iu":
            if cells.dtype.itemsize == 8:  # a float64 on the way would round these twice
                program.needs_host_if(Compiler(program, lambda _: cells).value(np.abs(_CELL) >= 2.0**53))
            cells = program.stored(program.load(cells), np.float32)
        compiler = Compiler(program, lambda _: cells)
        if column.kind == "datetime":  # numbers are no dates, so the host has an error to give
            program.needs_host_if(compiler.value(np.abs(_CELL) >= 0))
        if largest := (column.spelling or {}).get("largest_fraction"):  # the host judges whether these are percentages
            program.needs_host_if(compiler.value(np.abs(_CELL) > float(largest)))
        if not (conventions and conventions.missing_range):
            return cells
        if conventions.missing_range_columns is not None and index not in conventions.missing_range_columns:
            return cells
        low, high = conventions.missing_range
        values: ex.Values = np.where(low <= _CELL, np.where(high >= _CELL, np.nan, _CELL), _CELL)
        return program.stored(compiler.value(values))
