"""Kernels between convolutions, where images are stored channels last."""

import numpy as np
import pytest
from onnx import helper
from tuned_kernels import assert_tuned, random_array

from support import make_model, nodes_of

node = helper.make_node
CHANNELS = 19
CONSTANTS = {
    "w": random_array((CHANNELS, CHANNELS, 1, 1)),
    "per_channel": random_array((CHANNELS, 1, 1)),
    "per_pixel": random_array((13, 11)),
    "grid": random_array((2, 5, 7, 2)),
    "scales": np.float32([1, 1, 2, 3]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 3, 1]),
    "spatial": np.array([2, 3]),
    "channel": np.array([1]),
    "starts": np.array([-2, 1]),
    "ends": np.array([0, 99]),
    "steps": np.array([-1, 2]),
    "mixed": np.array([2, 13, CHANNELS, 11]),
    "flat": np.array([0, 0, -1]),
    "turned": np.array([2, CHANNELS, 11, 13]),
    "matrix": random_array((CHANNELS, CHANNELS)),
    "repeats": np.array([1, 1, 2, 3]),
}
BETWEEN = {
    "chain": [
        node("Abs", ["a"], ["t"]),
        node("Max", ["t", "per_channel"], ["u"]),
        node("Sub", ["u", "per_pixel"], ["b"]),
    ],
    "plain operand": [node("Min", ["a", "x"], ["b"])],
    "excitation": [node("ReduceMean", ["a", "spatial"], ["t"]), node("Mul", ["a", "t"], ["b"])],
    "channel maximum": [node("ReduceMax", ["a", "channel"], ["t"]), node("Sub", ["a", "t"], ["b"])],
    "nearest": [node("Resize", ["a", "", "scales"], ["b"])],
    "linear": [node("Resize", ["a", "", "scales"], ["b"], mode="linear")],
    "cubic": [node("Resize", ["a", "", "scales"], ["b"], mode="cubic")],
    "grid": [node("GridSample", ["a", "grid"], ["b"])],
    "pad": [node("Pad", ["a", "pads"], ["b"], mode="reflect")],
    "slice": [node("Slice", ["a", "starts", "ends", "spatial", "steps"], ["b"])],
    "tile": [node("Tile", ["a", "repeats"], ["b"])],
    "transpose": [node("Transpose", ["a"], ["b"], perm=[0, 1, 3, 2])],
    "blocks": [
        node("Concat", ["a"] * 4, ["t"], axis=1),
        node("DepthToSpace", ["t"], ["u"], blocksize=2, mode="CRD"),
        node("SpaceToDepth", ["u"], ["v"], blocksize=2),
        node("DepthToSpace", ["v"], ["b"], blocksize=2),
    ],
    "channels as rows": [node("Reshape", ["a", "mixed"], ["t"]), node("Reshape", ["t", "turned"], ["b"])],
    "rows joined": [node("Concat", ["a", "a"], ["b"], axis=2)],
    "channels swapped": [
        node("Split", ["a"], ["t", "u"], axis=1, num_outputs=2),
        node("Concat", ["u", "t"], ["b"], axis=1),
    ],
}


@pytest.mark.parametrize("name", BETWEEN)
def test_between_convolutions(cpu_registry, name):
    inputs = {"x": random_array((2, CHANNELS, 13, 11))}
    nodes = [node("Conv", ["x", "w"], ["a"]), *BETWEEN[name], node("Conv", ["b", "w"], ["y"])]
    assert_tuned(make_model(nodes, inputs, ["y"], CONSTANTS), cpu_registry, inputs, tolerance=1e-5)


@pytest.mark.parametrize("axes", [[2, 3], [1], [0], [3], [0, 2]])
def test_reductions_that_drop_axes(axes):
    inputs = {"x": random_array((2, CHANNELS, 13, 11))}
    nodes = [node("Conv", ["x", "w"], ["a"]), node("ReduceSum", ["a", "axes"], ["y"], keepdims=0)]
    assert_tuned(make_model(nodes, inputs, ["y"], CONSTANTS | {"axes": np.array(axes)}), None, inputs, tolerance=1e-5)


@pytest.mark.parametrize(
    "between",
    [
        [
            node("Transpose", ["a"], ["t"], perm=[0, 2, 3, 1]),
            node("MatMul", ["t", "matrix"], ["u"]),
            node("Transpose", ["u"], ["v"], perm=[0, 3, 1, 2]),
            node("Max", ["v", "a"], ["b"]),
        ],
        [
            node("Reshape", ["a", "flat"], ["s"]),
            node("Transpose", ["s"], ["t"], perm=[0, 2, 1]),
            node("MatMul", ["t", "matrix"], ["u"]),
            node("Transpose", ["u"], ["v"], perm=[0, 2, 1]),
            node("Reshape", ["v", "turned"], ["b"]),
        ],
    ],
    ids=["transposed", "flattened"],
)
def test_a_linear_layer_reads_and_writes_images_where_they_lie(between):
    inputs = {"x": random_array((2, CHANNELS, 13, 11))}
    nodes = [node("Conv", ["x", "w"], ["a"]), *between, node("Conv", ["b", "w"], ["y"])]
    model = assert_tuned(make_model(nodes, inputs, ["y"], CONSTANTS), None, inputs, tolerance=1e-5)
    launched = [report["op"] for report in nodes_of(model) if report["engine"]]
    assert not {"Transpose", "Reformat"} & set(launched[2:-1])


@pytest.mark.parametrize("size", [(3, 5), (37, 41)])
def test_a_chain_of_operands_stored_both_ways(cpu_registry, size):
    inputs = {"x": random_array((2, CHANNELS, *size)), "z": random_array((2, CHANNELS, *size), seed=1)}
    nodes = [node("Conv", ["x", "w"], ["a"]), node("Min", ["a", "z"], ["t"]), node("Sub", ["t", "per_channel"], ["y"])]
    assert_tuned(make_model(nodes, inputs, ["y"], CONSTANTS), cpu_registry, inputs, tolerance=1e-5)
