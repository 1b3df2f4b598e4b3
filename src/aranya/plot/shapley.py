"""SHAP values: of many rows, and of one."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from aranya.data.column import Column
from aranya.data.table import column_of
from aranya.data.wording import format_amount, format_cell, format_count, format_share
from aranya.explain import ShapValues
from aranya.explain.models import output_index
from aranya.model.links import exp, sigmoid, softmax
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, GREY, INK, RED, Axes, drawing

_MAX_DOTS = 2000
_MAX_STACKED = 12
_LETTERS_ACROSS = 58
_LEVEL_COLOURS = ("#009e73", "#7f3c8d", "#c98a00", "#c2185b", "#7cc7c0")  # the last is for all other categories


@drawing
def shap_summary(values: ShapValues, *, output: Any = None, max_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a dot for each row and column at its SHAP value. Its colour tells its number, or its category.

    With over two classes and no `output`, draw each column's mean absolute value as bars stacked by class. Past 12
    classes, those that the columns move least are pooled.

    Parameters
    ----------
    values : ShapValues
        From `aranya.explain.shap_values`.
    output : class or name, optional
        Which class or output to draw.
    max_columns : int, default 15
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> ax = aranya.plot.shap_summary(aranya.explain.shap_values(model, X))
    """
    values, output = _with_default_output(values, output)
    if output is None and values.values.ndim == 3:
        return _stacked_bars(values, max_columns, ax)
    index = output_index(values.output_names, output)
    amounts = np.atleast_3d(values.values)[..., index]
    shown = np.argsort(-np.abs(amounts).mean(axis=0), kind="stable")[:max_columns]
    ax = canvas.prepared(ax, 7.2, 1.2 + 0.46 * len(shown), grid="x")
    random = np.random.default_rng(0)
    rows = random.permutation(len(amounts))[:_MAX_DOTS]
    span = np.ptp(amounts) or 1
    scale = canvas.matplotlib("colors").LinearSegmentedColormap.from_list("", [BLUE, "#b48ead", RED])
    for place, at in enumerate(shown):
        column = values.schema.columns[at]
        column_amounts = amounts[rows, at]
        cells = column_of(values.data, at)[rows]
        known = ~np.isnan(cells)
        colours = np.tile(canvas.matplotlib("colors").to_rgba(INK), (len(rows), 1))
        if column.kind == "category":
            colours[known] = _colour_levels(ax, place, column, cells[known], column_amounts[known], amounts.min(), span)
        elif known.any():
            ranks = rankdata(cells[known])
            colours[known] = scale((ranks - ranks.min()) / np.ptp(ranks) if np.ptp(ranks) else 0.5)
        bins = ((column_amounts - column_amounts.min()) / span * 120).astype(np.intp)
        crowding = np.bincount(bins)[bins]
        heights = place + 0.24 * np.sqrt(crowding / crowding.max()) * random.uniform(-1, 1, len(rows))
        ax.scatter(column_amounts, heights, 9, colours, linewidths=0, rasterized=True)
    if any(values.schema.columns[at].kind != "category" for at in shown):
        bar = ax.figure.colorbar(canvas.matplotlib("cm").ScalarMappable(cmap=scale), ax=ax, aspect=35, pad=0.02)
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.set_label("The row's number (black: missing)", labelpad=-18, fontsize="small")
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0.9)
    measure = _measure(values.scale, values.output_names[index])
    _finish_rows(ax, [values.feature_names[at] for at in shown], f"Effect on the {measure} (SHAP value)")
    return ax


def _colour_levels(
    ax: Axes, place: int, column: Column, cells: np.ndarray, amounts: np.ndarray, left: float, span: float
) -> np.ndarray:
    """Return each dot's colour, and name the categories that move the score most above their dots, as room allows."""
    levels, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.bincount(codes, amounts) / counts
    taken = [(-np.inf, 0.0), (1.0, np.inf)]
    colours = np.full(len(levels), _LEVEL_COLOURS[-1])
    common = [code for code in np.argsort(-np.abs(means) * np.sqrt(counts)) if counts[code] >= len(cells) / 50]
    for level, colour in zip([] if column.vocabulary else common, _LEVEL_COLOURS[:-1], strict=False):
        colours[level] = colour
        name = canvas.label(format_cell(column, levels[level]), 20)
        half = (len(name) + 2) / _LETTERS_ACROSS / 2
        at = (means[level] - left) / span
        # Beside its dots if it can't be right above them.
        for centre in np.clip([at, at + half * np.sign(means[level])], half, 1 - half):
            if all(centre + half <= low + 1e-9 or centre - half >= high - 1e-9 for low, high in taken):
                taken.append((centre - half, centre + half))
                ax.text(
                    left + centre * span,
                    place - 0.31,
                    name,
                    color=colour,
                    ha="center",
                    fontsize="x-small",
                    in_layout=False,
                )
                break
    return canvas.matplotlib("colors").to_rgba_array(colours)[codes]


