"""The part of a query that does the schema's work: from the table's columns to numbers and level codes."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from aranya.data.column import Column
from aranya.data.levels import fold_level, tidy_level
from aranya.data.schema import Schema
from aranya.export.inputs import input_type
from aranya.export.sql.query import SOURCE, Query, Value, combined

_SPACES = " \t\n\r\xa0"
_ISO_TIME = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])(T[\d:]{5,8})?")


class Inputs:
    """Reads each column when it is first asked for, so the table needs only those that the model uses."""

    def __init__(self, query: Query, schema: Schema, renamed: Mapping[str, str]) -> None:
        names = schema.names
        if unknown := [name for name in renamed if name not in names]:
            raise ValueError(f"columns names {unknown[0]!r}, which is not a column of the model.")
        self._query = query
        self._dialect = query.dialect
        self._schema = schema
        self._names = [renamed.get(name, name) for name in names]
        self._codes: dict[int, Value] = {}
        self._namesakes: dict[Any, list[str]] = {}
        for name in dict.fromkeys(self._names):
            self._namesakes.setdefault(self._dialect.identity_of(name), []).append(name)
        conventions = schema.conventions
        self._has_missing_range = np.zeros(len(names), bool)
        if conventions and conventions.missing_range:
            self._has_missing_range = conventions.columns_with_missing_range(len(names), schema.of_kind("category"))

    def as_it_is(self, name: str) -> Value:
        return self._query.column(Value(self._reference(name)))

    def number(self, name: str) -> Value:
        return self._query.column(Value(self._dialect.read_number(self._reference(name), name)))

    def encoded(self, column: int) -> Value:
        """Return a column as the schema encodes it, as a double."""
        dialect = self._dialect
        described = self._schema.columns[column]
        name = self._names[column]
        if described.kind == "category":
            code = self.code(column)
            return combined(dialect.as_double(f"NULLIF({code.sql}, {len(described.levels)})"), code)
        if described.kind == "datetime":
            return self._query.column(Value(dialect.read_seconds(self._reference(name), name, bool(described.zone))))
        value = self._boolean(name) if described.kind == "boolean" else self.number(name)
        if not self._has_missing_range[column]:
            return value
        assert self._schema.conventions is not None
        low, high = (dialect.number(float(end)) for end in self._schema.conventions.missing_range)
        return combined(f"CASE WHEN {value.sql} NOT BETWEEN {low} AND {high} THEN {value.sql} END", value)

    def code(self, column: int) -> Value:
        """Return a level's index, with missing and unseen values after the last."""
        if column not in self._codes:
            self._codes[column] = self._query.column(self._code(self._schema.columns[column], self._names[column]))
        return self._codes[column]

    def _reference(self, name: str) -> str:
        """With the table's alias, since SQLite would take the bare name of an absent column for a text."""
        if len(namesakes := self._namesakes.get(self._dialect.identity_of(name), [])) > 1:
            first, second = namesakes[:2]
            raise ValueError(
                f"{self._dialect.title} takes the columns {first!r} and {second!r} for one. Give one another name in "
                f"the table, and pass columns={{{second!r}: that name}}."
            )
        return f"{SOURCE}.{self._dialect.name(name)}"

    def _boolean(self, name: str) -> Value:
        return self._query.column(Value(self._dialect.read_boolean(self._reference(name), name)))

    def _code(self, column: Column, name: str) -> Value:
        """As `Column.encode`."""
        dialect = self._dialect
        kind = input_type(column)
        if kind is object:
            value = self._query.column(Value(dialect.read_text(self._reference(name))))
            attempts = self._by_text(value, column)
        elif kind is np.int64:
            value = self._query.column(Value(f"CAST({self._reference(name)} AS BIGINT)"))
            attempts = [(value, column.matcher.codes)]
        else:
            are_booleans = all(isinstance(level, bool) for level in column.levels)
            value = self._boolean(name) if are_booleans else self.number(name)
            if column.matching == "codes":
                value = self._query.column(combined(f"sign({value.sql}) * floor(abs({value.sql}))", value))
            attempts = [(value, _codes_by_number(column))]

        found = []
        for key, codes in attempts:
            if keys := sorted(level for level in codes if kind is not object or dialect.can_hold(str(level))):
                listed = np.array([codes[level] for level in keys])
                found.append(combined(dialect.look_up(key.sql, np.array(keys, kind), listed), key))
        missing = len(column.levels)
        unseen = {"codes": 0, "hashes": missing - 1}.get(column.matching)
        if unseen is not None:
            found.append(combined(f"CASE WHEN {value.sql} IS NOT NULL THEN {unseen} END", value))
        sql = f"COALESCE({', '.join(part.sql for part in found)}, {missing})" if found else str(missing)
        return replace(combined(sql, *found), may_be_null=False)

    def _by_text(self, text: Value, column: Column) -> list[tuple[Value, dict[Any, int]]]:
        """Return the forms of the text to look up in turn, each with the codes of its keys. As `LevelMatcher`."""
        codes = {str(level): code for code, level in enumerate(column.levels)}
        if column.matching != "likeness":
            return [(text, codes)]
        codes = {spelling: code for level, code in codes.items() for spelling in _spellings_of_time(level)} | codes

        # Levels that differ only by case or spaces are told apart by more of their text.
        counts = Counter(map(fold_level, codes))
        alike = {level: code for level, code in codes.items() if counts[fold_level(level)] > 1}
        tidied = {tidy_level(level): column.matcher.code_of(tidy_level(level) + "\0") for level in alike}
        spaces = self._dialect.text(_SPACES)
        attempts: list[tuple[Value, dict[Any, int]]] = []
        if alike:
            trimmed = self._query.column(combined(f"rtrim(ltrim({text.sql}, {spaces}), {spaces})", text))
            attempts = [(text, alike), (trimmed, {key: code for key, code in tidied.items() if code is not None})]

        # Engines and locales disagree on the case of letters beyond ASCII, so the query lists those that matter.
        replacements = dict.fromkeys(_SPACES, "") | _lower_cases("".join(codes))
        folded = text
        for translation in self._dialect.translations(replacements):
            folded = self._query.column(combined(translation(folded.sql), folded))
        table = str.maketrans(dict(zip(string.ascii_uppercase, string.ascii_lowercase, strict=True)) | replacements)
        by_folded = {
            form.translate(table): code
            for level, code in codes.items()
            if level not in alike
            for form in (level, fold_level(level), *(unicodedata.normalize(form, level) for form in ("NFC", "NFD")))
        }
        return [*attempts, (folded, by_folded)]


def _lower_cases(text: str) -> dict[str, str]:
    """Return the folded form of each letter beyond ASCII that the text has in any case."""
    letters = sorted({*text, *text.upper(), *text.lower()})
    return {
        letter: letter.casefold()
        for letter in letters
        if not letter.isascii() and len(letter) == len(letter.casefold()) == 1 and letter != letter.casefold()
    }


def _spellings_of_time(level: str) -> list[str]:
    """A date that was used as a category is a level in ISO 8601, which engines write in another way."""
    try:
        return [str(datetime.fromisoformat(level))] if _ISO_TIME.fullmatch(level) else []
    except ValueError:
        return []


def _codes_by_number(column: Column) -> dict[Any, int]:
    """A fraction is found whether the fit or the table held it as float32."""
    codes: dict[Any, int] = {}
    for rounded, code in column.matcher.by_float32.items():
        if code is not None:
            codes[rounded] = code
            codes[float(str(np.float32(rounded)))] = code  # type: ignore[arg-type]
    return codes | {float(level): code for code, level in enumerate(column.levels)}
