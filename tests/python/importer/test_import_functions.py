"""Local functions, and the limits on their expansion and on nesting."""

import numpy as np
import pytest
from onnx import helper

import treadle
from support import OPSET, assert_close, parse_model

X = np.array([-2, 1], np.float32)


def with_functions(body, *functions, opset=OPSET):
    header = f'<domain: "custom", opset_import: ["": {opset}, "custom": 1]>'
    return parse_model(f"g (float[2] x) => (float[2] y) {{ {body} }}" + "".join(header + text for text in functions))


def result_of(source):
    return treadle.compile(source).run({"x": X})["y"]


def test_attributes_come_from_the_call_then_the_functions_default_then_the_operators():
    source = with_functions(
        "a = custom.Outer<slope = 0.5>(x) b = custom.Outer(a) y = custom.Bare(b)",
        "Outer <slope> (v) => (r) { r = custom.Leaky<alpha: float = @slope>(v) }",
        "Leaky <alpha: float = 0.25> (v) => (r) { r = LeakyRelu<alpha: float = @alpha>(v) }",
        "Bare <alpha> (v) => (r) { r = LeakyRelu<alpha: float = @alpha>(v) }",
    )
    assert_close(result_of(source), np.array([-2 * 0.5 * 0.25 * 0.01, 1], np.float32))


def test_a_call_may_leave_inputs_out_and_a_function_may_return_one():
    source = with_functions(
        "a = custom.Limit(x) y = custom.Same(a)", "Limit (v, low) => (r) { r = Clip(v, low) }", "Same (v) => (v) { }"
    )
    assert_close(result_of(source), X)


def test_a_function_has_its_own_opset():
    source = with_functions("y = custom.Total(x)", "Total (v) => (r) { r = ReduceSum<axes = [0]>(v) }", opset=11)
    assert_close(result_of(source), X.sum(keepdims=True))


def test_overloads_are_told_apart():
    source = with_functions("y = custom.F(x)", "F (v) => (r) { r = Neg(v) }", "F (v) => (r) { r = Abs(v) }")
    source.functions[0].overload = source.graph.node[0].overload = "negating"
    assert_close(result_of(source), -X)


def test_a_graph_that_is_handed_to_a_function_reads_the_callers_values():
    source = with_functions(
        "v = Neg(x) y = custom.Run<task = t () => (float[2] out) { out = Add(v, v) }>(x)",
        """Run <task> (v) => (r) {
            yes = Constant<value = bool {1}>()
            r = If(yes) <then_branch: graph = @task, else_branch: graph = @task>
        }""",
    )
    assert_close(result_of(source), -2 * X)


def test_an_error_names_the_call_and_the_node():
    source = with_functions("y = custom.F(x)", "F (v) => (r) { r = Add(v, x) }")
    with pytest.raises(treadle.ModelError, match=r'node "y/r" \(Add\)'):
        treadle.compile(source)


def test_a_function_that_calls_itself_is_refused():
    source = with_functions("y = custom.A(x)", "A (v) => (r) { r = custom.B(v) }", "B (v) => (r) { r = custom.A(v) }")
    with pytest.raises(treadle.ModelError, match="calls itself"):
        treadle.compile(source)


def chain_of_functions(depth, body):
    functions = [f"F{level} (v) => (r) {{ {body.format(f'custom.F{level + 1}')} }}" for level in range(1, depth)]
    return with_functions("y = custom.F1(x)", *functions, f"F{depth} (v) => (r) {{ r = Neg(v) }}")


def test_functions_nest_64_deep_and_no_deeper():
    assert_close(result_of(chain_of_functions(64, "r = {}(v)")), -X)
    with pytest.raises(treadle.LimitError, match="more than 64 deep"):
        treadle.compile(chain_of_functions(65, "r = {}(v)"))


def test_functions_that_double_at_each_level_are_refused_before_they_expand():
    with pytest.raises(treadle.LimitError, match="more than 2000000 nodes"):
        treadle.compile(chain_of_functions(60, "a = {0}(v) r = {0}(a)"))


def test_a_large_attribute_is_not_copied_without_end():
    source = chain_of_functions(12, "a = {0}(v) r = {0}(a)")
    source.functions[-1].node[0].attribute.append(helper.make_attribute("note", "x" * 2**18))
    with pytest.raises(treadle.LimitError, match="would copy more than"):
        treadle.compile(source)


def field(number, payload):
    length = bytearray()
    size = len(payload)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def test_subgraphs_that_nest_too_deep_are_refused():
    # The `onnx` package cannot write this, so the bytes are made by hand: a graph's node's attribute's graph.
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(treadle.LimitError, match="more than 64 deep"):
        treadle.compile(b"\x08\x08" + field(7, graph) + field(8, helper.make_opsetid("", OPSET).SerializeToString()))
