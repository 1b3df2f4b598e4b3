"""Models in forms that other programs read: SQL, LightGBM's text, ONNX, and the shap package's trees."""

from aranya.export.inputs import onnx_inputs
from aranya.export.lightgbm_text import to_lightgbm
from aranya.export.model import to_onnx
from aranya.export.shap_trees import shap_inputs, to_shap
from aranya.export.sql.model import to_sql

__all__ = ["onnx_inputs", "shap_inputs", "to_lightgbm", "to_onnx", "to_shap", "to_sql"]
