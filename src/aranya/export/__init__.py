"""Models in forms that other runtimes read. Needs the `onnx` extra."""

from aranya.export.inputs import onnx_inputs
from aranya.export.model import to_onnx

__all__ = ["onnx_inputs", "to_onnx"]
