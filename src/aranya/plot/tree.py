"""A tree as a diagram."""

import heapq
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from aranya.data.wording import format_count, format_number, format_share, printable
from aranya.evaluation.scores import RARE_SHARE
from aranya.explain.readable import ReadableTree
from aranya.plot import canvas
from aranya.plot.canvas import GREY, INK, Axes, drawing
from aranya.plot.layout import arrange

_FONT = 9.0  # sizes are worked out in points for this font, and then scaled
_LINE = 1.3
_PADDING = 5.0
_SPACING = 8.0
_STEP = 34.0
_MARGIN = 6.0
_WIDEST = 1000.0  # a tree that is wider than this grows to the right, if that is narrower
_MAX_LISTED_CLASSES = 8


@drawing
def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = True,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = True,
    precision: int = 3,
    ax: Axes | None = None,
    fontsize: float | None = None,
    fill_colors: Any = None,
    tree: int | None = None,
    max_leaves: int | None = 32,
    compact: bool = False,
    orientation: str = "auto",
    missing: Any = "auto",
) -> Axes:
    """Draw a tree as a diagram.

    Parameters
    ----------
    decision_tree : fitted estimator or Model
    max_depth, feature_names, class_names, label, filled, impurity, node_ids, proportion, rounded, precision
        As in scikit-learn's `plot_tree`.
    ax : matplotlib Axes, optional
        The text is scaled to fit these. By default, a new figure is as large as its text needs.
    fontsize : float, optional
    fill_colors : list of matplotlib colours, optional
        One for each class, or one for a regressor.
    tree : int, optional
        Which of an ensemble's trees.
    max_leaves : int or None, default 32
        Past this, the branches with the least weight are folded.
    compact : bool, default False
        Show only the tests and the outcomes.
    orientation : {"auto", "down", "right"}, default "auto"
    missing : "auto", bool or list of columns, default "auto"
        Whose conditions say where missing values go. "auto" picks the columns where a split sends them to its
        smaller side.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> ax = aranya.plot.plot_tree(model, compact=True)
    """
    if label not in ("all", "root", "none") or orientation not in ("auto", "down", "right"):
        raise ValueError("label must be 'all', 'root' or 'none', and orientation 'auto', 'down' or 'right'.")
    class_names = None if isinstance(class_names, bool) else class_names
    reader = ReadableTree(decision_tree, tree, missing, feature_names, class_names, RARE_SHARE if compact else 0)
    children = _shown_splits(reader, max_depth, max_leaves)
    writer = _Writer(reader, label, impurity, node_ids, proportion, precision, compact)
    nodes = sorted({0, *(child for pair in children.values() for child in pair)})
    texts = {node: writer.text(node, node in children) for node in nodes}
    sizes = {node: _measure(text) for node, text in texts.items()}

    layouts = [_Layout.of(children, sizes, way) for way in ("down", "right") if orientation in ("auto", way)]
    wanted = (fontsize or _FONT) / _FONT
    if ax is None:
        layout = min(layouts, key=lambda candidate: max(candidate.size[0], _WIDEST))
        width, height = (layout.size * wanted + 8) / 72
        ax = canvas.prepared(None, width, height, grid=None)
        scale = wanted
    else:
        room = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
        # Take the one that needs less shrinking, but prefer "down" where they are near.
        layout = max(layouts, key=lambda candidate: min(*(room / candidate.size), 1.0) * (1 + candidate.along / 3))
        scale = wanted if fontsize else min(*(room / layout.size), 1.4)
    ax.set_axis_off()
    ax.set(xlim=(0, layout.size[0]), ylim=(layout.size[1], 0))
    colours = _fills(reader, nodes, fill_colors) if filled else np.ones((len(nodes), 3))
    shape = f"{'round' if rounded else 'square'},pad={_PADDING / _FONT * 0.9}"
    for node, colour in zip(nodes, colours, strict=True):
        is_folded = node not in children and reader.tree.left[node] >= 0
        box = {
            "boxstyle": shape,
            "facecolor": colour,
            "edgecolor": "#5f6368",
            "linewidth": 0.7,
            "linestyle": "--" if is_folded else "-",
        }
        x, y = layout.centres[node]
        ax.text(
            x,
            y,
            texts[node],
            size=_FONT * scale,
            color=INK,
            ha="center",
            va="center",
            linespacing=_LINE,
            bbox=box,
            in_layout=False,
        )
        for child, answer in zip(children.get(node, ()), ("yes", "no"), strict=False):
            _draw_edge(ax, layout, sizes, node, child, answer, scale)
    return ax


