"""Each way in which ONNX spells an 8-bit layer becomes one integer layer, whose sums are exact."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from product_checks import check_against_reference, computing_operators, integers, normal, uses_winograd, weight_types

import treadle
from support import make_model, single_node_model

# Each has the shape of an input without its batch, and that of the weights.
PRODUCTS = [
    ("MatMul", (7,), (7, 5), {}),
    ("MatMul", (3, 601), (601, 67), {}),
    ("Conv", (3, 13, 11), (37, 3, 5, 3), {"strides": [2, 1], "pads": [2, 1, 0, 3]}),
    ("Conv", (36, 1, 5), (19, 36, 3, 3), {"pads": [1, 1, 1, 1], "dilations": [1, 2]}),
    ("Conv", (17, 9), (4, 17, 1), {"strides": [4]}),
    ("Conv", (1, 9, 19), (5, 1, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("Conv", (5, 3, 4, 5), (7, 5, 2, 3, 2), {"pads": [1, 0, 1, 1, 2, 0]}),
    ("Conv", (16, 5, 5), (32, 8, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    ("Conv", (21, 5, 6), (35, 3, 2, 3), {"group": 7, "pads": [0, 1, 1, 0]}),
    ("Conv", (5, 7), (10, 1, 3), {"group": 5}),
    ("Conv", (37, 6, 11), (37, 1, 3, 3), {"group": 37, "pads": [1, 1, 1, 1]}),
    ("Conv", (16, 9, 13), (16, 1, 5, 5), {"group": 16, "strides": [2, 2], "pads": [2, 1, 0, 6]}),
    ("Conv", (3, 29), (3, 1, 4), {"group": 3, "dilations": [3], "pads": [9, 0]}),
]
LAYERS = {"MatMul": "FusedLinear", "Conv": "FusedConvolution"}


def column_count(op, weights):
    return weights[1] if op == "MatMul" else weights[0]


def batch_feeds(shape):
    return [{"x": normal(batch, *shape) + 1} for batch in (0, 1, 2, 7)]


def model_of(nodes, shape, constants):
    return make_model(nodes, {"x": (np.float32, ["batch", *shape])}, ["y"], constants)


def dynamic_model(op, shape, weights, attributes, dtype=np.int8, input_zero_point="zero_point"):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["quantized", "scale", "zero_point"]),
        make_node(op + "Integer", ["quantized", "w", input_zero_point, "w_zero_point"], ["sums"], **attributes),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["scale", "w_scale"], ["scales"]),
        make_node("Mul", ["floats", "scales"], ["product"]),
        make_node("Add", ["product", "b"], ["biased"]),
        make_node("Relu", ["biased"], ["y"]),
    ]
    columns = column_count(op, weights)
    constants = {
        "w": integers(dtype, *weights),
        "w_zero_point": integers(dtype, columns) if dtype == np.uint8 else np.int8(0),
        "w_scale": normal(columns) if op == "MatMul" else normal(),
        "b": normal(columns, *[1] * (len(weights) - 2)),
        "other": np.uint8(3),
    }
    return model_of(nodes, shape, constants)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_dynamic_quantisation(cpu_registry, op, shape, weights, attributes, dtype):
    model = check_against_reference(
        dynamic_model(op, shape, weights, attributes, dtype), batch_feeds(shape), cpu_registry
    )
    assert computing_operators(model) == ["DynamicQuantizeLinear", LAYERS[op]]
    assert weight_types(model) == ["int8"]


def test_dynamic_quantisation_with_a_bias_that_is_rounded_in_each_run():
    source = dynamic_model(*PRODUCTS[2])
    cast, scaled = source.graph.node[2], source.graph.node[4]
    cast.input[0], scaled.output[0] = "biased", "y"
    bias = [
        make_node("Div", ["b", "scales"], ["steps"]),
        make_node("Cast", ["steps"], ["whole_steps"], to=TensorProto.INT32),
        make_node("Add", ["sums", "whole_steps"], ["biased"]),
    ]
    del source.graph.node[5:]
    source.graph.node.extend(bias)
    assert weight_types(check_against_reference(source, batch_feeds(PRODUCTS[2][1])[1:])) == ["int8"]


def test_a_constant_zero_point_is_not_taken_for_the_measured_one():
    check_against_reference(dynamic_model(*PRODUCTS[0], input_zero_point="other"), batch_feeds((7,)))


def integer_model(op, shape, weights, attributes, dtype=np.uint8, zero_point=0, weight_zero_points=None):
    """Gives a MatMulInteger or a ConvInteger, whose result is int32."""
    constants = {"w": weights, "zero_point": dtype(zero_point), "w_zero_point": weight_zero_points}
    return single_node_model(op + "Integer", {"x": (dtype, ["batch", *shape])}, constants=constants, **attributes)


@pytest.mark.parametrize(("input_type", "weight_type"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_int32_results_are_exact(cpu_registry, op, shape, weights, attributes, input_type, weight_type):
    zero_points = integers(weight_type, column_count(op, weights))
    source = integer_model(op, shape, integers(weight_type, *weights), attributes, input_type, 77, zero_points)
    feeds = [{"x": integers(input_type, batch, *shape)} for batch in (0, 1, 7)]
    assert computing_operators(check_against_reference(source, feeds, cpu_registry)) == [LAYERS[op]]


@pytest.mark.parametrize(
    ("x", "zero_point"), [(np.uint8(255), 0), (np.uint8(0), 255), (np.int8(-128), 127), (np.int8(127), -128)]
)
@pytest.mark.parametrize("weight", [-128, 127])
@pytest.mark.parametrize(
    ("op", "shape", "weights", "attributes"),
    [
        ("MatMul", (4099,), (4099, 19), {}),
        ("Conv", (40, 4, 4), (19, 40, 3, 3), {}),
        ("Conv", (19, 7, 7), (19, 1, 5, 5), {"group": 19}),
    ],
)
def test_the_largest_products_do_not_saturate(cpu_registry, op, shape, weights, attributes, weight, x, zero_point):
    source = integer_model(op, shape, np.full(weights, weight, np.int8), attributes, type(x), zero_point)
    model = treadle.compile(source, registry=cpu_registry)
    assert weight_types(model) == ["int8"]
    depth = np.prod(weights) // 19
    assert (model.run({"x": np.full((3, *shape), x)})["y"] == (int(x) - zero_point) * weight * depth).all()


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint8, 0), (np.uint8, 131), (np.uint8, 255), (np.int8, -20)])
@pytest.mark.parametrize(
    ("op", "shape", "weights", "attributes"),
    [("MatMul", (61, 200), (200, 83), {}), ("Conv", (22, 9, 13), (83, 22, 3, 2), {"pads": [1, 1, 1, 1]})],
)
def test_sparse_outliers_of_the_input_do_not_saturate(cpu_registry, op, shape, weights, attributes, dtype, zero_point):
    """Without VNNI, inputs far from the zero point take a path of their own, until they are too many."""
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    w = random.choice(np.int8([-128, 127]), weights)
    source = integer_model(op, shape, w, attributes, dtype, zero_point, integers(np.int8, 83) if op == "Conv" else None)
    feeds = []
    for share in (0, 0.001, 0.02, 0.06, 0.5):
        x = np.clip(zero_point + random.integers(-40, 40, (2, *shape)), limits.min, limits.max)
        outliers = random.choice([limits.min, limits.max, limits.min + 127, limits.min + 128], x.shape)
        feeds.append({"x": np.where(random.random(x.shape) < share, outliers, x).astype(dtype)})
    assert weight_types(check_against_reference(source, feeds, cpu_registry)) == ["int8"]


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint8, 0), (np.uint8, 255), (np.int8, -3)])
@pytest.mark.parametrize(("channels", "filters", "pads"), [(64, 64, [1, 1, 1, 1]), (93, 47, [0, 3, 2, 0])])
def test_winograd_is_exact_in_integers(cpu_registry, channels, filters, pads, dtype, zero_point):
    w = integers(np.int8, filters, channels, 3, 3)
    w[:2] = np.int8([-128, 127]).reshape(2, 1, 1, 1)
    source = integer_model("Conv", (channels, "height", "width"), w, {"pads": pads}, dtype, zero_point)
    images = [
        integers(dtype, batch, channels, *size) for batch, *size in [(1, 1, 1), (0, 4, 4), (2, 3, 5), (1, 13, 10)]
    ]
    # A chequerboard of the extremes gives the largest transformed inputs.
    chequered = np.where(np.indices((1, channels, 6, 7))[2:].sum(axis=0) % 2, np.iinfo(dtype).min, np.iinfo(dtype).max)
    feeds = [{"x": x.astype(dtype)} for x in [*images, chequered, np.full_like(chequered, np.iinfo(dtype).max)]]
    assert uses_winograd(check_against_reference(source, feeds, cpu_registry))


@pytest.mark.parametrize(("op", "shape", "weights"), [("MatMul", (-1,), (-1, 2)), ("Conv", (-1, 2), (2, -1, 2))])
@pytest.mark.parametrize(
    ("weight", "zero_point", "held_as"), [(255, 0, "float32"), (0, 255, "float32"), (255, 128, "int8")]
)
def test_a_product_of_dequantised_operands_never_wraps_around(op, shape, weights, weight, zero_point, held_as):
    depth = 40_000
    nodes = [
        make_node("DequantizeLinear", ["x", "scale"], ["a"]),
        make_node("DequantizeLinear", ["w", "scale", "zero_point"], ["b"]),
        make_node(op, ["a", "b"], ["y"]),
    ]
    w = np.full(2 * depth, weight, np.uint8).reshape(weights)
    feed = {"x": np.full(depth, 255, np.uint8).reshape(1, *shape)}
    constants = {"w": w, "scale": np.float32(1 / 256), "zero_point": np.uint8(zero_point)}
    model = treadle.compile(make_model(nodes, feed, ["y"], constants))
    np.testing.assert_allclose(model.run(feed)["y"], depth * 255 * (weight - zero_point) / 256**2, rtol=1e-3)
    assert weight_types(model) == [held_as]


def test_sums_too_large_for_winograd_are_exact_all_the_same():
    source = integer_model("Conv", (1024, 12, 12), np.full((64, 1024, 3, 3), -128, np.int8), {})
    y = treadle.compile(source).run({"x": np.full((1, 1024, 12, 12), 255, np.uint8)})["y"]
    assert (y == -128 * 255 * 9 * 1024).all()


def static_constants(op, weights, dtype):
    """Scales that are powers of two keep float32 exact, so both engines round the result alike."""
    columns = column_count(op, weights)
    return {
        "scale": np.float32(1 / 32),
        "zero_point": dtype(100),
        "w": integers(np.int8, *weights),
        "w_scale": np.exp2(np.arange(columns, dtype=np.float32) % 3 - 8),
        "w_zero_point": integers(np.int8, columns) // 64,
        "y_scale": np.float32(1 / 4),
    }


def qdq_nodes(op, attributes):
    return [
        make_node("QuantizeLinear", ["x", "scale", "zero_point"], ["quantized"]),
        make_node("DequantizeLinear", ["quantized", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero_point"], ["weights"], axis=int(op == "MatMul")),
        make_node(op, ["rounded", "weights"], ["product"], **attributes),
        make_node("QuantizeLinear", ["product", "y_scale", "zero_point"], ["y_quantized"]),
        make_node("DequantizeLinear", ["y_quantized", "y_scale", "zero_point"], ["y"]),
    ]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_a_product_between_quantise_and_dequantise(cpu_registry, op, shape, weights, attributes, dtype):
    source = model_of(qdq_nodes(op, attributes), shape, static_constants(op, weights, dtype))
    model = check_against_reference(source, batch_feeds(shape), cpu_registry, tolerance=0)
    assert computing_operators(model) == ["Quantize", LAYERS[op]]
    assert weight_types(model) == ["int8"]


@pytest.mark.parametrize(("zero_point", "high"), [(0, 64), (0, 63.7), (0, 63.6), (1, 64)])
def test_rounding_replaces_only_a_clip_that_it_repeats(cpu_registry, zero_point, high):
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Clip", ["product", "low", "high"], ["clipped"]),
        make_node("QuantizeLinear", ["clipped", "scale", "zero_point"], ["quantized"]),
        make_node("DequantizeLinear", ["quantized", "scale", "zero_point"], ["y"]),
    ]
    constants = {"w": np.eye(19, dtype=np.float32), "low": np.float32(0), "high": np.float32(high)}
    source = model_of(nodes, (19,), constants | {"scale": np.float32(1 / 4), "zero_point": np.uint8(zero_point)})
    model = check_against_reference(source, [{"x": 60 * normal(7, 19)}], cpu_registry, tolerance=0)
    assert computing_operators(model) == ["FusedLinear"]


@pytest.mark.parametrize("scale", [1, 0.1, 0.023529412, 1.9999999, 3e-7, 1e-30, 7e30])
def test_quantising_rounds_as_a_division_does_around_every_tie(cpu_registry, scale):
    scale = np.float32(scale)
    ties = (np.arange(-110, 170, dtype=np.float32) + 0.5) * scale
    x = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
    x = np.concatenate([x.ravel(), np.float32([0, np.inf, -np.inf, 3e38, 1e-44])])[:, None]
    with np.errstate(over="ignore"):
        steps = np.clip(np.rint(x / scale), -100, 155)
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero_point"], ["quantized"]),
        make_node("DequantizeLinear", ["quantized", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "one"], ["weights"]),
        make_node("MatMul", ["rounded", "weights"], ["product"]),
    ]
    constants = {"scale": scale, "zero_point": np.uint8(100), "w": np.int8([[1]]), "one": np.float32(1)}
    source = make_model(nodes, {"x": x}, ["rounded", "product"], constants)
    for y in treadle.compile(source, registry=cpu_registry).run({"x": x}).values():
        np.testing.assert_array_equal(y, steps * scale)


@pytest.mark.parametrize(
    ("attributes", "axis", "weights"), [({"transB": 1}, 0, "int8"), ({}, 1, "int8"), ({}, 0, "float32")]
)
def test_scales_must_run_along_the_columns(attributes, axis, weights):
    nodes = [
        make_node("DequantizeLinear", ["x", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero_point"], ["weights"], axis=axis),
        make_node("Gemm", ["rounded", "weights", "w_scale"], ["y"], **attributes),
    ]
    x = integers(np.uint8, 3, 9)
    source = make_model(nodes, {"x": x}, ["y"], static_constants("MatMul", (9, 9), np.uint8))
    assert weight_types(check_against_reference(source, [{"x": x}])) == [weights]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_quantised_operators_are_exact(cpu_registry, op, shape, weights, attributes, dtype):
    constants = static_constants(op, weights, dtype) | {"y_zero_point": dtype(7)}
    if op == "Conv":
        constants["b"] = integers(np.int16, weights[0]).astype(np.int32)
    x = integers(dtype, 2, *shape)
    source = single_node_model("QLinear" + op, {"x": x}, constants=constants, **attributes)
    assert computing_operators(check_against_reference(source, [{"x": x}], cpu_registry)) == [LAYERS[op]]


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS[:3])
def test_activations_of_16_bits_are_multiplied_as_floats(cpu_registry, op, shape, weights, attributes, dtype):
    source = model_of(qdq_nodes(op, attributes), shape, static_constants(op, weights, dtype))
    feeds = [{"x": 8 * inputs["x"]} for inputs in batch_feeds(shape)]
    assert weight_types(check_against_reference(source, feeds, cpu_registry, tolerance=0)) == ["float32"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_quantising_rounds_halves_to_even_and_saturates(cpu_registry, dtype):
    x = np.float32([*np.arange(-700, 700), *np.arange(-70_000, 140_000, 997)]) / 8
    constants = {"scale": np.float32(0.25), "zero_point": dtype(3)}
    source = single_node_model("QuantizeLinear", {"x": x}, constants=constants)
    y = check_against_reference(source, [{"x": x}], cpu_registry, tolerance=0).run({"x": x})
    limits = np.iinfo(dtype)
    np.testing.assert_array_equal(*y.values(), np.clip(np.rint(x * 4) + 3, limits.min, limits.max))


@pytest.mark.parametrize("large_rows", [1, 9, 40])
@pytest.mark.parametrize(
    ("op", "shape", "weights"), [("MatMul", (23, 400), (400, 53)), ("Conv", (1, 44, 5, 7), (53, 44, 3, 3))]
)
def test_a_few_large_weights_among_small_ones_do_not_saturate(cpu_registry, op, shape, weights, large_rows):
    """Without VNNI, one pair of neighbours that sums to more than 128 must be enough to choose the careful path."""
    w = integers(np.int8, *weights) // 2
    by_depth = w if op == "MatMul" else w.swapaxes(0, 1)
    for row in range(large_rows):
        start = row * 10 % len(by_depth)
        by_depth[start : start + 2, (row * 13 + 52) % 53].T[...] = [(64, 65), (-128, -128), (127, 127), (-64, -65)][
            row % 4
        ]
    nodes = [make_node(op + "Integer", ["x", "w"], ["sums"]), make_node("Cast", ["sums"], ["y"], to=TensorProto.FLOAT)]
    feeds = [{"x": np.full(shape, 255, np.uint8)}, {"x": integers(np.uint8, *shape)}]
    model = check_against_reference(make_model(nodes, feeds[0], ["y"], {"w": w}), feeds, cpu_registry, tolerance=0)
    assert weight_types(model) == ["int8"]


@pytest.mark.filterwarnings("ignore:.*reference")
@pytest.mark.parametrize("constants", [(), ("w", "w_zero_point")])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS[:4])
def test_operands_that_only_the_run_tells(op, shape, weights, attributes, constants):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["quantized", "scale", "zero_point"]),
        make_node(op + "Integer", ["quantized", "w", "zero_point", "w_zero_point"], ["sums"], **attributes),
        make_node("Add", ["sums", "b"], ["biased"]),
        make_node("Cast", ["biased"], ["y"], to=TensorProto.FLOAT),
    ]
    inputs = {
        "x": normal(2, *shape),
        "w": integers(np.uint8, *weights),
        "w_zero_point": np.array(131, np.uint8),
        "b": integers(np.int16, column_count(op, weights), *[1] * (len(weights) - 2)).astype(np.int32),
    }
    fixed = {name: inputs.pop(name) for name in constants}
    source = make_model(nodes, inputs, ["y", "scale"], fixed)
    check_against_reference(source, [inputs], tolerance=0, all_tuned=op == "MatMul" or bool(constants))


def test_dynamic_quantisation_alone(cpu_registry):
    node = make_node("DynamicQuantizeLinear", ["x"], ["quantized", "scale", "zero_point"])
    source = make_model([node], {"x": (np.float32, ["count"])}, list(node.output))
    feeds = [{"x": normal(count) + shift} for count in (0, 1, 3, 4, 37, 40_001) for shift in (-9, 1, 9)]
    check_against_reference(source, [*feeds, {"x": np.zeros(5, np.float32)}], cpu_registry, tolerance=0)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((2,), (2, 4)), ((3, 2), (2,)), ((2,), (2,)), ((3, 2), (2, 4))])
def test_scales_of_unknown_rank_add_no_axis_to_a_product_with_a_vector(a_shape, b_shape):
    feed = {"a": np.full(a_shape, 3, np.uint8), "b": np.full(b_shape, 5, np.uint8), "scale": np.float32([2])}
    node = make_node("QLinearMatMul", ["a", "scale", "zero", "b", "scale", "zero", "scale", "zero"], ["y"])
    inputs = {name: (array.dtype, None) for name, array in feed.items()}
    model = treadle.compile(make_model([node], inputs, ["y"], {"zero": np.uint8(0)}))
    np.testing.assert_array_equal(model.run(feed)["y"], feed["a"] @ feed["b"] * np.uint8(2), strict=True)
