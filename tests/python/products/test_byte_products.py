import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from product_checks import check_against_reference, codes, normal

import treadle
from support import make_model, operators_of, single_node_model

# Each has the shape of an input without its batch, and that of the weights.
PRODUCTS = [
    ("MatMul", (7,), (7, 5), {}),
    ("MatMul", (3, 601), (601, 67), {}),
    ("Conv", (3, 13, 11), (37, 3, 5, 3), {"strides": [2, 1], "pads": [2, 1, 0, 3]}),
    ("Conv", (36, 1, 5), (19, 36, 3, 3), {"pads": [1, 1, 1, 1], "dilations": [1, 2]}),
    ("Conv", (17, 9), (4, 17, 1), {"strides": [4]}),
]


def column_count(op, weights):
    return weights[1] if op == "MatMul" else weights[0]


def batch_feeds(shape):
    return [{"x": normal(batch, *shape) + 1} for batch in (0, 1, 2, 7)]


def model_of(nodes, shape, constants):
    return make_model(nodes, {"x": (np.float32, ["batch", *shape])}, ["y"], constants)


def computing_operators(model):
    return [name for name in operators_of(model) if name != "Reformat"]


def dynamic_model(op, shape, weights, attributes, dtype=np.int8, input_zero_point="zero_point"):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero_point"]),
        make_node(op + "Integer", ["bytes", "w", input_zero_point, "w_zero_point"], ["sums"], **attributes),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["scale", "w_scale"], ["scales"]),
        make_node("Mul", ["floats", "scales"], ["product"]),
        make_node("Add", ["product", "b"], ["biased"]),
        make_node("Relu", ["biased"], ["y"]),
    ]
    columns = column_count(op, weights)
    constants = {
        "w": codes(dtype, *weights),
        "w_zero_point": codes(dtype, columns) if dtype == np.uint8 else np.int8(0),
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
    assert computing_operators(model) == ["ByteLinear" if op == "MatMul" else "ByteConv"]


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
    assert "ByteConv" in operators_of(check_against_reference(source, batch_feeds(PRODUCTS[2][1])[1:]))


def test_dynamic_quantisation_with_groups_is_float32(cpu_registry):
    source = dynamic_model("Conv", (6, 5, 5), (6, 1, 3, 3), {"group": 6}, np.uint8)
    model = check_against_reference(source, batch_feeds((6, 5, 5)), cpu_registry)
    assert computing_operators(model) == ["RoundToBytes", "FusedConv"]


@pytest.mark.filterwarnings("ignore:.*reference")
def test_a_constant_zero_point_is_not_taken_for_the_measured_one():
    check_against_reference(dynamic_model(*PRODUCTS[0], input_zero_point="other"), batch_feeds((7,)), all_tuned=False)


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_bytes_do_not_saturate(cpu_registry, weight):
    nodes = [make_node("MatMulInteger", ["x", "w"], ["sums"]), make_node("Cast", ["sums"], ["y"], to=TensorProto.FLOAT)]
    x = np.full((3, 64), 255, np.uint8)
    source = make_model(nodes, {"x": x}, ["y"], {"w": np.full((64, 19), weight, np.int8)})
    model = check_against_reference(source, [{"x": x}], cpu_registry)
    assert "ByteLinear" in operators_of(model)
    assert (model.run({"x": x})["y"] == 255 * 64 * weight).all()


def static_constants(op, weights, dtype):
    """Scales that are powers of two keep float32 exact, so both engines round the result alike."""
    columns = column_count(op, weights)
    return {
        "scale": np.float32(1 / 32),
        "zero_point": dtype(100),
        "w": codes(np.int8, *weights),
        "w_scale": np.exp2(np.arange(columns, dtype=np.float32) % 3 - 8),
        "w_zero_point": codes(np.int8, columns) // 64,
        "y_scale": np.float32(1 / 4),
    }


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_a_product_between_quantise_and_dequantise(cpu_registry, op, shape, weights, attributes, dtype):
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero_point"], ["bytes"]),
        make_node("DequantizeLinear", ["bytes", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero_point"], ["weights"], axis=int(op == "MatMul")),
        make_node(op, ["rounded", "weights"], ["product"], **attributes),
        make_node("QuantizeLinear", ["product", "y_scale", "zero_point"], ["y_bytes"]),
        make_node("DequantizeLinear", ["y_bytes", "y_scale", "zero_point"], ["y"]),
    ]
    source = model_of(nodes, shape, static_constants(op, weights, dtype))
    model = check_against_reference(source, batch_feeds(shape), cpu_registry, tolerance=0)
    assert computing_operators(model) == ["ByteLinear" if op == "MatMul" else "ByteConv"]


@pytest.mark.parametrize(
    ("zero_point", "high", "is_joined"), [(0, 64, True), (0, 63.7, True), (0, 63.6, False), (1, 64, False)]
)
def test_rounding_replaces_only_a_clip_that_it_repeats(cpu_registry, zero_point, high, is_joined):
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Clip", ["product", "low", "high"], ["clipped"]),
        make_node("QuantizeLinear", ["clipped", "scale", "zero_point"], ["bytes"]),
        make_node("DequantizeLinear", ["bytes", "scale", "zero_point"], ["y"]),
    ]
    constants = {"w": np.eye(19, dtype=np.float32), "low": np.float32(0), "high": np.float32(high)}
    source = model_of(nodes, (19,), constants | {"scale": np.float32(1 / 4), "zero_point": np.uint8(zero_point)})
    model = check_against_reference(source, [{"x": 60 * normal(7, 19)}], cpu_registry, tolerance=0)
    assert (computing_operators(model) == ["Linear"]) == is_joined


@pytest.mark.parametrize("scale", [1, 0.1, 0.023529412, 1.9999999, 3e-7, 1e-30, 7e30])
def test_quantising_rounds_as_a_division_does_around_every_tie(cpu_registry, scale):
    scale = np.float32(scale)
    ties = (np.arange(-110, 170, dtype=np.float32) + 0.5) * scale
    x = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
    x = np.concatenate([x.ravel(), np.float32([0, np.inf, -np.inf, 3e38, 1e-44])])[:, None]
    with np.errstate(over="ignore"):
        steps = np.clip(np.rint(x / scale), -100, 155)
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero_point"], ["bytes"]),
        make_node("DequantizeLinear", ["bytes", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "one"], ["weights"]),
        make_node("MatMul", ["rounded", "weights"], ["product"]),
    ]
    constants = {"scale": scale, "zero_point": np.uint8(100), "w": np.int8([[1]]), "one": np.float32(1)}
    source = make_model(nodes, {"x": x}, ["rounded", "product"], constants)
    for y in treadle.compile(source, registry=cpu_registry).run({"x": x}).values():
        np.testing.assert_array_equal(y, steps * scale)


