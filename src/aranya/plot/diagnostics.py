"""How predictions compare with the truth. These take arrays, so they work for any model."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn import metrics

from aranya.data.targets import read_values
from aranya.data.wording import format_share
from aranya.evaluation.baselines import weighted_quantiles
from aranya.evaluation.metrics import top_k_accuracies
from aranya.evaluation.truth import class_codes
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, GREY, INK, ORANGE, Axes, drawing
from aranya.plot.rare import positive_index, positive_rows

_MAX_CURVES = 8
_MAX_CLASSES = 30
_MAX_SCORED_CLASSES = 100
_MAX_DOTS = 3000
_BINS = 10
_MAX_GUESSES = 10


@drawing
def confusion(y: Any, predicted: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the confusion matrix, shaded by each cell's share of its true class.

    Parameters
    ----------
    y, predicted : arrays of shape (rows,)
        The true and the predicted classes. Past the 30 commonest, they are pooled.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.confusion(["a", "a", "b"], ["a", "b", "b"])
    """
    classes, codes, counts = np.unique(np.concatenate([y, predicted]), return_inverse=True, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MAX_CLASSES])
    names = [*classes[kept], *["(others)"] * (len(classes) > len(kept))]
    places = np.full(len(classes), len(kept))
    places[kept] = np.arange(len(kept))
    truth, guess = places[codes].reshape(2, -1)
    table = np.bincount(truth * len(names) + guess, sample_weight, len(names) ** 2).reshape(len(names), -1)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    longest = max(len(canvas.label(name, 20)) for name in names)
    side = 0.07 * longest + max(3.8, 1.2 + 0.3 * len(names))
    ax = canvas.prepared(ax, side + 0.4, side, grid=None)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), count in np.ndenumerate(table):
        if count or len(names) <= 6:
            text = f"{count:,.0f}" + f"\n{format_share(shares[row, column])}" * (len(names) <= 6)
            colour = "white" if shares[row, column] > 0.6 else INK
            size = "medium" if len(names) <= 6 else "x-small"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    canvas.name_ticks(ax.xaxis, names, 20)
    canvas.name_ticks(ax.yaxis, names, 20)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="Predicted class", ylabel="True class")
    return ax


