"""What all plots share: matplotlib on demand, colours, and users' text kept as text."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias

import numpy as np

from aranya.data.targets import read_weights
from aranya.data.wording import format_number, printable, shortened
from aranya.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes: TypeAlias = Any

Arguments = ParamSpec("Arguments")

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#7f3c8d")
BLUE = PALETTE[0]
ORANGE = PALETTE[1]
RED = PALETTE[4]
GREY = "#9aa0a6"
INK = "#202124"

_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
_FIGURES: ContextVar[Any] = ContextVar("figures", default=None)


def matplotlib(part: str = "") -> Any:
    return require(f"matplotlib.{part}".rstrip("."), "plot")


def drawing(function: Callable[Arguments, Axes]) -> Callable[Arguments, Axes]:
    """Keep a name such as "$x$" from being read as a formula."""

    @functools.wraps(function)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Axes:
        with matplotlib().rc_context(_PLAIN_TEXT):
            ax = function(*args, **kwargs)
        for text in (ax.title, ax.xaxis.label, ax.yaxis.label):  # these were made with the Axes
            text.set_parse_math(False)
        return ax

    return draw


@contextmanager
def offscreen(size: tuple[float, float] | None = None) -> Iterator[None]:
    """Make new figures without pyplot, so that no window or notebook shows them, and if given at this size."""
    token = _FIGURES.set((matplotlib("figure").Figure, size))
    try:
        yield
    finally:
        _FIGURES.reset(token)


def prepared(ax: Axes | None, width: float = 6.4, height: float = 4.0, grid: str | None = "both") -> Axes:
    """Return `ax`, or that of a new figure of this many inches, in the common style."""
    if ax is None:
        make, size = _FIGURES.get() or (matplotlib("pyplot").figure, None)
        ax = make(figsize=size or (width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    if grid:
        ax.grid(axis=grid, color="#e8eaed", linewidth=0.8)  # type: ignore[arg-type]
    return ax


def label(value: Any, limit: int = 32) -> str:
    """Return the value as printable text of at most `limit` characters."""
    return shortened(printable(str(value)), limit)


def name_ticks(axis: Any, names: Sequence[Any], limit: int = 32) -> None:
    """Label positions 0, 1, ... Names that would collide on a horizontal axis are slanted."""
    texts = [label(name, limit) for name in names]
    axis.set_ticks(range(len(texts)), texts, parse_math=False, fontsize="small" if len(texts) > 12 else None)
    room = axis.axes.get_window_extent().width / axis.figure.dpi * 10  # in characters
    if axis.axis_name == "x" and len(texts) * (1 + max(map(len, texts))) > room:
        for text in axis.get_ticklabels():
            text.set(rotation=90 if len(texts) > room / 2.5 else 40, ha="right", va="center", rotation_mode="anchor")


def number_ticks(axis: Any, values: Any = None) -> None:
    """Write large numbers out, where matplotlib would put a factor or an offset in a corner."""
    axis.set_major_formatter(lambda value, _: _tick_text(value, *sorted(axis.get_view_interval())))
    if axis.axis_name == "x":
        largest = np.abs(axis.get_view_interval() if values is None else values).max()
        count = 6 if 1e-2 < largest < 1e5 else 4 if largest < 1e8 else 3  # long labels need room
        axis.set_major_locator(matplotlib("ticker").MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]))


def _tick_text(value: float, low: float, high: float) -> str:
    value = 0.0 if abs(value) < 1e-9 * (high - low) else value
    return f"{value:,.0f}" if 1e4 <= max(-low, high) < 1e12 and high - low > 50 else format_number(value, 10)


def share_ticks(*axes: Any) -> None:
    """Label the axes in percentages."""
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{format_number(round(100 * value, 9), 6)}%")


def thinned(across: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the points of a curve in the unit square that are too near the last to be seen."""
    moves = np.diff(np.round(np.array([across, up]) * 1000), prepend=-1).any(axis=0)
    moves[-1] = True
    return across[moves], up[moves]


def weights_of(sample_weight: Any, size: int) -> np.ndarray:
    weights = read_weights(sample_weight, size)
    return np.ones(size) if weights is None else weights


def class_colours(count: int) -> np.ndarray:
    """Return a row of red, green and blue for each class."""
    if count <= len(PALETTE):
        return matplotlib("colors").to_rgba_array(PALETTE[:count])[:, :3]
    hues = np.arange(count) * 0.381966 % 1  # steps of the golden angle keep neighbours apart
    brightness = 0.85 - np.arange(count) % 2 / 4
    return matplotlib("colors").hsv_to_rgb(np.column_stack([hues, np.full(count, 0.75), brightness]))


def legend_above(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "frameon": False}
    ax.legend(handles, names, ncols=len(names), fontsize="small", columnspacing=1.2, handletextpad=0.4, **place)


def legend(
    ax: Axes, handles: Sequence[Any], names: Sequence[Any], outside: bool = False, title: str | None = None
) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False} if outside else {}
    # The names go in afterwards, since matplotlib before 3.10 drops those that start with an underscore.
    box = ax.legend(handles, [""] * len(names), fontsize="small", ncols=1 + len(names) // 14, title=title, **place)
    for text, name in zip(box.get_texts(), names, strict=False):
        text.set_text(label(name, 24 if outside else 60))
