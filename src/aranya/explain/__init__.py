"""What a fitted model has learned, in the user's own column names, categories and dates."""

from aranya.explain.conditions import Condition
from aranya.explain.dependence import PartialDependence, partial_dependence
from aranya.explain.if_then import Rule, Rules, export_text, row_path, rules
from aranya.explain.importance import Importances, importances
from aranya.explain.overview import summary
from aranya.explain.permutation import permutation_importance
from aranya.explain.row_reasons import Reason, reasons
from aranya.explain.shapley import ShapInteractions, ShapValues, shap_interactions, shap_values
from aranya.explain.words import words

__all__ = [
    "Condition",
    "Importances",
    "PartialDependence",
    "Reason",
    "Rule",
    "Rules",
    "ShapInteractions",
    "ShapValues",
    "export_text",
    "importances",
    "partial_dependence",
    "permutation_importance",
    "reasons",
    "row_path",
    "rules",
    "shap_interactions",
    "shap_values",
    "summary",
    "words",
]
