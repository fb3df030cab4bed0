import numpy as np
import pytest
from onnx.helper import make_node
from product_checks import check_against_reference, normal

from support import make_model, operators_of, single_node_model


@pytest.mark.parametrize(
    ("depth", "columns"), [(0, 5), (1, 1), (3, 16), (7, 17), (31, 47), (64, 64), (67, 131), (523, 33), (1031, 197)]
)
def test_linear_with_its_whole_epilogue(cpu_registry, depth, columns):
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Add", ["product", "b"], ["biased"]),
        make_node("Neg", ["r"], ["residual"]),
        make_node("Add", ["residual", "biased"], ["sum"]),
        make_node("Relu", ["sum"], ["y"]),
    ]
    inputs = {"x": (np.float32, ["rows", depth]), "r": (np.float32, ["rows", columns])}
    source = make_model(nodes, inputs, ["y"], {"w": normal(depth, columns), "b": normal(columns)})
    feeds = [{"x": normal(rows, depth), "r": normal(rows, columns)} for rows in (0, 1, 2, 3, 4, 5, 6, 7, 53, 211)]
    assert operators_of(check_against_reference(source, feeds, cpu_registry)) == ["Neg", "Linear"]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((2, 3, 7), (7,)),
        ((13, 0), (0, 5)),
        ((0, 3, 4), (4, 5)),
        ((2, 3, 5, 7), (7, 19)),
        ((5, 7), (2, 3, 7, 19)),
        ((2, 1, 5, 7), (1, 3, 7, 19)),
        ((2, 3, 5, 7), (2, 1, 7, 19)),
        ((3, 1, 2, 5, 7), (4, 1, 7, 3)),
        ((101, 523), (523, 263)),
        ((211, 67), (67, 31)),
        ((2, 1, 67), (2, 67, 1031)),
        ((1, 0), (0, 5)),
        ((3, 211, 67), (3, 67, 1)),
    ],
)
def test_matmul_of_two_variables(cpu_registry, left, right):
    inputs = {"a": normal(*left), "b": normal(*right)}
    check_against_reference(single_node_model("MatMul", inputs, dynamic=True), [inputs], cpu_registry)


@pytest.mark.parametrize("constants", [(), ("b", "c")])
@pytest.mark.parametrize("addend", [None, (37,), (1, 37), (11, 1), (11, 37)])
@pytest.mark.parametrize("attributes", [{}, {"transB": 1}, {"transA": 1, "alpha": 0.5, "beta": 2.0}])
def test_gemm(constants, addend, attributes):
    inputs = {
        "a": normal(19, 11) if attributes.get("transA") else normal(11, 19),
        "b": normal(37, 19) if attributes.get("transB") else normal(19, 37),
    } | ({"c": normal(*addend)} if addend else {})
    source = single_node_model("Gemm", inputs, constants=constants, **attributes)
    check_against_reference(source, [{name: array for name, array in inputs.items() if name not in constants}])


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 1031), (7, 1)])
def test_gemm_of_a_vector_and_a_variable(cpu_registry, rows, columns, transposed):
    inputs = {
        "a": normal(rows, 67),
        "b": normal(columns, 67) if transposed else normal(67, columns),
        "c": normal(columns),
    }
    check_against_reference(single_node_model("Gemm", inputs, transB=transposed), [inputs], cpu_registry)


def test_linear_on_an_input_of_unknown_rank():
    source = single_node_model("MatMul", {"x": (np.float32, None)}, constants={"w": normal(7, 19)})
    model = check_against_reference(source, [{"x": normal(7)}, {"x": normal(2, 3, 7)}])
    assert operators_of(model) == ["Linear"]


def test_a_nan_passes_a_fused_relu_and_stays_in_its_row(cpu_registry):
    nodes = [make_node("MatMul", ["x", "w"], ["product"]), make_node("Relu", ["product"], ["y"])]
    x = normal(5, 7)
    x[2, 3] = np.nan
    check_against_reference(make_model(nodes, {"x": x}, ["y"], {"w": normal(7, 19)}), [{"x": x}], cpu_registry)
