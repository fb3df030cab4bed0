"""Kernels between convolutions, where images are stored channels last."""

import numpy as np
import pytest
from onnx import helper
from support import make_model
from tuned_kernels import assert_tuned, random_array

node = helper.make_node
CHANNELS = 19
CONSTANTS = {
    "w": random_array((CHANNELS, CHANNELS, 1, 1)),
    "per_channel": random_array((CHANNELS, 1, 1)),
    "per_pixel": random_array((13, 11)),
    "scales": np.float32([1, 1, 2, 3]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 3, 1]),
    "spatial": np.array([2, 3]),
    "channel": np.array([1]),
    "starts": np.array([-2, 1]),
    "ends": np.array([0, 99]),
    "steps": np.array([-1, 2]),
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
    "pad": [node("Pad", ["a", "pads"], ["b"], mode="reflect")],
    "slice": [node("Slice", ["a", "starts", "ends", "spatial", "steps"], ["b"])],
    "tile": [node("Tile", ["a", "repeats"], ["b"])],
    "transpose": [node("Transpose", ["a"], ["b"], perm=[0, 1, 3, 2])],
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