@drawing
def roc(
    y: Any,
    probabilities: Any,
    classes: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ROC curve of one of two classes, or of each class against the rest: the 8 worst at most.

    Of over 100 classes, only the 100 commonest are scored.

    Parameters
    ----------
    y : array of shape (rows,)
        The true classes.
    probabilities : array of shape (rows, classes)
        As `predict_proba` gives them.
    classes : array of shape (classes,)
        The model's `classes_`.
    pos_label : class, optional
        Of two classes, the one to draw. By default the second, unless the first has under a third of the rows.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.roc([0, 0, 1], [[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1])
    """
    if len(classes) == 2 or pos_label is not None:
        scored_classes = [positive_index(y, classes, pos_label, canvas.weights_of(sample_weight, len(y)))]
    else:
        counts = Counter(np.ravel(y).tolist())
        scored_classes = sorted(range(len(classes)), key=lambda index: -counts[classes[index]])[:_MAX_SCORED_CLASSES]
    ax = canvas.prepared(ax, 4.8, 4.0)
    curves = {}  # by class: the false and the true positive rates
    for index in scored_classes:
        is_in_class = np.asarray(y) == classes[index]
        if 0 < np.average(is_in_class, weights=sample_weight) < 1:
            scores = np.asarray(probabilities)[:, index]
            curves[index] = metrics.roc_curve(is_in_class, scores, sample_weight=sample_weight)[:2]
    areas = {index: metrics.auc(*rates) for index, rates in curves.items()}
    shown = sorted(sorted(areas, key=areas.__getitem__)[:_MAX_CURVES])
    for index, colour in zip(shown, canvas.class_colours(len(shown)), strict=True):
        ax.plot(*curves[index], color=colour, label=f" {canvas.label(classes[index], 20)}: area {areas[index]:.3f}")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label=" chance")
    title = f"The {len(shown)} hardest classes" if len(shown) < len(curves) else None
    if len(classes) > _MAX_SCORED_CLASSES:
        title = f"The hardest of the {_MAX_SCORED_CLASSES} commonest classes"
    ax.legend(fontsize="small", loc="lower right", title=title, title_fontsize="small")
    canvas.share_ticks(ax.xaxis, ax.yaxis)
    ax.set(xlabel="Share of other rows wrongly flagged", ylabel="Share of the class's rows found")
    return ax


@drawing
def calibration(
    y: Any,
    probabilities: Any,
    classes: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often a class is right against its probability, with 95% intervals.

    Of over two classes, it is each row's likeliest. A class with under a tenth of the rows
    gets log scales, and groups that each expect as many of its rows.

    Parameters
    ----------
    y : array of shape (rows,)
        The true classes.
    probabilities : array of shape (rows, classes)
        As `predict_proba` gives them.
    classes : array of shape (classes,)
        The model's `classes_`.
    pos_label : class, optional
        Of two classes, the one to draw. By default the second, unless the first has under a third of the rows.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.calibration([0, 0, 1], [[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1])
    """
    probabilities = np.asarray(probabilities)
    weights = canvas.weights_of(sample_weight, len(y))
    if len(classes) == 2 or pos_label is not None:
        subject, is_right, predicted, _ = positive_rows(y, probabilities, classes, pos_label, weights)
    else:
        subject = "the likeliest class"
        predicted = probabilities.max(axis=1)
        is_right = np.asarray(y) == np.asarray(classes)[probabilities.argmax(axis=1)]
    is_rare = len(classes) == 2 and 0 < np.average(is_right, weights=weights) < 0.1 and weights @ predicted > 0
    count = is_right.sum() // 8 if is_rare else len(predicted) // 15
    bins = _bins(predicted, weights * predicted if is_rare else weights, int(np.clip(count, 3, _BINS)))
    across, up = _means(bins, weights, predicted, is_right)
    rows = np.bincount(bins, weights) ** 2 / np.maximum(np.bincount(bins, weights**2), 1e-300)
    low, high = _wilson_interval(up, rows[rows > 0])
    ax = canvas.prepared(ax, 4.8, 4.0)
    ends = np.array([0.0, 1.0])
    if is_rare:
        lowest = min(shares[shares > 0].min() for shares in (across, up))
        ends = np.array([lowest / 2, min(1, 1.3 * max(*across, *high))])
        across = np.maximum(across, ends[0])
        up = np.where(up > 0, up, np.nan)
        ax.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
        steps = (1,) if ends[1] > 100 * ends[0] else (1, 2, 5) if ends[1] < 20 * ends[0] else (1, 3)
        ticker = canvas.matplotlib("ticker")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_locator=ticker.LogLocator(subs=steps), minor_locator=ticker.NullLocator())
    lines = ax.plot(across, up, "o-", color=BLUE)
    ax.vlines(across, low, high, BLUE, linewidth=1, alpha=0.5)
    lines += ax.plot(ends, ends, "--", color=GREY, linewidth=1, zorder=1)
    canvas.legend(ax, lines, ["groups of similar rows", "perfectly calibrated"])
    canvas.share_ticks(ax.xaxis, ax.yaxis)
    ax.set(xlabel=f"Predicted probability of {subject}", ylabel="Share of rows where it is the truth")
    return ax


def _wilson_interval(shares: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    extra = 1.96**2
    centre = (shares * rows + extra / 2) / (rows + extra)
    reach = np.sqrt(extra * (rows * shares * np.abs(1 - shares) + extra / 4)) / (rows + extra)
    return centre - reach, centre + reach


@drawing
def top_k(y: Any, probabilities: Any, classes: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how often the true class is among the k likeliest, for k up to 10.

    Parameters
    ----------
    y : array of shape (rows,)
        The true classes.
    probabilities : array of shape (rows, classes)
        As `predict_proba` gives them.
    classes : array of shape (classes,)
        The model's `classes_`.
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.top_k(["a", "c"], [[0.7, 0.2, 0.1], [0.5, 0.1, 0.4]], ["a", "b", "c"])
    """
    codes = class_codes(np.asarray(y), np.asarray(classes).tolist())
    weights = canvas.weights_of(sample_weight, len(y))
    ks = np.arange(1, min(len(classes), _MAX_GUESSES) + 1)
    ax = canvas.prepared(ax, 4.8, 4.0)
    lines = ax.plot(ks, top_k_accuracies(codes, np.asarray(probabilities), weights, ks), "o-", color=BLUE)
    commonest = np.sort(np.bincount(codes, weights, len(classes)))[::-1].cumsum()[: len(ks)] / weights.sum()
    lines += ax.plot(ks, commonest, "--", color=GREY, linewidth=1)
    canvas.legend(ax, lines, ["the model", "guessing the commonest classes"])
    canvas.share_ticks(ax.yaxis)
    ax.set(xticks=ks, xlabel="Guesses allowed", ylabel="Share of rows with a right guess", ylim=(0, 1.03))
    return ax


@drawing
def residuals(
    y: Any, predicted: Any, *, kind: str = "residual", sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw each row's residual against its prediction, or with `kind="actual"` its true value.

    Parameters
    ----------
    y, predicted : arrays of shape (rows,)
    kind : {"residual", "actual"}, default "residual"
    sample_weight : array of shape (rows,), optional
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.residuals([1, 2, 3], [1.2, 1.9, 2.7])
    """
    if kind not in ("residual", "actual"):
        raise ValueError(f"kind must be 'residual' or 'actual'. Got {kind!r} instead.")
    truth = read_values(y, len(predicted))
    predicted = read_values(predicted, len(predicted), "predicted")
    heights = truth if kind == "actual" else truth - predicted
    rows = np.random.default_rng(0).permutation(len(truth))[:_MAX_DOTS]
    ends = np.array([predicted.min(), predicted.max()])
    ax = canvas.prepared(ax, 4.8, 4.0)
    alpha = 0.7 if len(rows) < 300 else 0.3
    dots = ax.scatter(predicted[rows], heights[rows], 10, BLUE, alpha=alpha, linewidths=0, rasterized=True)
    weights = canvas.weights_of(sample_weight, len(truth))
    bins = _bins(predicted, weights, int(np.clip(len(truth) // 15, 2, _BINS)))
    lines = ax.plot(*_means(bins, weights, predicted, heights), "o-", color=ORANGE, markersize=4)
    lines += ax.plot(ends, ends * (kind == "actual"), "--", color=INK, linewidth=1)
    name = "rows" if len(rows) == len(truth) else f"{len(rows):,} sampled rows"
    canvas.legend(ax, [dots, *lines], [name, "mean of similar rows", "no error"])
    canvas.number_ticks(ax.xaxis)
    canvas.number_ticks(ax.yaxis)
    ax.set(xlabel="Prediction", ylabel="True value" if kind == "actual" else "True value − prediction")
    return ax


def _bins(values: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Part the rows by their values into bins of about equal total size."""
    return weighted_quantiles(values, sizes, np.arange(1, count) / count).searchsorted(values)


def _means(bins: np.ndarray, weights: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    totals = np.bincount(bins, weights)
    return [np.bincount(bins, weights * column)[totals > 0] / totals[totals > 0] for column in columns]
