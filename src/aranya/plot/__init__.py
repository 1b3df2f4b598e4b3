"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns the Axes. Needs matplotlib."""

from aranya.explain import export_text
from aranya.plot.bars import compare_models, importances
from aranya.plot.curves import learning_curve, oob_curve, pruning_curve
from aranya.plot.diagnostics import calibration, confusion, residuals, roc
from aranya.plot.effects import decision_regions, partial_dependence
from aranya.plot.shapley import shap_summary, shap_waterfall
from aranya.plot.tree import plot_tree

__all__ = [
    "calibration",
    "compare_models",
    "confusion",
    "decision_regions",
    "export_text",
    "importances",
    "learning_curve",
    "oob_curve",
    "partial_dependence",
    "plot_tree",
    "pruning_curve",
    "residuals",
    "roc",
    "shap_summary",
    "shap_waterfall",
]
