import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from product_checks import check_against_reference, normal
from support import make_model, operators_of

ROWS = (0, 1, 2, 7, 29)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def biased_model(nodes, depth, columns, constants):
    nodes = [*nodes, make_node("Add", ["product", "b"], ["biased"]), make_node("Relu", ["biased"], ["y"])]
    return make_model(nodes, {"x": (np.float32, ["rows", depth])}, ["y"], constants | {"b": normal(columns)})


def feeds(depth):
    return [{"x": normal(rows, depth)} for rows in ROWS]


@pytest.mark.parametrize(("depth", "columns"), [(67, 67), (523, 131), (4111, 1)])
def test_float16_weights_stay_narrow(cpu_registry, depth, columns):
    source = make_model(
        [make_node("MatMul", ["x", "w"], ["y"])],
        {"x": (np.float16, ["rows", depth])},
        ["y"],
        {"w": normal(depth, columns).astype(np.float16)},
    )
    narrow_feeds = [{"x": inputs["x"].astype(np.float16)} for inputs in feeds(depth)]
    model = check_against_reference(source, narrow_feeds, cpu_registry, tolerance=1e-3)
    assert operators_of(model) == ["Cast", "Linear", "Cast"]


def block_model(depth, columns, bits, block_size, zero_points):
    blocks = -(-depth // block_size)
    constants = {"w": codes(np.uint8, columns, blocks, block_size * bits // 8), "scales": normal(columns * blocks)}
    if zero_points == "packed":
        constants["zero_points"] = codes(np.uint8, columns * -(-blocks * bits // 8))
    elif zero_points == "float":
        constants["zero_points"] = normal(columns, blocks)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
    node = make_node("MatMulNBits", ["x", *constants], ["product"], domain="com.microsoft", **attributes)
    return biased_model([node], depth, columns, constants)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block_size"), [(16, 3, 4, 16), (640, 131, 4, 128), (352, 37, 8, 32)]
)
def test_weights_quantised_in_blocks(cpu_registry, depth, columns, bits, block_size, zero_points):
    model = check_against_reference(
        block_model(depth, columns, bits, block_size, zero_points), feeds(depth), cpu_registry
    )
    assert operators_of(model) == ["QuantizedLinear"]


@pytest.mark.parametrize(("depth", "bits"), [(40, 4), (64, 2)])
def test_other_blocks_are_decoded_beforehand(depth, bits):
    assert "QuantizedLinear" not in operators_of(
        check_against_reference(block_model(depth, 5, bits, 32, None), feeds(depth))
    )


def dynamic_model(depth, columns, dtype, shape, input_zero_point="zero_point"):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero_point"]),
        make_node("MatMulInteger", ["bytes", "w", input_zero_point, "w_zero_point"], ["sums"]),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["scale", "w_scale"], ["scales"]),
        make_node("Mul", ["floats", "scales"], ["product"]),
    ]
    constants = {"w": codes(dtype, depth, columns), "w_zero_point": codes(dtype, *shape), "w_scale": normal(*shape)}
    return biased_model(nodes, depth, columns, constants | {"other": np.uint8(3)})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("depth", "columns", "shape"), [(7, 5, ()), (601, 67, (67,))])
def test_dynamic_quantisation(cpu_registry, depth, columns, dtype, shape):
    model = check_against_reference(dynamic_model(depth, columns, dtype, shape), feeds(depth), cpu_registry)
    assert operators_of(model) == ["RoundToBytes", "QuantizedLinear"]


@pytest.mark.filterwarnings("ignore:.*reference")
def test_a_foreign_zero_point_keeps_the_integer_product():
    model = check_against_reference(dynamic_model(7, 5, np.int8, (), "other"), feeds(7), all_tuned=False)
    assert "QuantizedLinear" not in operators_of(model)
