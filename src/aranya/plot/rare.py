"""How well probabilities find a rare class."""

from typing import Any

import numpy as np

from aranya.data.wording import format_number, format_share
from aranya.evaluation import metrics
from aranya.evaluation.scores import rule_for_scores
from aranya.evaluation.thresholds import top_shares
from aranya.model.decision import DecisionRule
from aranya.plot import canvas
from aranya.plot.canvas import BLUE, GREY, Axes, drawing


@drawing
def precision_recall(
    y: Any,
    probabilities: Any,
    classes: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw precision against recall at every threshold, for one of two classes.

    Parameters
    ----------
    y : array of shape (rows,)
        The true classes.
    probabilities : array of shape (rows, 2)
        As `predict_proba` gives them.
    classes : array of shape (2,)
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
    >>> ax = plot.precision_recall([0, 0, 1], [[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1])
    """
    name, is_positive, scores, weights = positive_rows(y, probabilities, classes, pos_label, sample_weight)
    _, found, flagged = metrics.running_totals(scores, weights * is_positive, weights)
    recall = found / (found[-1] or 1)
    precision = found / np.maximum(flagged, 1e-300)
    ax = canvas.prepared(ax, 4.8, 4.0)
    chance = metrics.mean(is_positive, weights)
    across, up = canvas.thinned(np.append(0, recall), np.append(precision[0], precision))
    lines = ax.plot(across, up, color=BLUE, drawstyle="steps-pre")
    lines += ax.plot([0, 1], [chance, chance], "--", color=GREY, linewidth=1)
    average = metrics.average_precision(is_positive, scores, weights)
    canvas.legend(ax, lines, [f"average precision {average:.3f}", f"chance: {format_share(chance)}"])
    canvas.share_ticks(ax.xaxis, ax.yaxis)
    ax.set(
        xlabel=f"Recall: share of {name} found", ylabel="Precision: share of flags that are right", ylim=(-0.03, 1.03)
    )
    return ax


@drawing
def lift(
    y: Any,
    probabilities: Any,
    classes: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how many times commoner a class is among the rows rated highest than among all rows.

    Parameters
    ----------
    y, probabilities, classes, pos_label, sample_weight, ax
        As for `precision_recall`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from aranya import plot
    >>> ax = plot.lift([0, 0, 0, 1], [[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]], [0, 1])
    """
    name, is_positive, scores, weights = positive_rows(y, probabilities, classes, pos_label, sample_weight)
    tops = top_shares(len(scores))
    found = np.nan_to_num([metrics.share_found(is_positive, scores, weights, top) for top in tops])
    ax = canvas.prepared(ax, 4.8, 4.0, grid="x")
    bars = ax.barh(range(len(tops)), found / tops, 0.66, color=BLUE)
    texts = [
        f"×{format_number(recall / top, 2)}, finds {format_share(recall)}"
        for recall, top in zip(found, tops, strict=True)
    ]
    ax.bar_label(bars, texts, padding=4, fontsize="small", bbox={"facecolor": "white", "linewidth": 0, "pad": 1})
    ax.axvline(1, linestyle="--", color=GREY, linewidth=1)
    canvas.name_ticks(ax.yaxis, [f"top {100 * top:g}%" for top in tops])
    ax.set(xlim=(0, 1.7 * max(1, *found / tops)), ylim=(len(tops) - 0.4, -0.6), xlabel=f"Lift of {name}; chance is 1")
    return ax


def positive_index(y: Any, classes: Any, pos_label: Any, weights: np.ndarray) -> int:
    """Of two classes, return the place of `pos_label`, or else of the rare one, or else of the second."""
    if len(classes) != 2:
        subject = "This plot" if pos_label is None else "pos_label"
        raise ValueError(f"{subject} needs two classes, and there are {len(classes)}.")
    rule = DecisionRule().updated([np.asarray(classes)], pos_label, None)
    shares = np.array([weights @ (np.asarray(y) == name) for name in classes])
    return rule_for_scores(rule, shares).positive_class


def positive_rows(
    y: Any, probabilities: Any, classes: Any, pos_label: Any, sample_weight: Any
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """Return the positive class's name, which rows have it, their probabilities of it, and their weights."""
    weights = canvas.weights_of(sample_weight, len(y))
    index = positive_index(y, classes, pos_label, weights)
    label = classes[index]
    return canvas.label(label, 20), np.asarray(y) == label, np.asarray(probabilities)[:, index], weights
