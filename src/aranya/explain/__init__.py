"""What a fitted model has learned, in the user's own column names, categories and dates."""

from aranya.evaluation.drift import ColumnDrift
from aranya.explain.conditions import Condition
from aranya.explain.dependence import PartialDependence, partial_dependence
from aranya.explain.if_then import Rule, Rules, export_text, row_path, rules
from aranya.explain.importance import Importances, importances
from aranya.explain.node_table import trees_to_dataframe
from aranya.explain.overview import summary
from aranya.explain.permutation import permutation_importance
from aranya.explain.rating import Bands, RatingTable, RatingTables, rating_tables
from aranya.explain.row_reasons import Reason, reasons
from aranya.explain.shapley import ShapInteractions, ShapValues, shap_interactions, shap_values
from aranya.explain.stability import Drift, drift
from aranya.explain.words import words

__all__ = [
    "Bands",
    "ColumnDrift",
    "Condition",
    "Drift",
    "Importances",
    "PartialDependence",
    "RatingTable",
    "RatingTables",
    "Reason",
    "Rule",
    "Rules",
    "ShapInteractions",
    "ShapValues",
    "drift",
    "export_text",
    "importances",
    "partial_dependence",
    "permutation_importance",
    "rating_tables",
    "reasons",
    "row_path",
    "rules",
    "shap_interactions",
    "shap_values",
    "summary",
    "trees_to_dataframe",
    "words",
]
