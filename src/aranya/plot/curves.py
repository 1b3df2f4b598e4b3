"""Scores against rounds, trees or leaves."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split

from aranya.data.target_names import in_fitted_order
from aranya.data.wording import format_count, format_score
from aranya.forests.prune import prune, pruning_path
from aranya.model.as_estimator import AsEstimator
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, model_of
from aranya.model.stack import TreeStack
from aranya.plot import canvas
from aranya.plot.canvas import PALETTE, Axes, drawing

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
    """Draw the accuracy or R² on `X` and `y` after each round or tree, or else the losses that the fit recorded.

    Parameters
    ----------
    model : fitted estimator or Model
    X, y : table and array, optional
    label : str, optional
        The curve's name in the legend.
    mark_best : bool, default True
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    **style
        Passed to matplotlib's `plot`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.AdaBoostClassifier().fit(X, y)
    >>> ax = aranya.plot.learning_curve(model, X, y)
    """
    model = model_of(model)
    if (X is None) != (y is None):
        raise ValueError("learning_curve needs both X and y, or neither.")
    if X is None:
        measure, curves = recorded_curves(model)
        if not curves:
            raise ValueError(f"This {model.name} recorded no curve as it was fitted. Pass X and y.")
    elif model.task.is_relative or len(model.classes) > 1:
        raise ValueError(
            "learning_curve scores rows for a regressor, or a classifier of one target. Leave out X and y."
        )
    else:
        y = in_fitted_order(y, model.history.targets)
        score = accuracy_score if model.classes else r2_score
        measure = _score_name(model)
        curves = {"": np.array([score(y, model.predictions_of(raw)) for raw in model.staged_raw(X)])}
    ax = canvas.prepared(ax)
    unit = "round" if model.history.training_curve is not None else "tree"
    for name, values in curves.items():
        best = np.nanargmax(values) if X is not None else np.nanargmin(values)
        marked = int(best) if mark_best and name != "training" else None
        _draw(ax, np.arange(1, len(values) + 1), values, ", ".join(filter(None, [label, name])), marked, unit, style)
    ax.set(xlabel=f"{unit.capitalize()}s", ylabel=measure)
    return ax


def recorded_curves(model: Model) -> tuple[str, dict[str, np.ndarray]]:
    """Return the measure and the curves that a fit left behind."""
    history = model.history
    every = {
        "training": history.training_curve,
        "validation": history.validation_curve,
        "out of bag": history.oob_losses,
    }
    curves = {name: curve for name, curve in every.items() if curve is not None and np.isfinite(curve).any()}
    if history.validation_is_loss:
        return history.measure, curves
    if "validation" in curves:
        return history.measure, {"validation": curves["validation"]}  # the training curve is on another scale
    return "Loss", curves


@drawing
def oob_curve(model: Any, *, label: str | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a forest's out-of-bag accuracy or R² against the number of trees.

    Parameters
    ----------
    model : fitted estimator or Model
        Fitted with `oob_score=True`.
    label : str, optional
        The curve's name in the legend.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    **style
        Passed to matplotlib's `plot`.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.RandomForestClassifier(oob_score=True).fit(X, y)
    >>> ax = aranya.plot.oob_curve(model)
    """
    model = model_of(model)
    if (values := model.history.oob_curve) is None:
        raise ValueError("oob_curve needs a forest or bagging that was fitted with oob_score=True.")
    ax = canvas.prepared(ax)
    name = f"{label or 'out of bag'}: {format_score(values[-1])} at the end"
    _draw(ax, np.arange(1, len(values) + 1), values, name, None, "tree", style)
    ax.set(xlabel="Trees", ylabel=f"{_score_name(model)}, out of bag")
    return ax


@drawing
def pruning_curve(tree: Any, X: Any, y: Any, X_val: Any = None, y_val: Any = None, *, ax: Axes | None = None) -> Axes:
    """Grow a copy of a decision tree, and draw its scores along the pruning path with the best `ccp_alpha` marked.

    Parameters
    ----------
    tree : DecisionTreeClassifier or DecisionTreeRegressor
        Only its parameters are used.
    X, y : table and array
        The training rows.
    X_val, y_val : table and array, optional
        The validation set. By default, a quarter of `X` is held out.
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
    >>> ax = aranya.plot.pruning_curve(model, X, y, {"age": [25, 45], "pay": [2, 2]}, [0, 1])
    """
    if not hasattr(tree, "from_tree"):
        raise TypeError(f"pruning_curve needs one of Aranya's decision trees, not a {type(tree).__name__}.")
    if (X_val is None) != (y_val is None):
        raise ValueError("Validation rows need both X_val and y_val.")
    if X_val is None:
        X, X_val, y, y_val = train_test_split(X, y, random_state=0)
    whole = model_of(clone(tree).set_params(ccp_alpha=0.0).fit(X, y))
    grown = whole.member_trees[0]
    alphas = np.unique(pruning_path(grown).alphas)[::-1]
    alphas = alphas[np.unique(np.geomspace(1, len(alphas), _MAX_PRUNED_TREES).round().astype(int)) - 1]
    # Rounded up a little, so that the figure shown gives the tree that was scored.
    alphas = np.array([float(f"{alpha * 1.001:.4g}") for alpha in alphas])
    trees = [prune(grown, alpha) for alpha in alphas]
    pruned = [
        AsEstimator(replace(whole, ensemble=Ensemble.average(TreeStack.of([subtree]), whole.schema.n_features)))
        for subtree in trees
    ]
    leaves = np.array([subtree.n_leaves for subtree in trees])
    ax = canvas.prepared(ax)
    _draw(ax, leaves, np.array([model.score(X, y) for model in pruned]), "training", None, "leaf", {})
    scores = np.array([model.score(X_val, y_val) for model in pruned])
    best = int(scores.argmax())
    _draw(ax, leaves, scores, "validation", best, "leaf", {}, f"\nccp_alpha={alphas[best]:.4g}")
    ax.set(xscale="log", xlabel="Leaves", ylabel=_score_name(whole))
    ticker = canvas.matplotlib("ticker")
    ax.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), minor_locator=ticker.NullLocator())
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def _score_name(model: Model) -> str:
    return "Accuracy" if model.classes else "R²"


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
    canvas.number_ticks(ax.yaxis)
    ax.xaxis.set_major_locator(canvas.matplotlib("ticker").MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if name:
        ax.legend(fontsize="small")