@dataclass(frozen=True)
class _Layout:
    """Centres and the whole size as (x, y), from the top left corner."""

    centres: dict[int, np.ndarray]
    size: np.ndarray
    along: int  # the axis on which depth grows

    @classmethod
    def of(cls, children: dict[int, tuple[int, int]], sizes: dict[int, np.ndarray], way: str) -> "_Layout":
        order = [0, 1] if way == "down" else [1, 0]
        step = _STEP if way == "down" else _STEP + 8
        placed = arrange(children, {node: size[order] for node, size in sizes.items()}, _SPACING, step)
        low = np.min([placed[node][order] - size / 2 for node, size in sizes.items()], axis=0) - _MARGIN
        high = np.max([placed[node][order] + size / 2 for node, size in sizes.items()], axis=0) + _MARGIN
        return cls({node: centre[order] - low for node, centre in placed.items()}, high - low, order[1])


def _draw_edge(
    ax: Axes, layout: _Layout, sizes: dict[int, np.ndarray], node: int, child: int, answer: str, scale: float
) -> None:
    """An elbow that turns in the space before the child's depth, where no box is."""
    along = layout.along
    start = layout.centres[node]
    end = layout.centres[child]
    edge = end[along] - sizes[child][along] / 2
    corners = np.array([start, start, end, end])
    corners[1:3, along] = edge - (20 if along else 30)
    ax.plot(*corners.T, color=GREY, linewidth=1.0, solid_joinstyle="round")
    x, y = corners[2] + np.eye(2)[along] * (9 if along else 15)
    backing = {"boxstyle": "square,pad=0.05", "facecolor": "white", "linewidth": 0}
    ax.text(x, y, answer, size=0.85 * _FONT * scale, color="#5f6368", ha="center", va="center", bbox=backing)


def _asked_side(reader: ReadableTree, node: int) -> int:
    """A box asks the left child's test, unless only the right one's can be put without a "not"."""
    left, right = reader.sides(node)
    return int(left.is_negative and not right.is_negative)


def _shown_splits(reader: ReadableTree, max_depth: int | None, max_leaves: int | None) -> dict[int, tuple[int, int]]:
    """Open the heaviest nodes first. Each gets its child for "yes", and then that for "no"."""
    tree = reader.tree
    waiting = [(0.0, 0, 0)]
    children: dict[int, tuple[int, int]] = {}
    while waiting and (max_leaves is None or len(children) + 1 < max_leaves):
        _, node, depth = heapq.heappop(waiting)
        if tree.left[node] >= 0 and (max_depth is None or depth < max_depth):
            left = int(tree.left[node])
            right = int(tree.right[node])
            children[node] = (right, left) if _asked_side(reader, node) else (left, right)
            for child in children[node]:
                heapq.heappush(waiting, (-tree.cover[child], child, depth + 1))
    return children


