"""Scores against rounds, trees or leaves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split

from aranya.explain.models import class_lists, ensemble_of, schema_of, threads_of
from aranya.explain.wording import format_count, format_score
from aranya.plot.canvas import PALETTE, Axes, drawing, matplotlib, number_ticks, prepared
from aranya.training.prune import prune, pruning_path

_MAX_PRUNED_TREES = 60


@drawing
def learning_curve(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    label: str | None = None,
    mark_best: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the accuracy or R² on `X` and `y` after each round or tree, with the best one marked.

    Without rows, draw what a booster recorded as it was fitted. `style` goes to matplotlib's `plot`.
    """
    schema_of(model)
    if (X is None) != (y is None):
        raise ValueError("learning_curve needs both X and y, or neither.")
    if X is None:
        measure, curves = recorded_curves(model)
        if not curves:
            raise ValueError(f"This {type(model).__name__} recorded no curve as it was fitted. Pass X and y.")
    else:
        score = accuracy_score if is_classifier(model) else r2_score
        measure, curves = _score_name(model), {"": np.array([score(y, stage) for stage in _stages(model, X)])}
    ax, unit = prepared(ax), "round" if hasattr(model, "staged_predict") else "tree"
    for name, values in curves.items():
        best = np.nanargmax(values) if measure == _score_name(model) else np.nanargmin(values)
        marked = int(best) if mark_best and name != "training" else None
        _draw(ax, np.arange(1, len(values) + 1), values, ", ".join(filter(None, [label, name])), marked, unit, style)
    ax.set(xlabel=f"{unit.capitalize()}s", ylabel=measure)
    return ax


def recorded_curves(model: Any) -> tuple[str, dict[str, np.ndarray]]:
    """Return the measure and the curves that a fit left behind."""
    if hasattr(model, "estimator_errors_"):  # AdaBoost
        if hasattr(model, "validation_score_"):
            return "Error", {"validation": model.validation_score_}
        return "Weighted error of the round's own member", {"training": model.estimator_errors_[: model.n_estimators_]}
    names = {
        "train_loss_": "training",
        "train_score_": "training",
        "validation_loss_": "validation",
        "validation_score_": "validation",
        "oob_scores_": "out of bag",
    }
    curves = {name: getattr(model, own) for own, name in names.items() if np.isfinite(getattr(model, own, ())).any()}
    if getattr(model, "scoring", "loss") != "loss" and "validation" in curves:
        return "Negated score", {"validation": curves["validation"]}  # the training curve is on another scale
    return f"Loss ({model.loss})" if isinstance(getattr(model, "loss", None), str) else "Loss", curves


@drawing
def oob_curve(model: Any, *, label: str | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a forest's out-of-bag accuracy or R² against the number of trees."""
    schema_of(model)
    if not hasattr(model, "oob_curve_"):
        raise ValueError("oob_curve needs a forest or bagging that was fitted with oob_score=True.")
    ax, values = prepared(ax), model.oob_curve_
    name = f"{label or 'out of bag'}: {format_score(values[-1])} at the end"
    _draw(ax, np.arange(1, len(values) + 1), values, name, None, "tree", style)
    ax.set(xlabel="Trees", ylabel=f"{_score_name(model)}, out of bag")
    return ax


@drawing
def pruning_curve(tree: Any, X: Any, y: Any, X_val: Any = None, y_val: Any = None, *, ax: Axes | None = None) -> Axes:
    """Grow a copy of a decision tree, and draw its scores along the pruning path with the best `ccp_alpha` marked.

    Without validation rows, a quarter of `X` is held out.
    """
    if not hasattr(tree, "from_tree"):
        raise TypeError(f"pruning_curve needs one of Aranya's decision trees, not a {type(tree).__name__}.")
    if (X_val is None) != (y_val is None):
        raise ValueError("Validation rows need both X_val and y_val.")
    if X_val is None:
        X, X_val, y, y_val = train_test_split(X, y, random_state=0)
    whole = clone(tree).set_params(ccp_alpha=0.0).fit(X, y)
    grown = whole.ensemble_.trees[0]
    alphas = np.unique(pruning_path(grown).alphas)[::-1]
    alphas = alphas[np.unique(np.geomspace(1, len(alphas), _MAX_PRUNED_TREES).round().astype(int)) - 1]
    # Rounded up a little, so that the figure shown gives the tree that was scored.
    alphas = np.array([float(f"{alpha * 1.001:.4g}") for alpha in alphas])
    pruned = [whole.from_tree(prune(grown, alpha), whole.schema_, getattr(whole, "classes_", None)) for alpha in alphas]
    leaves, ax = np.array([own.get_n_leaves() for own in pruned]), prepared(ax)
    _draw(ax, leaves, np.array([own.score(X, y) for own in pruned]), "training", None, "leaf", {})
    scores = np.array([own.score(X_val, y_val) for own in pruned])
    best = int(scores.argmax())
    _draw(ax, leaves, scores, "validation", best, "leaf", {}, f"\nccp_alpha={alphas[best]:.4g}")
    ax.set(xscale="log", xlabel="Leaves", ylabel=_score_name(whole))
    ticker = matplotlib("ticker")
    ax.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), minor_locator=ticker.NullLocator())
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def _score_name(model: Any) -> str:
    return "Accuracy" if is_classifier(model) else "R²"


def _stages(model: Any, X: Any) -> Iterator[np.ndarray]:
    if not (is_classifier(model) or is_regressor(model)) or len(class_lists(model)) > 1:
        raise ValueError(
            "learning_curve scores rows for a regressor, or a classifier of one target. Leave out X and y."
        )
    if hasattr(model, "staged_predict"):
        yield from model.staged_predict(X)
        return
    ensemble = ensemble_of(model, "learning_curve")
    for count, raw in enumerate(ensemble.staged_raw(model.schema_.encode(X), threads_of(model)), 1):
        yield model.classes_[raw.argmax(axis=1)] if is_classifier(model) else raw * ensemble.divisor / count


def _draw(
    ax: Axes,
    steps: np.ndarray,
    values: np.ndarray,
    name: str,
    best: int | None,
    unit: str,
    style: dict[str, Any],
    note: str = "",
) -> None:
    """The best point's figures go in the legend, where several curves' can't collide."""
    if best is not None:
        peak = f"best {format_score(values[best])} at {format_count(steps[best], unit)}{note}"
        name = f"{name}: {peak}" if name else peak
    look: dict[str, Any] = {} if {"color", "c"} & set(style) else {"color": PALETTE[len(ax.lines) % len(PALETTE)]}
    if best is not None or len(values) == 1:
        look |= {"marker": "o", "markevery": [best or 0], "markeredgecolor": "white", "markersize": 9}
    ax.plot(steps, values, label=name or None, **look | style)
    number_ticks(ax.yaxis)
    ax.xaxis.set_major_locator(matplotlib("ticker").MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if name:
        ax.legend(fontsize="small")
