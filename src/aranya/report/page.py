"""The parts of a report, and the page that they make."""

import base64
import html
import io
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from aranya.atomic import atomic_output
from aranya.extras import require
from aranya.plot.canvas import Axes, matplotlib, offscreen

# Text stays text, so that the browser's fonts show any script. The salt makes the same model give the same page.
_SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "aranya", "font.sans-serif": ["DejaVu Sans", "Arial"]}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # may be empty
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # the columns to align right
    marked: Sequence[int] = ()  # the rows to stress


@dataclass(frozen=True)
class Folded:
    """A table that opens at a click."""

    summary: str
    table: Table


@dataclass(frozen=True)
class Summary:
    """The top of the page."""

    answers: Sequence[tuple[str, str | Sequence[tuple[str, str]]]]  # a question, and a text or a list of named ones
    warnings: Sequence[tuple[str, str]]  # a heading and a text
    tiles: Sequence[tuple[str, ...]]  # a measure, the model's score and the baseline's


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    source: str = field(repr=False)
    inches: float

    @classmethod
    def of(
        cls, title: str, caption: str, draw: Callable[[], Axes], size: tuple[float, float] | None = None
    ) -> "Picture":
        file = io.BytesIO()
        with matplotlib("style").context(["default", _SVG_STYLE]), offscreen(size), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure: Any = draw().figure
            figure.savefig(file, format="svg", dpi=160, metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
        return cls(title, caption, source, figure.get_figwidth())


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Table | Folded | Summary | list[Picture]]  # text is a paragraph


@dataclass(frozen=True)
class Report:
    """A finished page, from `aranya.report`. `html` is its text, and it shows inline in a notebook."""

    html: str = field(repr=False)

    @classmethod
    def of(cls, title: str, lead: str, sections: Sequence[Section]) -> "Report":
        engine = require("jinja2", "plot").Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = engine.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
        return cls(template.render(title=title, lead=lead, sections=sections))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. An existing file is replaced atomically."""
        with atomic_output(path) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and the notebook's leave each other alone.
        style = "width:100%;height:80vh;border:1px solid #dadce0"
        return f'<iframe title="Model report" sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
