"""What a fitted model has learned, in the user's own column names, categories and dates."""

from aranya.explain.conditions import Condition
from aranya.explain.dependence import PartialDependence, partial_dependence
from aranya.explain.if_then import Rule, Rules, export_text, row_path, rules
from aranya.explain.importance import Importances, importances
from aranya.explain.overview import summary
from aranya.explain.permutation import permutation_importance
from aranya.explain.shapley import ShapValues, shap_values
from aranya.explain.words import words

__all__ = [
    "Condition",
    "Importances",
    "PartialDependence",
    "Rule",
    "Rules",
    "ShapValues",
    "export_text",
    "importances",
    "partial_dependence",
    "permutation_importance",
    "row_path",
    "rules",
    "shap_values",
    "summary",
    "words",
]
