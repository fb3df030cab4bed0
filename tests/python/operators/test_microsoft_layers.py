"""The com.microsoft operators for fused and quantised layers, against ONNX Runtime."""

from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

import treadle
from support import assert_outputs_close, single_node_model
from support.oracles import check_operator

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")

check = partial(check_operator, domain="com.microsoft", opset=21)


def test_activations(array):
    x, bias = array(2, 3, 8) * 2, array(8)
    check("Gelu", {"x": x})
    check("BiasGelu", {"x": x, "bias": bias})
    check("FastGelu", {"x": x})
    check("FastGelu", {"x": x, "bias": bias})
    check("QuickGelu", {"x": x})
    check("QuickGelu", {"x": x}, alpha=1.0)


@pytest.mark.parametrize("outputs", [["y"], ["y", "", "", "sum"]])
@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_normalization_with_a_skip(array, outputs, skip):
    inputs = {"x": array(2, 3, 8), "skip": array(*skip), "gamma": array(8)}
    check("SkipLayerNormalization", inputs, outputs=outputs)
    check("SkipLayerNormalization", inputs | {"beta": array(8), "bias": array(8)}, outputs=outputs, epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", inputs | {"bias": array(8)}, outputs=outputs)


def test_simplified_layer_normalization(array):
    check_operator("SimplifiedLayerNormalization", {"x": array(2, 3, 8), "scale": array(8)}, opset=14, epsilon=0.1)


@pytest.mark.parametrize("has_options", [False, True])
def test_embedding(array, has_options):
    ids, segments, positions = (array.between(0, limit, 2, 3, dtype=np.int32) for limit in (9, 2, 5))
    inputs = {"ids": ids, "segments": segments, "words": array(9, 8), "places": array(5, 8), "parts": array(2, 8)}
    inputs |= {"gamma": array(8), "beta": array(8), "mask": np.int32([[1, 1, 0], [1, 0, 0]]), "positions": positions}
    if not has_options:
        inputs |= dict.fromkeys(["segments", "parts", "mask", "positions"])
    check("EmbedLayerNormalization", inputs, outputs=3)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (5, 4), {"transB": 1, "alpha": 0.5}),
        ((2, 4, 3), (2, 4, 5), {"transA": 1}),
        ((4,), (4, 5), {"transA": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(array, a, b, attributes):
    check("FusedMatMul", {"a": array(*a), "b": array(*b)}, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Tanh", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]), ("Clip", [-0.5, 1.0])],
)
def test_fused_conv(array, activation, parameters):
    inputs = {"x": array(1, 3, 5, 5), "w": array(4, 3, 3, 3) / 4, "b": array(4), "z": array(1, 4, 3, 3)}
    check("FusedConv", inputs, activation=activation, activation_params=parameters or None)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Sigmoid", []),
        ("Elu", [0.5]),
        ("HardSigmoid", [0.3, 0.4]),
        ("ScaledTanh", [2.0, 0.4]),
        ("ParametricSoftplus", [2.0, 0.4]),
    ],
)
def test_fused_gemm(array, activation, parameters):
    attributes = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
    check(
        "FusedGemm", {"a": array(3, 4), "b": array(5, 4), "c": array(5)}, transB=1, activation=activation, **attributes
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [96, 70])
@pytest.mark.parametrize("rows", [(1,), (2, 9)])
@pytest.mark.parametrize("has_options", [False, True])
def test_block_product(array, bits, depth, rows, has_options):
    inputs = {"a": array(*rows, depth), "b": array(21, 3, 4 * bits, dtype=np.uint8), "scales": array(21, 3)}
    if has_options:
        inputs |= {"zeros": array(21, -(-3 * bits // 8), dtype=np.uint8), "blocks": None, "bias": array(21)}
    check("MatMulNBits", inputs, constants=list(inputs)[1:], K=depth, N=21, bits=bits, block_size=32)


def test_block_product_with_fractional_zero_points_and_shuffled_blocks(array):
    inputs = {"a": array(3, 64), "b": array(5, 2, 16, dtype=np.uint8), "scales": array(10), "zeros": array(10) + 8}
    check("MatMulNBits", inputs, K=64, N=5, block_size=32)
    check("MatMulNBits", inputs | {"blocks": array.between(0, 2, 64, dtype=np.int32)}, K=64, N=5, block_size=32)


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_block_gather(array, dtype, bits, has_zero_points):
    packing = 8 // bits if dtype is np.uint8 else 1
    inputs = {"data": array(6, 48 // packing, dtype=np.uint8).astype(dtype), "indices": np.int64([[5, -2], [0, 1]])}
    inputs["scales"] = array(6, 3)
    if has_zero_points:
        inputs["zeros"] = array(6, -(-3 // packing), dtype=np.uint8).astype(dtype)
    check("GatherBlockQuantized", inputs, constants=["data", "scales", "zeros"], bits=bits, block_size=16)


@pytest.mark.parametrize(("shape", "scales"), [((6, 20), (6, 3)), ((6, 8), (6, 1)), ((6, 2, 16), (6, 2, 2))])
def test_block_gather_from_other_shapes(array, shape, scales):
    inputs = {"data": array(*shape, dtype=np.uint8), "indices": np.int64([5, -2]), "scales": array(*scales)}
    check("GatherBlockQuantized", inputs, block_size=16, quantize_axis=-1)


def quantized(array, name, *shape, dtype=np.uint8):
    return {
        name: array(*shape, dtype=dtype),
        f"{name}_scale": array.between(0.01, 0.03),
        f"{name}_zero": array(dtype=dtype),
    }


def small_weights(array, *shape):
    """Seven bits, so that ONNX Runtime's sums cannot saturate on any processor."""
    return array(*shape, dtype=np.int8) // 2


@pytest.mark.parametrize("columns", [(), (5,)])
def test_integer_products_with_float_results(array, columns):
    b, scale, zero = small_weights(array, 8, 5), array.between(0.01, 0.03, *columns), np.full(columns, 3, np.int8)
    check("DynamicQuantizeMatMul", {"a": array(2, 3, 8), "b": b, "scale": scale, "zero": zero, "bias": array(5)})
    a, a_scale, a_zero = quantized(array, "a", 3, 8).values()
    inputs = {"a": a, "b": b, "a_scale": a_scale, "scale": scale, "a_zero": a_zero, "zero": zero, "bias": array(5)}
    check("MatMulIntegerToFloat", inputs)
    inputs = {"a": a, "a_scale": a_scale, "a_zero": a_zero, "b": b.T.copy(), "scale": scale, "zero": zero}
    inputs["c"] = array(5, dtype=np.int32) >> 20
    check("QGemm", inputs, transB=1, alpha=0.5)
    check("QGemm", inputs | {"y_scale": array.between(0.1, 0.2), "y_zero": np.array(99, np.uint8)}, transB=1)


def test_quantized_attention(array):
    inputs = {"x": array(2, 3, 8, dtype=np.uint8), "w": small_weights(array, 8, 24), "bias": array(24)}
    inputs |= {"x_scale": array.between(0.01, 0.02), "w_scale": array.between(0.01, 0.02, 24), "mask": np.int32([3, 2])}
    check("QAttention", inputs | {"x_zero": np.array(120, np.uint8), "w_zero": np.zeros(24, np.int8)}, num_heads=2)


@pytest.mark.parametrize("scales", [(2,), (2, 24)])
def test_dynamic_lstm_differs_only_by_the_rounding_of_its_activations(array, scales):
    inputs = {
        "x": array(4, 3, 5),
        "w": small_weights(array, 2, 5, 24),
        "r": small_weights(array, 2, 6, 24),
        "b": array(2, 48),
    }
    inputs |= dict.fromkeys(["lengths", "h", "c", "p"])
    for name in "wr":
        inputs |= {f"{name}_scale": array.between(0.005, 0.01, *scales), f"{name}_zero": np.zeros(scales, np.int8)}
    check("DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=6, direction="bidirectional", tolerance=0.02)


def test_quantized_embedding(array):
    tables = [
        quantized(array, name, *shape)
        for name, shape in {"w": (9, 8), "p": (5, 8), "s": (2, 8), "g": (8,), "b": (8,)}.items()
    ]
    values, scales, zeros = (dict(items) for items in zip(*(table.items() for table in tables), strict=True))
    inputs = {"ids": np.int32([[1, 8, 3]]), "segments": np.int32([[0, 1, 1]]), **values, "mask": np.int32([[1, 1, 0]])}
    check("QEmbedLayerNormalization", inputs | scales | zeros, outputs=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("QLinearAdd", "ab", {}),
        ("QLinearMul", "ab", {}),
        ("QLinearSigmoid", "a", {}),
        ("QLinearLeakyRelu", "a", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", "a", {}),
        ("QLinearGlobalAveragePool", "a", {"channels_last": 1}),
        ("QLinearAveragePool", "a", {"kernel_shape": [2, 3], "pads": [1, 1, 0, 0], "channels_last": 1}),
    ],
)
def test_linear_family(array, dtype, op, operands, attributes):
    inputs = {key: value for name in operands for key, value in quantized(array, name, 2, 3, 4, 5, dtype=dtype).items()}
    check(op, inputs | {"y_scale": np.array(0.037, np.float32), "y_zero": np.array(100, dtype)}, **attributes)


def test_linear_concat_and_where(array):
    operands = quantized(array, "a", 2, 3) | quantized(array, "b", 2, 3)
    result = {"y_scale": np.array(0.037, np.float32), "y_zero": np.array(100, np.uint8)}
    check("QLinearConcat", result | operands, axis=1, any_rank=False)
    check("QLinearWhere", {"condition": array(2, 3) > 0} | operands | result)


@pytest.mark.parametrize("version", [11, 13])
def test_linear_softmax(array, version):
    inputs = quantized(array, "x", 2, 3, 4) | {
        "y_scale": np.array(1 / 256, np.float32),
        "y_zero": np.array(0, np.uint8),
    }
    model = single_node_model("QLinearSoftmax", inputs, domain="com.microsoft", opset=21, axis=1)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", version))
    assert_outputs_close(treadle.compile(model), model, inputs)


def test_linear_mean(array):
    x, scale, zero = (inputs := quantized(array, "x", 2, 7)).values()
    mean = ((x.astype(np.float32) - zero) * scale).mean(1)
    expected = {"y": (np.rint(mean / np.float32(0.037)) + 100).astype(np.uint8)}
    inputs |= {"y_scale": np.array(0.037, np.float32), "y_zero": np.array(100, np.uint8)}
    check("QLinearReduceMean", inputs, axes=[1], keepdims=0, oracle=lambda *_: expected)


def test_linear_convolution_with_channels_last(array):
    inputs = quantized(array, "x", 1, 5, 6, 3) | quantized(array, "w", 4, 3, 2, 2)
    check(
        "QLinearConv",
        inputs | {"y_scale": np.array(0.37, np.float32), "y_zero": np.array(100, np.uint8)},
        channels_last=1,
    )
