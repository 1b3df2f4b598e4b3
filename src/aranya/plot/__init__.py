"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns the Axes. Needs matplotlib."""

from aranya.explain import export_text
from aranya.plot.bars import compare_models, importances
from aranya.plot.curves import learning_curve, oob_curve, pruning_curve
from aranya.plot.diagnostics import calibration, confusion, residuals, roc, top_k
from aranya.plot.effects import decision_regions, partial_dependence
from aranya.plot.interactions import shap_interactions
from aranya.plot.rare import lift, precision_recall
from aranya.plot.rates import actual_expected, lorenz
from aranya.plot.rating import rating_table
from aranya.plot.shapley import shap_summary, shap_waterfall
from aranya.plot.times import over_time, survival
from aranya.plot.tree import plot_tree

__all__ = [
    "actual_expected",
    "calibration",
    "compare_models",
    "confusion",
    "decision_regions",
    "export_text",
    "importances",
    "learning_curve",
    "lift",
    "lorenz",
    "oob_curve",
    "over_time",
    "partial_dependence",
    "plot_tree",
    "precision_recall",
    "pruning_curve",
    "rating_table",
    "residuals",
    "roc",
    "shap_interactions",
    "shap_summary",
    "shap_waterfall",
    "survival",
    "top_k",
]
