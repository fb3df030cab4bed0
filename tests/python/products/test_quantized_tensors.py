"""What lies between two 8-bit layers works on the integers."""

import numpy as np
import pytest
from onnx.helper import make_node
from product_checks import check_against_reference, computing_operators, integers, normal, weight_types

import treadle
from support import make_model, nodes_of, parse_model, single_node_model

CHANNELS = 19
FEEDS = [{"x": normal(batch, CHANNELS, *size)} for batch, *size in [(1, 2, 2), (0, 4, 4), (2, 9, 14)]]


class QdqModel:
    """Writes a model as ONNX Runtime's quantiser does. Scales are powers of two, so that float32 stays exact."""

    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants = dtype, [], {}
        self.input = self.rounded("x", 1 / 32)

    def add(self, op, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(make_node(op, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants[name] = array
        return name

    def rounded(self, value, scale=1 / 16, above_lowest=100):
        quantization = np.float32(scale), self.dtype(np.iinfo(self.dtype).min + above_lowest)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", value, *quantization), *quantization)

    def convolution(self, x, channels=CHANNELS, filters=CHANNELS, taps=1, group=1):
        scales = np.exp2(np.arange(filters, dtype=np.float32) % 2 - 9)
        w = self.add("DequantizeLinear", integers(np.int8, filters, channels // group, taps, taps), scales, axis=0)
        b = self.add("DequantizeLinear", integers(np.int8, filters).astype(np.int32), scales, axis=0)
        return self.add("Conv", x, w, b, group=group, pads=[taps // 2] * 4)

    def check(self, last, registry, feeds=FEEDS):
        """Floats may only enter the first node and leave the last."""
        inputs = {"x": (np.float32, ["batch", CHANNELS, "height", "width"])}
        source = make_model(self.nodes, inputs, [self.rounded(last)], self.constants)
        model = check_against_reference(source, feeds, registry, tolerance=0)
        assert set(weight_types(model)) == {"int8"}
        results = [node["outputs"][0]["type"] for node in nodes_of(model) if node["op"] != "Reformat"]
        assert [result for result in results[:-1] if "int8[" not in result] == []
        return computing_operators(model)


@pytest.fixture(params=[np.int8, np.uint8])
def qdq(request):
    return QdqModel(request.param)


def test_an_inverted_residual_block_is_three_layers(cpu_registry, qdq):
    def relu6(x):
        return qdq.rounded(qdq.add("Clip", x, np.float32(0), np.float32(6)), 1 / 32, 0)

    wide = relu6(qdq.convolution(qdq.input, filters=50))
    filtered = relu6(qdq.convolution(wide, 50, 50, taps=3, group=50))
    total = qdq.add("Add", qdq.rounded(qdq.convolution(filtered, 50)), qdq.input)
    assert qdq.check(total, cpu_registry) == ["Quantize", *["FusedConvolution"] * 3]


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu", "SiLU"])
def test_an_activation_between_two_roundings_joins_its_layer(cpu_registry, qdq, activation):
    x = qdq.rounded(qdq.convolution(qdq.input))
    if activation == "SiLU":
        y = qdq.add("Mul", x, qdq.rounded(qdq.add("Sigmoid", x), 1 / 256, 0))
    else:
        y = qdq.add(activation, x)
    last = qdq.convolution(qdq.rounded(y, 1 / 32, 60))
    assert qdq.check(last, cpu_registry) == ["Quantize", "FusedConvolution", "FusedConvolution"]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 3], "ceil_mode": 1}),
        ("Resize", ["", np.float32([1, 1, 2, 3])], {"mode": "nearest"}),
        ("Slice", [np.int64([1]), np.int64([99]), np.int64([3])], {}),
        ("Transpose", [], {"perm": [0, 1, 3, 2]}),
    ],
)
def test_what_moves_or_selects_elements_does_so_in_8_bits(cpu_registry, qdq, op, inputs, attributes):
    moved = qdq.rounded(qdq.add(op, qdq.rounded(qdq.convolution(qdq.input)), *inputs, **attributes))
    operators = qdq.check(qdq.convolution(moved), cpu_registry)
    assert operators == ["Quantize", "FusedConvolution", op, "FusedConvolution"]


@pytest.mark.parametrize("scale", [1 / 16, 1 / 8])
def test_concat_joins_integers_whatever_their_scales(cpu_registry, qdq, scale):
    parts = qdq.rounded(qdq.convolution(qdq.input)), qdq.rounded(qdq.convolution(qdq.input, filters=7), scale)
    joined = qdq.rounded(qdq.add("Concat", *parts, axis=1))
    operators = qdq.check(qdq.convolution(joined, CHANNELS + 7), cpu_registry)
    assert operators == ["Quantize", "FusedConvolution", "FusedConvolution", "Concat", "FusedConvolution"]


def test_an_add_that_no_layer_takes_in_reads_and_writes_integers(cpu_registry, qdq):
    pooled = qdq.rounded(qdq.add("MaxPool", qdq.input, kernel_shape=[3, 3], pads=[1] * 4), 1 / 32)
    total = qdq.rounded(qdq.add("Add", pooled, qdq.input), 1 / 16, 30)
    assert qdq.check(qdq.convolution(total), cpu_registry) == ["Quantize", "MaxPool", "FusedChain", "FusedConvolution"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("channels", [1, 19, 131])
def test_max_pool_of_integers_ignores_its_padding(cpu_registry, dtype, channels):
    x = integers(dtype, 2, channels, 7, 9)
    x[0, :, :3] = np.iinfo(dtype).min
    source = single_node_model("MaxPool", {"x": x}, kernel_shape=[3, 2], strides=[1, 2], pads=[2, 1, 1, 0])
    check_against_reference(source, [{"x": x}], cpu_registry)


@pytest.mark.parametrize("window", ["kernel_shape = [2]", "kernel_shape = [3], strides = [2], ceil_mode = 1"])
def test_max_pool_of_nothing_but_padding_gives_no_quantised_value(window):
    source = parse_model(f"""g (uint8[1, 2, n] x) => (float[1, 2, m] y) <float scale = {{0.5}}> {{
        floats = DequantizeLinear(x, scale)
        y = MaxPool<{window}, pads = [1, 1]>(floats)
    }}""")
    assert treadle.compile(source).run({"x": np.zeros((1, 2, 0), np.uint8)})["y"].tolist() == [[[-np.inf]] * 2]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("op", "operands"), [("Sigmoid", 1), ("LeakyRelu", 1), ("Add", 2), ("Mul", 2)])
def test_elementwise_qlinear_operators_on_every_value(cpu_registry, op, operands, dtype):
    values = np.arange(256).astype(dtype)
    arrays = [np.tile(values, 257)[3:], np.repeat(values, 257)[3:]][:operands]
    inputs = {}
    for name, array, scale in zip("ab", arrays, [1 / 16, 1 / 32], strict=False):
        inputs |= {name: array, f"{name}_scale": np.float32(scale), f"{name}_zero_point": dtype(90)}
    inputs |= {"y_scale": np.float32(1 / 256 if op == "Sigmoid" else 1 / 8), "y_zero_point": dtype(9)}
    constants = [name for name in inputs if "_" in name]
    source = single_node_model("QLinear" + op, inputs, constants=constants, domain="com.microsoft")
    model = check_against_reference(source, [dict(zip("ab", arrays, strict=False))], cpu_registry)
    assert computing_operators(model) == ["FusedChain"]