@dataclass
class _Writer:
    """The text in a node's box."""

    reader: ReadableTree
    labels: str
    impurity: bool
    ids: bool
    proportion: bool
    precision: int
    compact: bool

    def __post_init__(self) -> None:
        self.leaf_counts = self.reader.tree.sum_upwards(self.reader.tree.is_leaf)

    def text(self, node: int, is_open: bool) -> str:
        reader = self.reader
        tree = reader.tree
        lines = [f"node #{node}"] * self.ids
        if is_open:
            whole_digits = len(f"{abs(tree.threshold[node]):.0f}")
            condition = reader.sides(node)[_asked_side(reader, node)]
            lines.append(condition.text(min(17, whole_digits + max(self.precision, 0)), 3))
        if not self.compact:
            is_labelled = self.labels == "all" or (self.labels == "root" and node == 0)
            lines += [f"{name} = {text}" if is_labelled else text for name, text in self._facts(node).items()]
        elif not is_open:
            share = tree.cover[node] / tree.cover[0]
            lines += [reader.outcome(node), f"{format_share(share)} of rows"]
        if not is_open and tree.left[node] >= 0:
            lines.append(f"(+ {format_count(self.leaf_counts[node], 'leaf')})")
        width = 20 if self.compact else 28
        return "\n".join(_wrapped(printable(line), width) for line in lines)

    def _facts(self, node: int) -> dict[str, str]:
        reader = self.reader
        tree = reader.tree
        facts = {}
        if self.impurity and not reader.adds:
            facts[reader.criterion] = self._number(tree.impurity[node])
        elif self.impurity and tree.left[node] >= 0:
            facts["gain"] = self._number(tree.gain[node])
        facts["samples"] = f"{tree.rows[node] / tree.rows[0]:.1%}" if self.proportion else f"{tree.rows[node]:,}"
        values = reader.values[node] * (tree.cover[node] if reader.has_shares and not self.proportion else 1)
        numbers = [self._number(value) for value in values]
        if len(values) <= _MAX_LISTED_CLASSES or not reader.has_shares:
            facts["adds" if reader.adds else "value"] = numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
        if reader.has_shares:
            facts["class"] = canvas.label(reader.prediction(node) if "value" in facts else reader.outcome(node), 48)
        return facts

    def _number(self, value: float) -> str:
        """Round to `precision` decimals, but a small number not to nothing and a large one to no false detail."""
        digits = self.precision + 1 if abs(value) >= 1 else self.precision
        return f"{value:.{max(1, digits)}g}" if abs(value) >= 1e7 else format_number(value, max(1, digits))


def _wrapped(line: str, width: int) -> str:
    """Break a long line, but not between a sign and its number."""
    glued = line.replace(" <= ", " <=\0").replace(" > ", " >\0")
    return textwrap.fill(glued, width, max_lines=7, placeholder=" …", break_on_hyphens=False).replace("\0", " ")


def _measure(text: str) -> np.ndarray:
    """Return a box's width and height in points."""
    font = canvas.matplotlib("font_manager").FontProperties(size=_FONT)
    ruler = canvas.matplotlib("textpath").text_to_path
    lines = text.split("\n")
    width = max(ruler.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines)
    return np.array([1.04 * width, len(lines) * _FONT * _LINE * 1.1]) + 2 * _PADDING


def _fills(reader: ReadableTree, nodes: list[int], fill_colors: Any) -> np.ndarray:
    """A class's colour, paler as its lead shrinks; or for numbers, blue to orange about the root's value."""
    values = reader.values[nodes]
    palette = None if fill_colors is None else _palette(reader, fill_colors)
    if reader.shown_class is not None:
        chances = values[:, reader.shown_class]
        strength = np.sqrt(chances / (chances.max() or 1))
        colours = canvas.class_colours(2)[[1]] if palette is None else palette[[reader.shown_class]]
    elif reader.has_shares:
        shares = values[:, : len(reader.classes[0])]
        ordered = np.sort(np.pad(shares, ((0, 0), (1, 0))), axis=1)
        strength = (ordered[:, -1] - ordered[:, -2]) / np.maximum(1 - ordered[:, -2], 1e-9)
        colours = (canvas.class_colours(shares.shape[1]) if palette is None else palette)[shares.argmax(axis=1)]
    elif palette is not None:  # one colour, deeper for larger values
        strength = (values[:, 0] - values[:, 0].min()) / (np.ptp(values[:, 0]) or 1)
        colours = palette
    else:
        change = values[:, 0] - values[0, 0]
        strength = np.abs(change) / (np.abs(change).max() or 1)
        colours = canvas.class_colours(2)[(change > 0).astype(np.intp)]
    return 1 - 0.6 * strength[:, None] * (1 - colours)


def _palette(reader: ReadableTree, fill_colors: Any) -> np.ndarray:
    n_colours = len(reader.classes[0]) if reader.has_shares else 1
    if len(fill_colors) != n_colours:
        raise ValueError(
            f"fill_colors has {format_count(len(fill_colors), 'colour')}, but this tree needs {n_colours}."
        )
    return np.array([canvas.matplotlib("colors").to_rgb(colour) for colour in fill_colors])
