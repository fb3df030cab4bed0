"""The quantising operators, where ONNX's node tests leave gaps."""

import numpy as np
import pytest

from support.oracles import check_operator, refusal_of, run_onnx_reference

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")

BYTES = [np.uint8, np.int8]


@pytest.mark.parametrize("dtype", [*BYTES, np.int16])
@pytest.mark.parametrize(
    ("scales", "attributes"),
    [
        ((), {}),
        ((7,), {}),
        ((3,), {"axis": -1}),
        ((2, 3, 3), {"block_size": 3}),
        ((2, 7, 2), {"axis": 2, "block_size": 2}),
    ],
)
def test_each_granularity_of_scales(array, dtype, scales, attributes):
    parameters = {"scale": array.between(0.01, 0.1, *scales), "zero": array(*scales, dtype=dtype)}
    check_operator("QuantizeLinear", {"x": array(2, 7, 3) * 4} | parameters, **attributes)
    check_operator("DequantizeLinear", {"x": array(2, 7, 3, dtype=dtype)} | parameters, **attributes)


def test_quantizing_rounds_ties_to_even_before_the_zero_point():
    inputs = {"x": np.float32([0.5, 1.5, -2.5, np.inf, -1e30]), "scale": np.float32(1), "zero": np.uint8(3)}
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    check_operator("QuantizeLinear", inputs, oracle=lambda *_: {"y": np.uint8([3, 5, 1, 255, 0])})


@pytest.mark.parametrize("shift", [-9, 0, 9])
@pytest.mark.parametrize("factor", [0, 1])
def test_dynamic_quantization(array, shift, factor):
    check_operator(
        "DynamicQuantizeLinear", {"x": (array(5, 41) + shift) * factor}, outputs=3, oracle=run_onnx_reference
    )


@pytest.mark.parametrize("a_type", BYTES)
@pytest.mark.parametrize("b_type", BYTES)
@pytest.mark.parametrize(("rows", "columns"), [((), ()), ((5,), (19,)), ((2, 5, 1), (1, 19))])
@pytest.mark.parametrize("constants", [(), ("b", "b_zero")])
def test_integer_product_with_zero_points_for_rows_and_columns(array, a_type, b_type, rows, columns, constants):
    inputs = {"a": array(2, 5, 701, dtype=a_type), "b": array(701, 19, dtype=b_type)}
    inputs |= {"a_zero": array(*rows, dtype=a_type), "b_zero": array(*columns, dtype=b_type)}
    a, b, a_zero, b_zero = (value.astype(np.int32) for value in inputs.values())
    expected = {"y": (a - (a_zero[:, None] if len(rows) == 1 else a_zero)) @ (b - b_zero)}
    check_operator("MatMulInteger", inputs, constants=constants, oracle=lambda *_: expected)


@pytest.mark.parametrize("dtype", BYTES)
def test_linear_convolution_with_a_scale_for_each_filter(array, dtype):
    inputs = {"x": array(2, 4, 6, 5, dtype=dtype), "x_scale": array.between(0.01, 0.02), "x_zero": array(dtype=dtype)}
    inputs |= {"w": array(6, 2, 3, 3, dtype=np.int8) // 2, "w_scale": array.between(0.01, 0.02, 6)}
    inputs |= {"w_zero": np.zeros(6, np.int8), "y_scale": array.between(0.1, 0.2), "y_zero": np.array(9, dtype)}
    check_operator("QLinearConv", inputs | {"b": array(6, dtype=np.int32) >> 20}, group=2, pads=[1, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        *[("q1_0", 128, 18), ("q2_0", 64, 18), ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22), ("q5_1", 32, 24)],
        *[("q8_0", 32, 34), ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110), ("q4_k", 256, 144)],
        *[("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292), ("iq4_nl", 32, 18), ("iq4_xs", 256, 136)],
        *[("tq1_0", 256, 54), ("tq2_0", 256, 66), ("mxfp4", 32, 17), ("nvfp4", 64, 36)],
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_packed_formats_decode_exactly(array, name, elements, size):
    inputs = {"x": array(8 * size, dtype=np.uint8)}
    attributes = {"format": f"gguf:{name}", "shape": [4, 2 * elements]}
    check_operator("DequantizePacked", inputs, opset=29, tolerance=0, oracle=run_onnx_reference, **attributes)


def test_a_format_with_a_code_book_is_refused_by_name(array):
    message = refusal_of(
        "DequantizePacked", {"x": array(66, dtype=np.uint8)}, opset=29, format="gguf:iq2_xxs", shape=[256]
    )
    assert '"gguf:iq2_xxs" is not supported' in message


def test_scales_that_do_not_fit_their_axis_are_refused(array):
    assert "y_scale has the shape [2], but needs [3]" in refusal_of(
        "QuantizeLinear", {"x": array(2, 3), "scale": array(2)}
    )
