"""Models in forms that other programs read: ONNX, and the shap package's trees. Each needs its extra."""

from aranya.export.inputs import onnx_inputs
from aranya.export.model import to_onnx
from aranya.export.shap_trees import shap_inputs, to_shap

__all__ = ["onnx_inputs", "shap_inputs", "to_onnx", "to_shap"]
