"""What the Python tests share: making small ONNX models, running peers, and comparing results."""

from support.compare import assert_close, assert_outputs_close, onnxruntime_runner, run_onnxruntime
from support.models import OPSET, make_model, parse_model, single_node_model, value_info
from support.reports import engines_of, nodes_of, operators_of

__all__ = [
    "OPSET",
    "assert_close",
    "assert_outputs_close",
    "engines_of",
    "make_model",
    "nodes_of",
    "onnxruntime_runner",
    "operators_of",
    "parse_model",
    "run_onnxruntime",
    "single_node_model",
    "value_info",
]
