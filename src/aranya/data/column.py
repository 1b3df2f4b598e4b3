"""One input column: its kind, how that is inferred, and how its cells become numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import numpy as np

from aranya.caching import cached_property
from aranya.data.cells import Cells, Kind, Labels, Level, Numbers, as_labels, as_level, is_gap, seconds_of_date

_NUMBER = re.compile(r"\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_PLAIN_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
BOOLEANS = {"true": True, "false": False}
_WAYS_OUT = {"datetime": " Convert it to dates, or write them as in 2025-04-03 or 2025-04-03T17:30:00+02:00."}


@dataclass(frozen=True)
class Column:
    """One input column. A category is encoded as its index in `levels`, and an unknown one as missing."""

    name: str
    kind: Kind = "number"
    levels: tuple[Level, ...] = ()
    blank: bool = field(default=False, compare=False)  # it held only gaps in fit, so its kind is a guess

    @cached_property
    def codes(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_text(self) -> dict[str, int]:
        return {str(level): code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_meaning(self) -> dict[Level, float]:
        """The codes of the text levels by the values that they spell. One that several spell has none."""
        codes: dict[Level, float] = {}
        for code, level in enumerate(self.levels):
            if isinstance(level, str):
                value = _spelt_value(level)
                codes[value] = np.nan if value in codes else code
        return codes

    @cached_property
    def _is_all_text(self) -> bool:
        return all(isinstance(level, str) for level in self.levels)

    def code_of(self, level: Level) -> float:
        """Match by value, and failing that across types: a file may give 7 for the model's "007", or "7" for its 7."""
        if (code := self.codes.get(level)) is not None:
            return code
        if isinstance(level, str):
            return np.nan if self._is_all_text else self.codes.get(_spelt_value(level), np.nan)
        if (code := self._codes_by_text.get(str(level))) is not None:
            return code
        return self._codes_by_meaning.get(level, np.nan)

    def encode_cell(self, cell: Any) -> Any:
        """As `encode`, for one plain value. None leaves the cell to that."""
        if isinstance(cell, _PLAIN_NUMBERS) and not isinstance(cell, np.timedelta64):
            if self.kind == "category":
                return self.code_of(as_level(cell)) if cell == cell else np.nan
            return cell if self.kind != "datetime" or cell != cell else None
        if isinstance(cell, str):
            return self.code_of(cell) if self.kind == "category" else None
        if isinstance(cell, date) and self.kind == "datetime" and cell == cell:
            return seconds_of_date(cell)
        return np.nan if not hasattr(cell, "__len__") and is_gap(cell) else None

    def encode(self, cells: Cells) -> np.ndarray:
        if self.kind == "category":
            labels = as_labels(cells)
            codes = [*map(self.code_of, labels.levels), np.nan]
            return np.array(codes, np.float32 if len(self.levels) < 2**24 else np.float64)[labels.codes]
        if isinstance(cells, Labels):
            return self._parse(cells)
        is_other_kind = (cells.kind == "datetime") != (self.kind == "datetime")
        if is_other_kind and not self.blank and not np.isnan(cells.values).all():
            raise ValueError(f"Column {self.name!r} was a {self.kind} column in fit, but is now a {cells.kind} one.")
        return cells.values

    def _parse(self, labels: Labels) -> np.ndarray:
        """Read text or categories as this column's numbers or dates. Empty text is a gap."""
        values = np.full(len(labels.levels) + 1, np.nan)
        for code in np.unique(labels.codes[labels.codes >= 0]):
            text = str(labels.levels[code]).strip()
            try:
                if text and self.kind == "datetime":
                    values[code] = seconds_of_date(datetime.fromisoformat(text))
                elif text:
                    values[code] = float(BOOLEANS.get(text.lower(), text))
            except ValueError:
                if not self.blank:
                    row, way_out = np.argmax(labels.codes == code), _WAYS_OUT.get(self.kind, "")
                    raise ValueError(
                        f"Column {self.name!r} was a {self.kind} column in fit, but row {row} has {text!r}.{way_out}"
                    ) from None
        return values[labels.codes]

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, "levels": self.levels, "blank": self.blank}


def _spelt_value(text: str) -> Level:
    """Return the boolean or number that text spells, or else the text."""
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if re.fullmatch(r"[-+]?\d{1,40}", text):
        return int(text)
    return as_level(float(text)) if _NUMBER.fullmatch(text) else text


def infer_column(name: str, cells: Cells, categorical: bool) -> Column:
    if isinstance(cells, Numbers) and not categorical:
        return Column(name, cells.kind, blank=bool(np.isnan(cells.values[0]) and np.isnan(cells.values).all()))
    labels = as_labels(cells)
    counts = np.bincount(labels.codes.astype(np.intp) + 1, minlength=len(labels.levels) + 1)[1:]
    if not (labels.declared or categorical):
        refuse_numbers_as_text(name, labels, counts)
    # Sorted and only those seen, so that the container and its own list of categories make no difference.
    seen = {level for level, count in zip(labels.levels, counts.tolist(), strict=True) if count}
    return category_column(name, seen)


def category_column(name: str, levels: Iterable[Level]) -> Column:
    return Column(name, "category", tuple(sorted(levels, key=lambda level: (isinstance(level, str), level))))


def refuse_numbers_as_text(name: str, labels: Labels, counts: np.ndarray) -> None:
    """Many numbers with a few cells of text, or with decimals, are measurements that were read as text."""
    words = []
    for code, level in enumerate(labels.levels):
        if not _NUMBER.fullmatch(str(level)):
            words.append(code)
            if len(words) > 5:
                return
    if len(labels.levels) - len(words) < 20 or counts[words].sum() > 0.1 * counts.sum():
        return
    way_out = "Convert it to numbers, or to a categorical type if the values are labels."
    if words:
        row, cell = np.argmax(labels.codes == words[0]), labels.levels[words[0]]
        raise ValueError(f"Column {name!r} looks like numbers, but row {row} has {cell!r}. {way_out}")
    if any("." in str(level) for level in labels.levels):
        raise ValueError(f"Column {name!r} holds decimal numbers as text. {way_out}")
