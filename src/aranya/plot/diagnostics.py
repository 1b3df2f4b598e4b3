"""How predictions compare with the truth. These take arrays, so they work for any model."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn import metrics

from aranya.data.targets import read_values
from aranya.plot.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Axes,
    class_colours,
    drawing,
    label,
    legend,
    name_ticks,
    number_ticks,
    prepared,
)

_MAX_CURVES, _MAX_CLASSES, _MAX_JUDGED, _MAX_DOTS, _BINS = 8, 30, 100, 3000, 10


@drawing
def confusion(y: Any, predicted: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Count the rows by true and predicted class, shaded by their share of the true class. Rare classes are pooled."""
    classes, codes, counts = np.unique(np.concatenate([y, predicted]), return_inverse=True, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MAX_CLASSES])
    names = [*classes[kept], *["(others)"] * (len(classes) > len(kept))]
    places = np.full(len(classes), len(kept))
    places[kept] = np.arange(len(kept))
    truth, guess = places[codes].reshape(2, -1)
    table = np.bincount(truth * len(names) + guess, sample_weight, len(names) ** 2).reshape(len(names), -1)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    longest = max(len(label(name, 20)) for name in names)
    side = 0.07 * longest + max(3.8, 1.2 + 0.3 * len(names))
    ax = prepared(ax, side + 0.4, side, grid=None)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), count in np.ndenumerate(table):
        if count or len(names) <= 6:
            text = f"{count:,.0f}" + f"\n{shares[row, column]:.0%}" * (len(names) <= 6)
            colour, size = "white" if shares[row, column] > 0.6 else INK, "medium" if len(names) <= 6 else "x-small"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    name_ticks(ax.xaxis, names, 20)
    name_ticks(ax.yaxis, names, 20)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="Predicted class", ylabel="True class")
    return ax


@drawing
def roc(y: Any, probabilities: Any, classes: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve of the second of two classes, or of each class against the rest: the 8 worst at most.

    Of over 100 classes, only the 100 commonest are judged.
    """
    ax, curves, counts = prepared(ax, 4.8, 4.0), [], Counter(np.ravel(y).tolist())
    commonest = sorted(range(len(classes)), key=lambda index: -counts[classes[index]])[:_MAX_JUDGED]
    for index in [1] if len(classes) == 2 else commonest:
        is_own = np.asarray(y) == classes[index]
        if 0 < np.average(is_own, weights=sample_weight) < 1:
            false, true, _ = metrics.roc_curve(is_own, np.asarray(probabilities)[:, index], sample_weight=sample_weight)
            curves.append((metrics.auc(false, true), index, false, true))
    shown = sorted(sorted(curves, key=lambda curve: curve[0])[:_MAX_CURVES], key=lambda curve: curve[1])
    for (area, index, false, true), colour in zip(shown, class_colours(len(shown)), strict=True):
        ax.plot(false, true, color=colour, label=f" {label(classes[index], 20)}: area {area:.3f}")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label=" chance")
    title = f"The {len(shown)} hardest classes" if len(shown) < len(curves) else None
    if len(classes) > _MAX_JUDGED:
        title = f"The hardest of the {_MAX_JUDGED} commonest classes"
    ax.legend(fontsize="small", loc="lower right", title=title, title_fontsize="small")
    ax.set(xlabel="Share of other rows wrongly flagged", ylabel="Share of the class's rows found")
    return ax


@drawing
def calibration(y: Any, probabilities: Any, classes: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how often a class is right against its probability: the second of two classes, or else the likeliest."""
    probabilities, is_binary = np.asarray(probabilities), len(classes) == 2
    chosen = np.ones(len(probabilities), np.intp) if is_binary else probabilities.argmax(axis=1)
    promised = probabilities[np.arange(len(chosen)), chosen]
    ax = prepared(ax, 4.8, 4.0)
    lines = ax.plot(
        *_binned_means(promised, np.asarray(y) == np.asarray(classes)[chosen], sample_weight), "o-", color=BLUE
    )
    lines += ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, zorder=1)
    legend(ax, lines, ["groups of similar rows", "perfectly calibrated"])
    subject = label(classes[1], 24) if is_binary else "the likeliest class"
    ax.set(xlabel=f"Predicted probability of {subject}", ylabel="Share of rows where it is the truth")
    return ax


@drawing
def residuals(
    y: Any, predicted: Any, *, kind: str = "residual", sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each row's residual against its prediction, or with `kind="actual"` its true value."""
    if kind not in ("residual", "actual"):
        raise ValueError(f"kind must be 'residual' or 'actual'. Got {kind!r} instead.")
    truth, predicted = read_values(y, len(predicted)), read_values(predicted, len(predicted), "predicted")
    heights = truth if kind == "actual" else truth - predicted
    rows, ends = (
        np.random.default_rng(0).permutation(len(truth))[:_MAX_DOTS],
        np.array([predicted.min(), predicted.max()]),
    )
    ax = prepared(ax, 4.8, 4.0)
    alpha = 0.7 if len(rows) < 300 else 0.3
    marks: list[Any] = [
        ax.scatter(predicted[rows], heights[rows], 10, BLUE, alpha=alpha, linewidths=0, rasterized=True)
    ]
    marks += ax.plot(*_binned_means(predicted, heights, sample_weight), "o-", color=ORANGE, markersize=4)
    marks += ax.plot(ends, ends * (kind == "actual"), "--", color=INK, linewidth=1)
    legend(
        ax,
        marks,
        ["rows" if len(rows) == len(truth) else f"{len(rows):,} sampled rows", "mean of similar rows", "no error"],
    )
    number_ticks(ax.xaxis)
    number_ticks(ax.yaxis)
    ax.set(xlabel="Prediction", ylabel="True value" if kind == "actual" else "True value − prediction")
    return ax


def _binned_means(across: np.ndarray, heights: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return both means in bins of about equal numbers of rows."""
    count = int(np.clip(len(across) // 15, 2, _BINS))
    bins = np.quantile(across, np.linspace(0, 1, count + 1)[1:-1]).searchsorted(across)
    weights = np.ones(len(across)) if weights is None else np.asarray(weights, np.float64)
    totals, first, second = (np.bincount(bins, weights * values) for values in (1, across, heights))
    return first[totals > 0] / totals[totals > 0], second[totals > 0] / totals[totals > 0]
