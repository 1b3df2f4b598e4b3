"""Matches a file's text to the categories that a model knows."""

import re
import unicodedata
from typing import Any

import pyarrow as pa

from aranya.data.cells import Level
from aranya.data.column import BOOLEANS, Column
from aranya.io.spellings import count_true, distinct

PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})?\.\d+|-?(0|[1-9]\d{0,14})")


class LevelMatcher:
    """Finds the level that a cell's text means, and gives it in the spelling that the schema looks up."""

    def __init__(self, column: Column, missing: set[str]) -> None:
        self._missing = missing
        self._exact = {str(level) for level in column.levels}
        self._tidied = {tidy_level(str(level)): str(level) for level in column.levels}
        self._by_value = {_level_value(level): str(level) for level in column.levels}
        self._by_value.pop(None, None)
        self._has_numbers = any(not isinstance(level, str) for level in column.levels)
        self.unseen_rows, self.unseen_example = 0, ""

    def read(self, text: Any) -> pa.DictionaryArray:
        values, codes = distinct(text)
        levels = [self._match(value) for value in values.to_pylist()]
        is_unseen = [level is not None and level not in self._exact for level in levels]
        if any(is_unseen):
            self.unseen_rows += count_true(pa.array(is_unseen).take(codes))
            self.unseen_example = self.unseen_example or str(levels[is_unseen.index(True)])
        return pa.array(levels, pa.string()).dictionary_encode().take(codes)

    def _match(self, text: str) -> str | None:
        if text in self._exact:
            return text
        text = tidy_level(text)
        if text in self._tidied or text in self._missing:
            return self._tidied.get(text)
        # 007 is the number 7, but not the text "7".
        return self._by_value.get(_level_value(text.lstrip("0") or "0" if self._has_numbers else text), text)


def _level_value(level: Level) -> float | None:
    """The number or truth value that a level stands for. A code, whose digits all matter, stands for none."""
    if not isinstance(level, str):
        return level if abs(level) < 2**53 else None
    if level.lower() in BOOLEANS:
        return BOOLEANS[level.lower()]
    return float(level) if PLAIN_NUMBER.fullmatch(level) else None


def tidy_level(text: str) -> str:
    """Drop the differences that can't be seen."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").strip()
