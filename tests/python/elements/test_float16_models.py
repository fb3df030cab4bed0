"""Float16 models run on the cpu engine in float32, with their large weights kept narrow."""

import numpy as np
from onnx import helper
from tuned_kernels import assert_tuned, random_array

import treadle
from support import engines_of, make_model, nodes_of, operators_of

node = helper.make_node


def halves(*shape):
    return random_array(shape, np.float16)


def test_intermediate_values_are_not_rounded():
    inputs = {"x": np.float16([300, -1000, 0.001])}
    source = make_model([node("Mul", ["x", "x"], ["s"]), node("Sqrt", ["s"], ["y"])], inputs, ["y"])
    model = treadle.compile(source)
    assert operators_of(model) == ["FusedChain"]
    np.testing.assert_array_equal(model.run(inputs)["y"], np.abs(inputs["x"]))


def test_a_cast_that_the_model_states_still_rounds():
    inputs = {"x": np.float32([1.0001, 1e6])}
    nodes = [node("Cast", ["x"], ["h"], to=10), node("Neg", ["h"], ["n"]), node("Cast", ["n"], ["y"], to=1)]
    np.testing.assert_array_equal(treadle.compile(make_model(nodes, inputs, ["y"])).run(inputs)["y"], [-1, -np.inf])


def test_large_weights_stay_narrow(cpu_registry):
    inputs = {"tokens": np.array([[3, 1, 99]])}
    constants = {"table": halves(100, 96), "w": halves(96, 80) / 8, "b": halves(80), "scale": halves(80)}
    nodes = [
        node("Gather", ["table", "tokens"], ["e"]),
        node("MatMul", ["e", "w"], ["p"]),
        node("Add", ["p", "b"], ["s"]),
        node("LayerNormalization", ["s", "scale"], ["n"]),
        node("Softmax", ["n"], ["y"]),
    ]
    model = assert_tuned(make_model(nodes, inputs, ["y", "s"], constants), cpu_registry, inputs, tolerance=5e-3)
    stored = {value["type"] for report in nodes_of(model) for value in report["inputs"] if value["is_constant"]}
    assert {"float16[100, 96]", "float16[96, 80]"} <= stored


def test_a_convolution_and_a_choice(cpu_registry):
    inputs = {"x": halves(1, 8, 9, 7)}
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("Less", ["c", "zero"], ["m"]),
        node("Where", ["m", "zero", "c"], ["y"]),
    ]
    source = make_model(nodes, inputs, ["y"], {"w": halves(5, 8, 3, 3), "zero": np.float16(0)})
    assert_tuned(source, cpu_registry, inputs, tolerance=2e-3)


def test_data_that_is_only_moved_is_never_cast():
    inputs = {"past": halves(2, 5, 3), "new": halves(2, 1, 3)}
    nodes = [node("Concat", ["past", "new"], ["c"], axis=1), node("Transpose", ["c"], ["y"])]
    assert operators_of(assert_tuned(make_model(nodes, inputs, ["y"]), None, inputs)) == ["Concat", "Transpose"]


def test_a_node_without_a_float32_kernel_goes_to_the_next_engine():
    inputs = {"x": halves(5)}
    nodes = [node("Neg", ["x"], ["n"]), node("Shrink", ["n"], ["a"], lambd=0.0), node("Abs", ["a"], ["y"])]
    model = treadle.compile(make_model(nodes, inputs, ["y"]))
    assert engines_of(model) == {"cpu", "reference"}
    np.testing.assert_allclose(model.run(inputs)["y"], np.abs(inputs["x"]), rtol=2e-3)
