"""Operands that the specification does not allow, but that exporters write and ONNX Runtime takes."""

import numpy as np
import pytest

import treadle
from support import assert_close, run_onnxruntime, single_node_model
from support.oracles import refusal_of

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")


def check(op, inputs):
    """ONNX Runtime is not told the shapes, since its checks when loading are stricter than its kernels."""
    shapeless = single_node_model(op, {name: (array.dtype, None) for name, array in inputs.items()})
    expected = run_onnxruntime(shapeless, inputs)
    for model in (shapeless, single_node_model(op, inputs), single_node_model(op, inputs, dynamic=True)):
        assert_close(treadle.compile(model).run(inputs), expected)
    first, *others = inputs
    model = single_node_model(op, inputs, constants=others, dynamic=True)
    assert_close(treadle.compile(model).run({first: inputs[first]}), expected)


def test_a_real_signal_needs_no_axis_of_parts(array):
    check("STFT", {"signal": array(2, 50), "step": np.array(5), "window": array(20), "length": np.array(20)})


def test_a_list_may_be_a_row_or_a_column(array):
    check("Pad", {"x": array(2, 3), "pads": np.int64([[1, 0, 0, 2]])})
    check("Expand", {"x": array(2, 1), "shape": np.int64([[3], [1], [4]])})
    assert "must be a list" in refusal_of("Pad", {"x": array(2, 3), "pads": np.int64([[1, 0], [0, 2]])})


@pytest.mark.parametrize("empty", ["limit", "overlap", "score"])
def test_an_empty_threshold_is_absent(array, empty):
    inputs = {"boxes": array(1, 9, 4), "scores": array(1, 2, 9), "limit": np.int64([4])}
    inputs |= {"overlap": np.float32([0.5]), "score": np.float32([0])}
    inputs[empty] = inputs[empty][:0]
    model = single_node_model("NonMaxSuppression", inputs)
    absent = inputs | {empty: None}
    fed = {name: value for name, value in inputs.items() if name != empty}
    assert_close(
        treadle.compile(model).run(inputs), run_onnxruntime(single_node_model("NonMaxSuppression", absent), fed)
    )


def test_an_integer_product_of_a_vector_is_a_vector(array):
    inputs = {"a": array(3, dtype=np.uint8), "b": array(3, 2, dtype=np.uint8)}
    check("MatMulInteger", inputs | {"a_zero": np.uint8([12]), "b_zero": np.uint8([3])})
