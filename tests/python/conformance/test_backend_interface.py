"""The functions of `onnx.backend`."""

import numpy as np
import pytest
from onnx import helper

import treadle
from support import assert_close, single_node_model
from treadle import backend

X = np.array([[1, -2]], np.float32)


@pytest.mark.parametrize("inputs", [[X], (X,), X, {"x": X}], ids=["list", "tuple", "array", "dict"])
def test_inputs_go_by_position_or_name_and_so_do_outputs(inputs):
    outputs = backend.run_model(single_node_model("Neg", {"x": X}), inputs)
    assert_close([outputs[0], outputs["y"]], [-X, -X])


def test_a_node_runs_at_the_opset_asked_for():
    node = helper.make_node("ReduceSum", ["x"], ["y"], axes=[1])
    assert_close(backend.run_node(node, [X], opset_version=11)[0], X.sum(1, keepdims=True))


def test_too_many_inputs_are_refused():
    with pytest.raises(treadle.InputError, match="got 2 inputs"):
        backend.run_model(single_node_model("Neg", {"x": X}), [X, X])


def test_the_only_device_is_the_cpu():
    assert backend.supports_device("CPU")
    with pytest.raises(treadle.ModelError, match="CUDA"):
        backend.prepare(single_node_model("Neg", {"x": X}), "CUDA")
