"""Small ONNX models, made in a line or two."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The newest opset for which ONNX Runtime has all its kernels.
OPSET = 23


def value_info(name, like, *, dynamic=False):
    """Describes a value by an example array, or by a `(dtype, shape)` pair whose dimensions may be names or None.

    `dynamic` gives each dimension of an example array a name of its own.
    """
    if isinstance(like, tuple):
        dtype, shape = like
    else:
        like = np.asarray(like)
        dtype, shape = like.dtype, [f"{name}_{axis}" for axis in range(like.ndim)] if dynamic else like.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def make_model(nodes, inputs, outputs, constants=None, *, opset=OPSET, dynamic=False):
    """A model of `nodes`, with the domains that they use.

    `inputs` maps names to what `value_info` takes, or lists `ValueInfoProto`s. `outputs` does the same, or lists
    names. `constants` maps names to arrays.
    """

    def described(values):
        if isinstance(values, dict):
            return [value_info(name, like, dynamic=dynamic) for name, like in values.items()]
        return [helper.make_empty_tensor_value_info(value) if isinstance(value, str) else value for value in values]

    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", described(inputs), described(outputs), initializers)
    default_opset = helper.make_opsetid("", opset)
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [default_opset] + [helper.make_opsetid(domain, 3 if domain == "ai.onnx.ml" else 1) for domain in domains]
    ir_version = max(4, helper.find_min_ir_version_for([default_opset]))
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def single_node_model(op, inputs, *, outputs=1, constants=(), dynamic=False, opset=OPSET, domain="", **attributes):
    """A model of one node, named "node".

    `inputs` maps names, in the operator's order, to example arrays or `(dtype, shape)` pairs; None leaves an optional
    input out. Those named in `constants` become initialisers, and a dict there adds its arrays after `inputs`.
    `outputs` lists names, or counts them: "y", "y1", "y2" and so on.
    """
    if isinstance(constants, dict):
        inputs = inputs | constants
    if isinstance(outputs, int):
        outputs = [f"y{index or ''}" for index in range(outputs)]
    present = {name: like for name, like in inputs.items() if like is not None}
    names = [name if name in present else "" for name in inputs]
    node = helper.make_node(op, names, outputs, name="node", domain=domain, **attributes)
    fed = {name: like for name, like in present.items() if name not in constants}
    fixed = {name: like for name, like in present.items() if name in constants}
    return make_model([node], fed, [name for name in outputs if name], fixed, opset=opset, dynamic=dynamic)


def parse_model(graph, *, opset=OPSET):
    """A model from a graph in ONNX's text syntax. The domains "custom" and "com.microsoft" are at hand."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + graph)
