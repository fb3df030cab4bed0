"""Transposes move past the nodes that follow them only where that removes some, or frees a layer's epilogue."""

import numpy as np
import pytest
from onnx import numpy_helper

import treadle
from support import assert_outputs_close, operators_of, parse_model


def drawn(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


CONSTANTS = {
    "filters": drawn(4, 4, 1, 1),
    "by_channel": drawn(4),
    "by_row": drawn(3, 1, 1),
    "slab": drawn(2, 3, 5, 1),
    "half": np.float32(0.5),
    "pads": np.array([0, 1, 0, 0, 0, 0, 2, 1]),
}
FEEDS = {"x": drawn(2, 4, 3, 5), "z": -drawn(2, 4, 3, 5), "last": drawn(2, 3, 5, 4), "square": drawn(4, 4)}
LAST, FIRST = "Transpose<perm = [0, 2, 3, 1]>", "Transpose<perm = [0, 3, 1, 2]>"

# Each case is a graph, and how many of its Transposes remain.
CASES = {
    "constants": (f"t = {LAST}(x); a = Mul(t, by_channel); b = Sub(by_row, a); c = Max(b, half); y = {FIRST}(c)", 0),
    "two_operands": (f"t = {LAST}(x); u = {LAST}(z); a = Less(t, u); b = Where(a, t, u); y = {FIRST}(b)", 0),
    "concat": (f"t = {LAST}(x); u = {LAST}(z); a = Concat<axis = -1>(t, slab, u); y = {FIRST}(a)", 0),
    "split": (f"t = {LAST}(x); a, b = Split<axis = 3, num_outputs = 2>(t); c = Div(a, b); y = {FIRST}(c)", 0),
    "pad": (f"t = {LAST}(x); a = Pad(t, pads, half); y = {FIRST}(a)", 0),
    "two_regions": (
        f"t = {LAST}(x); a = Abs(t); u = {FIRST}(a); b = Neg(u); v = {LAST}(b); c = Exp(v); y = {FIRST}(c)",
        0,
    ),
    "another_reader": (
        f"t = {LAST}(x); a = Abs(t); u = {FIRST}(a); s = Softmax(a); m = ReduceSum(s); y = Mul(u, m)",
        1,
    ),
    "an_operand_in_place": (f"t = {LAST}(x); a = Abs(t); b = Add(a, last); y = {FIRST}(b)", 2),
    "nothing_cancels": (f"t = {LAST}(x); a = Abs(t); y = Transpose<perm = [1, 0, 2, 3]>(a)", 2),
    "leaves_and_enters_again": (
        "t = Transpose(square); a = Abs(t); u = Transpose(a); b = Sub(u, a); y = Transpose(b)",
        1,
    ),
}


def source_of(body):
    inputs = "float[2, 4, 3, w] x, float[2, 4, 3, w] z, float[2, 3, w, 4] last, float[4, 4] square"
    source = parse_model(f"test ({inputs}) => (float[] y) {{ {body.replace(';', chr(10))} }}")
    source.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in CONSTANTS.items()
    )
    return source


def checked_operators(compile_model, body):
    source = source_of(body)
    model = compile_model(source)
    assert_outputs_close(model, source, FEEDS)
    return operators_of(model)


@pytest.mark.parametrize("case", CASES)
def test_transposes_cancel_across_what_works_in_any_order(case):
    body, remaining = CASES[case]
    assert checked_operators(treadle.compile, body).count("Transpose") == remaining


def test_a_convolution_takes_in_the_bias_and_activation_behind_a_transpose():
    body = f"c = Conv(x, filters); t = {LAST}(c); b = Add(t, by_channel); y = Relu(b)"
    assert [op for op in checked_operators(treadle.compile, body) if op != "Reformat"] == [
        "FusedConvolution",
        "Transpose",
    ]


@pytest.mark.parametrize("last", ["y = Neg(a)", "b = Add(a, by_channel); y = Relu(b)"])
def test_a_region_moves_whole_behind_a_layer_that_knows_its_shape_by_other_symbols(last):
    body = f"""d = DequantizeLinear(x, half); w = DequantizeLinear(filters, half); c = Conv(d, w)
        t = {LAST}(c); a = Abs(t); {last}"""
    source = parse_model(f"test (uint8[] x) => (float[] y) {{ {body.replace(';', chr(10))} }}")
    filters = np.arange(-8, 8, dtype=np.int8).reshape(4, 4, 1, 1)
    source.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in (CONSTANTS | {"filters": filters}).items()
    )
    x = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 4), np.uint8)
    assert_outputs_close(treadle.compile(source), source, {"x": x})
