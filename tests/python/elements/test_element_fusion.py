"""Chains of element-wise operators, and products with one-hot rows."""

import numpy as np
import pytest
from onnx import helper, parser
from tuned_kernels import assert_tuned, random_array

import treadle
from support import assert_close, make_model, operators_of

node = helper.make_node
X = {"x": random_array((37, 131)), "b": random_array((131,))}
CHAIN = [node("Mul", ["x", "b"], ["p"]), node("Sub", ["p", "x"], ["q"]), node("Max", ["q", "p"], ["y"])]


def test_a_chain_becomes_one_node_that_survives_saving(cpu_registry, tmp_path):
    model = assert_tuned(make_model(CHAIN, X, ["y"]), cpu_registry, X)
    assert operators_of(model) == ["FusedChain"]
    model.save(tmp_path / "chain.trdl")
    assert_close(treadle.load(tmp_path / "chain.trdl", registry=cpu_registry).run(X), model.run(X), 0)


@pytest.mark.parametrize("last", ["Mul(rounded, factor)", "Mul(rounded, steps)", "Add(rounded, clipped)"])
@pytest.mark.parametrize(
    ("step", "low", "high"), [(0.03, -20, 31), (-0.03, -20, 31), (0.03, -20.5, 31), (0.03, 9, -9), (1e-9, -1e9, 1e9)]
)
def test_a_quantiser_and_its_near_misses(cpu_registry, step, low, high, last):
    lines = ["steps = Div(x, step)", "clipped = Clip(steps, low, high)", "rounded = Round(clipped)", f"y = {last}"]
    constants = dict(zip(["step", "low", "high", "factor"], np.float32([step, low, high, 0.7]), strict=True))
    feed = {"x": np.append(X["x"], np.float32([np.nan, np.inf, -np.inf]))}
    assert_tuned(
        make_model([parser.parse_node(line) for line in lines], feed, ["y"], constants), cpu_registry, feed, tolerance=0
    )


def test_steps_keep_their_attributes_and_types(cpu_registry):
    nodes = [
        node("LeakyRelu", ["x"], ["a"], alpha=0.3),
        node("HardSigmoid", ["a"], ["h"], alpha=0.7, beta=0.1),
        node("Greater", ["x", "b"], ["g"]),
        node("Cast", ["g"], ["i"], to=7),
        node("Neg", ["i"], ["n"]),
        node("Cast", ["n"], ["f"], to=1),
        node("Clip", ["h", "", "limit"], ["c"]),
        node("Where", ["g", "f", "c"], ["y"]),
    ]
    model = assert_tuned(make_model(nodes, X, ["y"], {"limit": np.float32(0.6)}), cpu_registry, X)
    assert operators_of(model) == ["FusedChain"]


def test_an_intermediate_that_is_an_output_ends_a_chain():
    model = assert_tuned(make_model(CHAIN, X, ["y", "p"]), None, X)
    assert operators_of(model) == ["Mul", "FusedChain"]


def test_an_intermediate_with_another_reader_ends_a_chain():
    model = assert_tuned(make_model([*CHAIN, node("Transpose", ["p"], ["t"])], X, ["y", "t"]), None, X)
    assert sorted(operators_of(model)) == ["FusedChain", "Mul", "Transpose"]


def test_a_value_that_is_broadcast_is_computed_once():
    nodes = [node("Exp", ["b"], ["e"]), node("Mul", ["x", "e"], ["y"])]
    assert operators_of(assert_tuned(make_model(nodes, X, ["y"]), None, X)) == ["Exp", "Mul"]


def test_a_failed_division_names_its_own_node():
    inputs = {"a": np.array([1, 2]), "b": np.array([1, 0])}
    nodes = [node("Neg", ["a"], ["n"], name="negate"), node("Div", ["n", "b"], ["y"], name="divide")]
    with pytest.raises(treadle.KernelError) as error:
        treadle.compile(make_model(nodes, inputs, ["y"])).run(inputs)
    assert error.value.node == "divide"


def test_a_long_chain_with_many_inputs_is_cut():
    inputs = {f"x{index}": random_array((3, 5), seed=index) for index in range(60)}
    nodes = [
        node("Sub", [f"s{index - 1}" if index > 1 else "x0", f"x{index}"], [f"s{index}"]) for index in range(1, 60)
    ]
    assert operators_of(assert_tuned(make_model(nodes, inputs, ["s59"]), None, inputs)) == ["FusedChain"] * 3


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(cpu_registry, seed):
    generator = np.random.default_rng(seed)
    shapes = [(3, 29, 41), (3, 29, 41), (29, 1), (41,), (3, 1, 41), ()]
    inputs = {f"v{index}": random_array(shape, seed=seed + index) for index, shape in enumerate(shapes)}
    names, nodes = list(inputs), []
    for _ in range(14):
        op = str(generator.choice(["Add", "Sub", "Mul", "Add", "Mul", "Min", "Tanh", "Abs", "Sigmoid"]))
        operands = [names[-1], str(generator.choice(names))][: 1 if op in ("Tanh", "Abs", "Sigmoid") else 2]
        names.append(f"v{len(names)}")
        nodes.append(node(op, operands[:: generator.choice([1, -1])], [names[-1]]))
    assert_tuned(make_model(nodes, inputs, [names[-1], names[10]]), cpu_registry, inputs, tolerance=1e-5)


@pytest.mark.parametrize(
    ("classes", "weight", "columns", "is_gathered"),
    [(range(5), 1, 1, True), (range(1, 6), 1, 1, False), (range(5), np.inf, 1, False), (range(5), 1, 5, False)],
)
def test_only_true_one_hot_products_become_gathers(classes, weight, columns, is_gathered):
    inputs = {"x": np.resize(np.arange(-7, 9, dtype=np.int32), (2, 8, columns))}
    weights = random_array((5, 3))
    weights[2, 1] = weight
    nodes = [node("Equal", ["x", "c"], ["e"]), node("Cast", ["e"], ["h"], to=1), node("MatMul", ["h", "w"], ["y"])]
    source = make_model(nodes, inputs, ["y"], {"c": np.array([classes], np.int32), "w": weights})
    assert ("Gather" in operators_of(assert_tuned(source, None, inputs))) == is_gathered


@pytest.mark.parametrize(
    ("square", "is_fused"),
    [
        (node("Mul", ["x", "x"], ["s"]), True),
        (node("Pow", ["x", "two"], ["s"]), True),
        (node("Mul", ["x", "b"], ["s"]), False),
        (node("Pow", ["x", "two_of_rank_three"], ["s"]), False),
    ],
)
def test_only_squares_join_their_sum(square, is_fused):
    constants = {"axes": np.array([1]), "two": np.float32(2), "two_of_rank_three": np.float32([[[2]]])}
    model = assert_tuned(make_model([square, node("ReduceSum", ["s", "axes"], ["y"])], X, ["y"], constants), None, X)
    assert (operators_of(model) == ["ReduceSumSquare"]) == is_fused
