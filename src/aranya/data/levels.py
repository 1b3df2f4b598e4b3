"""The rules for which of a model's levels a value means. Only imported models use other than the first."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from aranya.caching import cached_property
from aranya.data.cells import Level
from aranya.data.city_hash import category_hash

BOOLEANS = {"true": True, "false": False}
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})?\.\d+|-?(0|[1-9]\d{0,14})")
_HASH_NAME = re.compile(r"\(hash (\d{1,10})\)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class LevelMatcher:
    """Tries ever looser likenesses. One that several levels share matches none of them."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self.codes = {level: code for code, level in enumerate(levels)}

    def code_of(self, value: Level) -> int | None:
        if (code := self.codes.get(value)) is not None:
            return code
        if not isinstance(value, str):  # a table may give 7 for the model's "7" or "007"
            found = self.codes.get(str(value)), self._by_meaning.get(value), self._code_of_rounded(value)
            return next((code for code in found if code is not None), None)
        if (code := self._by_folded.get(fold_level(value), -1)) != -1:
            return self.code_of_tidied(value) if code is None else code
        if not self.has_numbers or (number := _spelt_value(value := tidy_level(value))) is None:
            return None
        if (code := self.codes.get(number, self._code_of_rounded(number))) is not None:
            return code
        return self._by_plain_meaning.get(number) if PLAIN_NUMBER.fullmatch(value) else None  # "007" is not "7"

    def code_of_tidied(self, text: str) -> int | None:
        return self.codes.get(text, self._by_tidied.get(tidy_level(text)))

    @cached_property
    def has_numbers(self) -> bool:
        """Whether some level is a number or a truth value, or spells one."""
        return any(not isinstance(level, str) or _spelt_value(level) is not None for level in self._levels)

    @cached_property
    def by_float32(self) -> dict[Hashable, int | None]:
        """The fractions, whose float32 and float64 forms differ."""
        return self._index(object, _rounded_fraction)

    def _code_of_rounded(self, number: float) -> int | None:
        return self.by_float32.get(float(np.float32(number))) if self.by_float32 and abs(number) < 2**53 else None

    @cached_property
    def _by_tidied(self) -> dict[Hashable, int | None]:
        return self._index(str, tidy_level)

    @cached_property
    def _by_folded(self) -> dict[Hashable, int | None]:
        return self._index(str, fold_level)

    @cached_property
    def _by_meaning(self) -> dict[Hashable, int | None]:
        return self._index(str, _spelt_value)

    @cached_property
    def _by_plain_meaning(self) -> dict[Hashable, int | None]:
        return self._index(str, lambda level: _spelt_value(level) if PLAIN_NUMBER.fullmatch(level) else None)

    def _index(self, kind: type, key_of: Callable[..., Hashable]) -> dict[Hashable, int | None]:
        codes: dict[Hashable, int | None] = {}
        for code, level in enumerate(self._levels):
            if isinstance(level, kind) and (key := key_of(level)) is not None:
                codes[key] = None if key in codes else code
        return codes


class ExactMatcher(LevelMatcher):
    """Takes no text for another. A file's numbers are text, so a number and its spelling still match."""

    def code_of(self, value: Level) -> int | None:
        twin = _spelt_value(value) if isinstance(value, str) else str(value)
        if (code := self.codes.get(value)) is not None or twin is None:
            return code
        code = self.codes.get(twin)
        is_same_type = code is not None and isinstance(self._levels[code], bool) == isinstance(twin, bool)
        return code if is_same_type else None  # Python has True == 1, but the text "true" is not the level 1

    def code_of_tidied(self, text: str) -> int | None:
        return self.codes.get(text)

    @cached_property
    def by_float32(self) -> dict[Hashable, int | None]:
        return {}


class HashMatcher(ExactMatcher):
    """Goes by CatBoost's hash. A level whose name is unknown is its `hash_name`, and the last is all other values."""

    def code_of(self, value: Level) -> int | None:
        return self._by_hash.get(self.hash_of(value), len(self._levels) - 1)

    def code_of_tidied(self, text: str) -> int | None:
        return self.code_of(text) if text else None

    def hash_of(self, value: Level) -> int:
        code = self.codes.get(value)
        return category_hash(value) if code is None else self.hashes[code]

    @cached_property
    def hashes(self) -> list[int]:
        return [
            int(named[1]) if (named := _HASH_NAME.fullmatch(str(level))) else category_hash(level)
            for level in self._levels
        ]

    @cached_property
    def _by_hash(self) -> dict[int, int]:
        return {level_hash: code for code, level_hash in enumerate(self.hashes)}


def hash_name(number: int) -> str:
    return f"(hash {number % 2**32})"


def is_hash_name(level: Level) -> bool:
    return bool(_HASH_NAME.fullmatch(str(level)))


# By `Column.matching`. "codes" are whole numbers in order, of which the first, -1, stands for all that aren't listed.
MATCHERS = {"likeness": LevelMatcher, "equality": ExactMatcher, "codes": ExactMatcher, "hashes": HashMatcher}


def tidy_level(text: str) -> str:
    """Drop the differences that can't be seen."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").strip()


def fold_level(text: str) -> str:
    """Drop the differences of letter case, spaces and Unicode form."""
    if text.isascii() and text.isalnum():
        return text.lower()
    return "".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())


def _rounded_fraction(level: Level) -> float | None:
    number = _spelt_value(level) if isinstance(level, str) else level
    return float(np.float32(number)) if isinstance(number, float) and number % 1 > 0 else None


def _spelt_value(text: str) -> float | None:
    """Return the truth value or number that text spells."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return BOOLEANS.get(text.lower())
    return int(text) if text.lstrip("+-").isdecimal() and len(text) <= 40 else float(text)
