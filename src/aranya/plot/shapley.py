"""SHAP values: of many rows, and of one."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from aranya.data.table import column_of
from aranya.explain import ShapValues
from aranya.explain.models import (
    output_index,
)
from aranya.explain.wording import format_amount, format_cell, format_count
from aranya.plot.canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    Axes,
    class_colours,
    drawing,
    label,
    legend,
    matplotlib,
    name_ticks,
    number_ticks,
    prepared,
)

_MAX_DOTS, _MAX_STACKED = 2000, 12


@drawing
def shap_summary(values: ShapValues, *, output: Any = None, max_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a dot for each row and column, at its SHAP value and coloured by its cell. Categories and gaps are grey.

    With over two classes and no `output`, draw each column's mean absolute value as bars stacked by class. Past 12
    classes, those that the columns move least are pooled.
    """
    if output is None and values.values.ndim == 3 and not _is_binary(values):
        return _stacked_bars(values, max_columns, ax)
    amounts, _, measure = _one_output(values, output)
    shown = np.argsort(-np.abs(amounts).mean(axis=0), kind="stable")[:max_columns]
    ax, random = prepared(ax, 7.2, 1.2 + 0.36 * len(shown), grid="x"), np.random.default_rng(0)
    rows = random.permutation(len(amounts))[:_MAX_DOTS]
    colours = matplotlib("colors").LinearSegmentedColormap.from_list("", [BLUE, "#b48ead", RED]).with_extremes(bad=GREY)
    for place, index in enumerate(shown):
        own, cells = amounts[rows, index], column_of(values.data, index)[rows]
        known = ~np.isnan(cells) & (values.schema.columns[index].kind != "category")
        shades = np.full(len(rows), np.nan)
        if known.any():
            ranks = rankdata(cells[known])
            shades[known] = (ranks - ranks.min()) / np.ptp(ranks) if np.ptp(ranks) else 0.5
        bins = ((own - own.min()) / (np.ptp(amounts) or 1) * 120).astype(np.intp)
        crowding = np.bincount(bins)[bins]
        heights = place + 0.38 * np.sqrt(crowding / crowding.max()) * random.uniform(-1, 1, len(rows))
        dots = ax.scatter(
            own, heights, 9, shades, cmap=colours, vmin=0, vmax=1, linewidths=0, plotnonfinite=True, rasterized=True
        )
    bar = ax.figure.colorbar(dots, ax=ax, aspect=35, pad=0.02)
    bar.set_ticks([0, 1], labels=["low", "high"])
    bar.set_label("The row's value\n(grey: category or missing)", labelpad=-18, fontsize="small")
    ax.axvline(0, color=INK, linewidth=0.8)
    _finish_rows(ax, [values.feature_names[index] for index in shown], f"Effect on the {measure} (SHAP value)")
    return ax


@drawing
def shap_waterfall(
    values: ShapValues, row: int = 0, *, output: Any = None, max_columns: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw the steps from the average score to one row's. With over two classes, by default for its best class."""
    if output is None and values.values.ndim == 3 and not _is_binary(values):
        output = values.output_names[(values.base_values[row] + values.values[row].sum(axis=0)).argmax()]
    amounts, bases, measure = _one_output(values, output)
    order, base = np.argsort(-np.abs(amounts[row]), kind="stable"), bases[row]
    shown, rest = np.split(order, [max_columns + (len(order) == max_columns + 1)])
    columns, cells = values.schema.columns, values.data[[row]]
    names = [
        f"{label(columns[i].name, 26)} = {label(format_cell(columns[i], column_of(cells, i)[0], 4), 20)}" for i in shown
    ]
    steps = amounts[row, shown]
    if len(rest):
        names, steps = [*names, format_count(len(rest), "other column")], np.append(steps, amounts[row, rest].sum())
    ends, places = base + steps.cumsum(), np.arange(1, len(steps) + 1)
    ax = prepared(ax, 7.2, 1.5 + 0.33 * len(steps), grid="x")
    ax.use_sticky_edges = False
    ax.barh(places, steps, 0.66, ends - steps, color=np.where(steps > 0, RED, BLUE).tolist())
    ax.vlines([base, *ends], np.arange(len(steps) + 1), np.arange(1, len(steps) + 2), GREY, linewidth=0.8, zorder=0.9)
    ax.plot([base, ends[-1]], [0, len(steps) + 1], "o", color=INK)
    texts = [
        format_amount(base, 4),
        *("+" * int(step > 0) + format_amount(step, 3) for step in steps),
        format_amount(ends[-1], 4),
    ]
    for place, (text, right) in enumerate(zip(texts, [base, *np.maximum(ends, ends - steps), ends[-1]], strict=True)):
        ax.annotate(text, (right, place), (6, 0), textcoords="offset points", va="center", fontsize="small")
    low, high = min(base, ends.min()), max(base, ends.max())
    span = high - low or abs(high) or 1
    ax.set_xlim(low - 0.05 * span, high + 0.2 * span)
    _finish_rows(ax, ["Average row", *names, "This row"], measure[0].upper() + measure[1:])
    for tick in (ax.get_yticklabels()[0], ax.get_yticklabels()[-1]):
        tick.set_fontweight("bold")
    return ax


def _stacked_bars(values: ShapValues, max_columns: int, ax: Axes | None) -> Axes:
    sizes = np.abs(values.values).mean(axis=0)
    shown = np.argsort(-sizes.sum(axis=1), kind="stable")[:max_columns]
    ax, sizes = prepared(ax, 7.2, max(3.2, 1.0 + 0.3 * len(shown)), grid="x"), sizes[shown].T
    main, rest = np.split(np.argsort(-sizes.sum(axis=1), kind="stable"), [_MAX_STACKED])
    main.sort()
    names, colours = [values.output_names[index] for index in main], [*class_colours(len(main)), GREY]
    if len(rest):
        names.append(f"{len(rest):,} more")
        sizes = np.vstack([sizes[main], sizes[rest].sum(axis=0)])
    parts = zip(sizes, sizes.cumsum(axis=0) - sizes, colours, strict=False)
    bars = [ax.barh(range(len(shown)), own, 0.7, starts, color=colour) for own, starts, colour in parts]
    legend(ax, bars, names, outside=True)
    _finish_rows(
        ax, [values.feature_names[index] for index in shown], f"Mean size of the effect on each {values.scale}"
    )
    return ax


def _is_binary(values: ShapValues) -> bool:
    """A forest scores both of two classes, and the first only mirrors the second."""
    return values.scale == "probability" and len(values.output_names) == 2


def _one_output(values: ShapValues, output: Any) -> tuple[np.ndarray, np.ndarray, str]:
    index = 1 if output is None and _is_binary(values) else output_index(values.output_names, output)
    name, n_rows = values.output_names[index], len(values.values)
    measure = values.scale + f" of {label(name, 24)}" * (name != "prediction")
    return np.atleast_3d(values.values)[..., index], values.base_values.reshape(n_rows, -1)[:, index], measure


def _finish_rows(ax: Axes, names: list[str], measure: str) -> None:
    name_ticks(ax.yaxis, names, 50)
    number_ticks(ax.xaxis)
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=measure)
