"""Each operator takes every element type that ONNX allows it, shown on its cases of the backend suite."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_cases import all_node_cases

from treadle import backend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

# Attributes or other inputs fix their types.
EXCUSED = {"BitCast", "ImageDecoder", "TfIdfVectorizer", "Unpack"}
# Their cases interpolate or add up, which is refused for all but real numbers.
NUMBERS_ONLY = {"Col2Im", "GridSample", "Resize", "ScatterElements", "ScatterND"}


def converted(array, dtype):
    if dtype == np.object_:
        return array.astype(str).astype(object)
    return np.abs(np.nan_to_num(array.astype(np.float32))).astype(dtype)


def variables_of(names, parameters):
    return [parameters[min(index, len(parameters) - 1)].type_str for index, name in enumerate(names) if name]


def first_cases(config):
    """For each operator, its first case of one node on tensors of numbers, in the newest form."""
    found = {}
    for case in all_node_cases(config):
        if "expanded" in case.name or not all(isinstance(x, np.ndarray) for x in case.inputs + case.outputs):
            continue
        model = onnx.ModelProto.FromString(case.model)
        node = model.graph.node[0]
        is_plain = not node.domain and not any(attribute.HasField("g") for attribute in node.attribute)
        if not is_plain or len(model.graph.node) > 1 or any(x.dtype.kind in "OU" for x in case.inputs):
            continue
        if onnx.defs.get_schema(node.op_type).since_version <= model.opset_import[0].version:
            found.setdefault(node.op_type, case)
    return {op: case for op, case in found.items() if op not in EXCUSED}


def pytest_generate_tests(metafunc):
    cases = first_cases(metafunc.config)
    metafunc.parametrize("case", cases.values(), ids=cases.keys())


def test_the_first_input_may_have_each_allowed_type(case):
    model = onnx.ModelProto.FromString(case.model)
    node = model.graph.node[0]
    schema = onnx.defs.get_schema(node.op_type)
    taken, given = variables_of(node.input, schema.inputs), variables_of(node.output, schema.outputs)
    allowed = [
        kind for rule in schema.type_constraints if rule.type_param_str in taken[:1] for kind in rule.allowed_type_strs
    ]
    for output in model.graph.output:
        output.ClearField("type")
    for kind in (kind for kind in allowed if kind.startswith("tensor")):
        number = getattr(TensorProto, kind.removeprefix("tensor(").removesuffix(")").upper())
        dtype = helper.tensor_dtype_to_np_dtype(number)
        if dtype.kind in "Ocb" and node.op_type in NUMBERS_ONLY:
            continue
        inputs = list(case.inputs)
        for index in (index for index, variable in enumerate(taken) if variable == taken[0]):
            inputs[index] = converted(inputs[index], dtype)
            model.graph.input[index].type.tensor_type.elem_type = number
        for output, expected, variable in zip(backend.prepare(model).run(inputs), case.outputs, given, strict=True):
            assert output.ndim == expected.ndim, kind
            assert variable != taken[0] or output.dtype == dtype, kind
