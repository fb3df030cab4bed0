import numpy as np
import pytest
from onnx.helper import make_node
from product_checks import check_against_reference, codes, normal

import treadle
from support import assert_close, make_model, operators_of

ROWS = (0, 1, 2, 7, 29)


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


def block_model(depth, columns, bits, block_size, zero_points, **attributes):
    blocks = -(-depth // block_size)
    constants = {"w": codes(np.uint8, columns, blocks, block_size * bits // 8), "scales": normal(columns * blocks)}
    if zero_points == "packed":
        constants["zero_points"] = codes(np.uint8, columns * -(-blocks * bits // 8))
    elif zero_points == "float":
        constants["zero_points"] = normal(columns, blocks)
    attributes |= {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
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


def rounded_in_groups(x):
    """To signed bytes, with the largest magnitude of each 32 as 127."""
    groups = x.reshape(-1, 32)
    scales = np.abs(groups).max(axis=1, keepdims=True) * np.float32(1 / 127)
    return (np.rint(groups * (1 / scales)) * scales).reshape(x.shape)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(("depth", "columns", "block_size"), [(32, 3, 32), (640, 131, 128), (352, 37, 32)])
def test_accuracy_level_4_rounds_the_input_to_bytes(cpu_registry, depth, columns, block_size, zero_points):
    source = block_model(depth, columns, 4, block_size, zero_points, accuracy_level=4)
    model = treadle.compile(source, registry=cpu_registry)
    reference = treadle.compile(source, engines=["reference"], optimize=False)
    for inputs in feeds(depth):
        outputs = treadle.Session(model, threads=1).run(inputs)
        assert_close(outputs, reference.run({"x": rounded_in_groups(inputs["x"])}), 1e-5)
        assert_close(treadle.Session(model, threads=3).run(inputs), outputs, 0)


def test_a_rounded_input_keeps_zeros_and_what_is_not_a_number(cpu_registry):
    x = np.zeros((4, 64), np.float32)
    x[1:, 40] = [1e-42, np.nan, np.inf]
    y = treadle.compile(block_model(64, 5, 4, 32, None, accuracy_level=4), registry=cpu_registry).run({"x": x})["y"]
    np.testing.assert_array_equal(y[:2], np.tile(np.maximum(normal(5), 0), (2, 1)))
    assert np.isnan(y[2:]).all()


@pytest.mark.parametrize(("bits", "block_size", "accuracy_level"), [(4, 32, 3), (4, 16, 4), (8, 32, 4)])
def test_the_input_stays_float32_otherwise(bits, block_size, accuracy_level):
    check_against_reference(block_model(64, 5, bits, block_size, None, accuracy_level=accuracy_level), feeds(64))