@drawing
def shap_waterfall(
    values: ShapValues, row: int = 0, *, output: Any = None, max_columns: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw the steps from a typical row to one row's prediction, probability or risk.

    With over two classes, the default `output` is the row's likeliest. Steps in log odds are turned into points of
    probability in the order drawn, and steps on a log scale into factors.

    Parameters
    ----------
    values : ShapValues
        From `aranya.explain.shap_values`.
    row : int, default 0
    output : class or name, optional
        Which class or output to draw.
    max_columns : int, default 10
        The others are drawn as one step.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> ax = aranya.plot.shap_waterfall(aranya.explain.shap_values(model, X), row=2)
    """
    values, output = _with_default_output(values, output)
    amounts = np.atleast_3d(values.values)[row]
    base = np.ravel(values.base_values[row])
    if output is None and values.values.ndim == 3:
        output = values.output_names[(base + amounts.sum(axis=0)).argmax()]
    index = output_index(values.output_names, output)
    order = np.argsort(-np.abs(amounts[:, index]), kind="stable")
    shown, rest = np.split(order, [max_columns + (len(order) == max_columns + 1)])
    columns = values.schema.columns
    cells = values.data[[row]]
    names = [
        f"{canvas.label(columns[i].name, 26)} = {canvas.label(format_cell(columns[i], column_of(cells, i)[0], 4), 20)}"
        for i in shown
    ]
    names += [format_count(len(rest), "other column")] * bool(len(rest))
    raw = np.vstack([base, amounts[shown], amounts[rest].sum(axis=0)])[: len(names) + 1].cumsum(axis=0)
    unit, stops = _in_users_unit(values, raw, index)
    steps = np.diff(stops)
    count = len(names)
    ax = canvas.prepared(ax, 7.2, 1.5 + 0.33 * count, grid="x")
    ax.use_sticky_edges = False
    ax.barh(np.arange(count) + 1, steps, 0.66, stops[:-1], color=np.where(steps > 0, RED, BLUE).tolist())
    ax.vlines(stops, np.arange(count + 1), np.arange(1, count + 2), GREY, linewidth=0.8, zorder=0.9)
    ax.plot(stops[[0, -1]], [0, count + 1], "o", color=INK)
    if unit == "probability":
        texts = [f"{'+' if step >= 0 else '−'}{format_share(abs(step))[:-1]} points" for step in steps]
    elif unit != values.scale:
        texts = [f"×{factor:.2f}" for factor in stops[1:] / stops[:-1]]
    else:
        texts = ["+" * int(step > 0) + format_amount(step, 3) for step in steps]
    first, last = map(format_share if unit == "probability" else format_amount, stops[[0, -1]])
    rights = [stops[0], *np.maximum(stops[1:], stops[:-1]), stops[-1]]
    for place, (text, right) in enumerate(zip([first, *texts, last], rights, strict=True)):
        ax.annotate(text, (right, place), (6, 0), textcoords="offset points", va="center", fontsize="small")
    span = np.ptp(stops) or abs(stops[0]) or 1
    ax.set_xlim(stops.min() - 0.05 * span, stops.max() + 0.3 * span)
    measure = _measure(unit, values.output_names[index])
    start = "Average row" if unit == values.scale else "Typical row"
    _finish_rows(ax, [start, *names, "This row"], measure[0].upper() + measure[1:])
    if unit == "probability":
        ax.set_xticks([tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick <= min(1, ax.get_xlim()[1])])
        canvas.share_ticks(ax.xaxis)
    for tick in (ax.get_yticklabels()[0], ax.get_yticklabels()[-1]):
        tick.set_fontweight("bold")
    return ax


def _in_users_unit(values: ShapValues, raw: np.ndarray, output: int) -> tuple[str, np.ndarray]:
    """Turn raw scores, with a column per output, into what one output predicts. Also name that."""
    scale = values.scale
    if scale in ("log odds", "half log odds"):
        return "probability", sigmoid(raw[:, output] * (1 if scale == "log odds" else 2))
    if scale.startswith("log of the "):
        return scale.removeprefix("log of the "), exp(raw[:, output])
    if scale == "raw score" and values.link == "softmax":
        return "probability", softmax(raw)[:, output]
    return scale, raw[:, output]


def _stacked_bars(values: ShapValues, max_columns: int, ax: Axes | None) -> Axes:
    sizes = np.abs(values.values).mean(axis=0)
    shown = np.argsort(-sizes.sum(axis=1), kind="stable")[:max_columns]
    ax = canvas.prepared(ax, 7.2, max(3.2, 1.0 + 0.3 * len(shown)), grid="x")
    sizes = sizes[shown].T
    main, rest = np.split(np.argsort(-sizes.sum(axis=1), kind="stable"), [_MAX_STACKED])
    main.sort()
    names = [values.output_names[index] for index in main]
    colours = [*canvas.class_colours(len(main)), GREY]
    if len(rest):
        names.append(f"{len(rest):,} more")
        sizes = np.vstack([sizes[main], sizes[rest].sum(axis=0)])
    parts = zip(sizes, sizes.cumsum(axis=0) - sizes, colours, strict=False)
    bars = [ax.barh(range(len(shown)), widths, 0.7, starts, color=colour) for widths, starts, colour in parts]
    canvas.legend(ax, bars, names, outside=True)
    columns = [values.feature_names[index] for index in shown]
    _finish_rows(ax, columns, f"Mean size of the effect on each {values.scale}")
    return ax


def _with_default_output(values: ShapValues, output: Any) -> tuple[ShapValues, Any]:
    """Of two classes, draw the positive one. A booster's one score is the second's, so for the first it is negated."""
    positive = values.positive_name
    if positive is None or (output is not None and str(output) != positive):
        return values, output
    if positive not in values.output_names:
        values = replace(values, values=-values.values, base_values=-values.base_values, output_names=[positive])
    return values, positive


def _measure(scale: str, name: str) -> str:
    return scale + f" of {canvas.label(name, 24)}" * (name not in ("prediction", "risk"))


def _finish_rows(ax: Axes, names: list[str], measure: str) -> None:
    canvas.name_ticks(ax.yaxis, names, 50)
    canvas.number_ticks(ax.xaxis)
    ax.set(ylim=(len(names) - 0.5, -0.7), xlabel=measure)
