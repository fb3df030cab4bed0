"""Every kernel that takes indices from data checks them."""

import numpy as np
import pytest

import treadle
from support import single_node_model


def ones(*shape):
    return np.ones(shape, np.float32)


def indices(*shape, dtype=np.int64):
    """Stands for the input under test."""
    return lambda value: np.full(shape, np.clip(value, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


TABLE = ones(3, 3)
WEIGHTS = {"w": ones(1, 1, 2), "r": ones(1, 1, 1), "b": None}
# Index 1 is right for each, and 4 is too large.
CASES = {
    "Gather": ({"x": TABLE, "i": indices(2)}, {}),
    "Gather of int32": ({"x": TABLE, "i": indices(40, dtype=np.int32)}, {"axis": 1}),
    "Gather of one": ({"x": TABLE, "i": indices()}, {"axis": 1}),
    "GatherElements": ({"x": TABLE, "i": indices(2, 3)}, {}),
    "GatherND": ({"x": TABLE, "i": indices(2, 2)}, {}),
    "ScatterElements": ({"x": TABLE, "i": indices(1, 3), "u": ones(1, 3)}, {"reduction": "add"}),
    "ScatterND": ({"x": TABLE, "i": indices(1, 1), "u": ones(1, 3)}, {}),
    "TensorScatter": ({"x": ones(1, 3, 2), "u": ones(1, 1, 2), "i": indices(1)}, {"opset": 24}),
    "ReverseSequence": ({"x": TABLE, "i": indices(3)}, {}),
    "CumSum": ({"x": TABLE, "i": indices()}, {}),
    "TopK": ({"x": TABLE, "i": indices(1)}, {"outputs": 2}),
    "MaxUnpool": ({"x": ones(1, 1, 1), "i": indices(1, 1, 1)}, {"kernel_shape": [2], "strides": [2]}),
    "RoiAlign": ({"x": ones(2, 1, 2, 2), "boxes": ones(1, 4), "i": indices(1)}, {}),
    "MaxRoiPool": (
        {"x": ones(2, 1, 2, 2), "i": lambda value: np.array([[value, 0, 0, 1, 1]], np.float32)},
        {"pooled_shape": [1, 1]},
    ),
    "NegativeLogLikelihoodLoss": ({"x": TABLE, "i": indices(3)}, {}),
    "SoftmaxCrossEntropyLoss": ({"x": TABLE, "i": indices(3)}, {}),
    "RNN": ({"x": ones(3, 1, 2), **WEIGHTS, "i": indices(1, dtype=np.int32)}, {"hidden_size": 1}),
    "RotaryEmbedding": ({"x": ones(1, 1, 2, 6), "cos": TABLE, "sin": TABLE, "i": indices(1, 2)}, {}),
    "GroupedMatMul": ({"x": TABLE, "w": ones(2, 3, 3), "i": indices(3, 1)}, {"opset": 29}),
    "ArrayFeatureExtractor": ({"x": TABLE, "i": indices(2)}, {"domain": "ai.onnx.ml"}),
}


@pytest.mark.filterwarnings("ignore:.*reference engine")
@pytest.mark.parametrize("engines", [None, ["reference"]], ids=["default", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_an_index_out_of_range_is_an_error_that_names_the_node(name, engines):
    operands, options = CASES[name]
    constants = [key for key in operands if key not in ("x", "i")]
    source = single_node_model(name.split()[0], operands | {"i": operands["i"](1)}, constants=constants, **options)
    session = treadle.Session(treadle.compile(source, engines=engines))
    for index in (4, -5, 2**31 + 1, 2**32 + 1, 2**63 - 1, -(2**63)):
        session.run({"x": operands["x"], "i": operands["i"](1)})
        with pytest.raises(treadle.Error) as error:
            session.run({"x": operands["x"], "i": operands["i"](index)})
        assert error.value.node == "node"


@pytest.mark.parametrize("op", ["SequenceAt", "SequenceErase", "SequenceInsert"])
def test_a_position_outside_a_sequence_is_an_error(op):
    graph = treadle.GraphBuilder()
    item = graph.input("x", np.float32, [3])
    operands = [graph.add("SequenceConstruct", item, item), *[item] * (op == "SequenceInsert")]
    graph.output("y", graph.add(op, *operands, graph.input("i", np.int64, [])))
    model = treadle.compile(graph)
    for index in (3, -3, 2**63 - 1, -(2**63)):
        with pytest.raises(treadle.KernelError):
            model.run({"x": ones(3), "i": index})


@pytest.mark.parametrize("engines", [None, ["reference"]], ids=["default", "reference"])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integer_division_by_zero_and_its_overflow_are_errors(dtype, engines):
    smallest = np.full(40, np.iinfo(dtype).min, dtype)
    divide, remainder = (
        treadle.compile(single_node_model(op, {"a": smallest, "b": smallest}), engines=engines) for op in ("Div", "Mod")
    )
    for model, divisor, words in [(divide, 0, "by zero"), (remainder, 0, "by zero"), (divide, -1, "overflow")]:
        with pytest.raises(treadle.KernelError, match=words):
            model.run({"a": smallest, "b": np.full(40, divisor, dtype)})
    assert not remainder.run({"a": smallest, "b": np.full(40, -1, dtype)})["y"].any()