@pytest.mark.parametrize(
    ("attributes", "axis", "fused"), [({"transB": 1}, 0, "ByteLinear"), ({}, 1, "ByteLinear"), ({}, 0, "Linear")]
)
def test_scales_must_run_along_the_columns(attributes, axis, fused):
    nodes = [
        make_node("DequantizeLinear", ["x", "scale", "zero_point"], ["rounded"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero_point"], ["weights"], axis=axis),
        make_node("Gemm", ["rounded", "weights", "w_scale"], ["y"], **attributes),
    ]
    x = codes(np.uint8, 3, 9)
    source = make_model(nodes, {"x": x}, ["y"], static_constants("MatMul", (9, 9), np.uint8))
    assert operators_of(check_against_reference(source, [{"x": x}]))[-1] == fused


@pytest.mark.parametrize(
    ("op", "shape", "weights", "attributes"), [*PRODUCTS, ("Conv", (6, 5), (6, 1, 3), {"group": 6})]
)
def test_quantised_operators_are_exact(op, shape, weights, attributes):
    constants = static_constants(op, weights, np.uint8) | {"y_zero_point": np.uint8(7)}
    if op == "Conv":
        constants["b"] = codes(np.int16, weights[0]).astype(np.int32)
    x = codes(np.uint8, 2, *shape)
    source = single_node_model("QLinear" + op, {"x": x}, constants=constants, **attributes)
    assert not any("Integer" in name for name in operators_of(check_against_reference(source, [{"x": x}], tolerance=0)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantising_rounds_halves_to_even_and_saturates(cpu_registry, dtype):
    x = np.arange(-700, 700, dtype=np.float32) / 8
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
    """Without VNNI, neighbours that sum to more than 128 take a path of their own."""
    w = codes(np.int8, *weights) // 2
    by_depth = w if op == "MatMul" else w.swapaxes(0, 1)
    for row in range(large_rows):
        start = row * 10 % len(by_depth)
        by_depth[start : start + 2, (row * 13 + 52) % 53].T[...] = [(64, 65), (-128, -128), (127, 127), (-64, -65)][
            row % 4
        ]
    nodes = [make_node(op + "Integer", ["x", "w"], ["sums"]), make_node("Cast", ["sums"], ["y"], to=TensorProto.FLOAT)]
    feeds = [{"x": np.full(shape, 255, np.uint8)}, {"x": codes(np.uint8, *shape)}]
    model = check_against_reference(make_model(nodes, feeds[0], ["y"], {"w": w}), feeds, cpu_registry, tolerance=0)
    assert ("ByteLinear" if op == "MatMul" else "ByteConv") in operators_of(model)


@pytest.mark.parametrize("constants", [(), ("w", "w_zero_point")])
@pytest.mark.parametrize(("op", "shape", "weights", "attributes"), PRODUCTS)
def test_operands_that_only_the_run_tells_are_multiplied_as_floats(op, shape, weights, attributes, constants):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero_point"]),
        make_node(op + "Integer", ["bytes", "w", "zero_point", "w_zero_point"], ["sums"], **attributes),
        make_node("Add", ["sums", "b"], ["biased"]),
        make_node("Cast", ["biased"], ["y"], to=TensorProto.FLOAT),
    ]
    inputs = {
        "x": normal(2, *shape),
        "w": codes(np.uint8, *weights),
        "w_zero_point": np.array(131, np.uint8),
        "b": codes(np.int16, column_count(op, weights), *[1] * (len(weights) - 2)).astype(np.int32),
    }
    fixed = {name: inputs.pop(name) for name in constants}
    model = check_against_reference(make_model(nodes, inputs, ["y", "scale"], fixed), [inputs], tolerance=0)
    assert not any("Integer" in name for name in operators_of(model))


def test_dynamic_quantisation_alone(cpu_registry):
    node = make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero_point"])
    source = make_model([node], {"x": (np.float32, ["count"])}, list(node.output))
    feeds = [{"x": normal(count) + shift} for count in (0, 1, 3, 4, 37, 40_001) for shift in (-9, 1, 9)]
    check_against_reference(source, [*feeds, {"x": np.zeros(5, np.float32)}], cpu_registry, tolerance=0)
