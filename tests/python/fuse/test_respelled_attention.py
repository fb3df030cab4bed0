"""Attention is fused where its mask is added to windows, or its scale follows the scores of relative positions."""

import numpy as np
import pytest
from onnx import numpy_helper

import treadle
from support import assert_close, operators_of, parse_model, run_onnxruntime

SCORES = {
    "windows": """biased = Add(dots, positions) parted = Reshape(biased, by_windows) masked = Add(parted, windows)
        scores = Reshape(masked, by_heads)""",
    "relative": "both = Add(dots, relative) scores = Div(both, four)",
}


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
def test_it_is_fused_and_gives_the_same(scores):
    random = np.random.default_rng(0)
    source = parse_model(
        f"""attend (float[8, 3, 5, 16] q, float[8, 3, 5, 16] k, float[8, 3, 5, 16] v, float[8, 3, 5, 5] relative)
            => (float[8, 3, 5, 16] y) <float four = {{4}}, int64[5] by_windows = {{-1, 4, 3, 5, 5}},
            int64[4] by_heads = {{-1, 3, 5, 5}}> {{
            turned = Transpose<perm = [0, 1, 3, 2]>(k) dots = MatMul(q, turned) {scores}
            weights = Softmax(scores) y = MatMul(weights, v) }}"""
    )
    masks = {"positions": random.normal(size=(1, 3, 5, 5)), "windows": random.choice([0, -100], (1, 4, 1, 5, 5))}
    source.graph.initializer.extend(numpy_helper.from_array(np.float32(mask), name) for name, mask in masks.items())
    feed = {name: random.standard_normal((8, 3, 5, 16), np.float32) for name in "qkv"}
    feed["relative"] = random.standard_normal((8, 3, 5, 5), np.float32)
    model = treadle.compile(source)
    assert "Softmax" not in operators_of(model)
    assert_close(model.run(feed), run_onnxruntime(source, feed))


@pytest.mark.parametrize("selection", ["Where(hidden, floor, apart)", "Where(hidden, apart, floor)"])
def test_attention_with_joined_heads_and_tiled_relative_positions(selection):
    source = parse_model(f"""g (float[b,2,n,4] q4, float[b,2,n,4] k4, float[b,2,n,4] v4, bool[b,1,n,n] hidden,
            int64[n] distances) => (float[b,2,n,4] y)
            <int64[1] any = {{-1}}, int64[2] ones = {{1, 1}}, float floor = {{-3.4e38}}, float two = {{2}},
             float[2,3,4] table = {{{", ".join(str(index % 7 - 3) for index in range(24))}}}> {{
        batch = Shape<end = 1>(q4)
        rest = Shape<start = 2>(q4)
        joined = Concat<axis = 0>(any, rest)
        q = Reshape(q4, joined)
        k = Reshape(k4, joined)
        v = Reshape(v4, joined)
        turned = Transpose<perm = [0, 2, 1]>(k)
        scaled = Div(turned, two)
        content = MatMul(q, scaled)
        repeats = Concat<axis = 0>(batch, ones)
        tiled = Tile(table, repeats)
        positions = Transpose<perm = [0, 2, 1]>(tiled)
        by_distance = MatMul(q, positions)
        bias = Gather<axis = 2>(by_distance, distances)
        scores = Add(content, bias)
        outer = Shape<end = 3>(q4)
        keys = Shape(distances)
        square = Concat<axis = 0>(outer, keys)
        apart = Reshape(scores, square)
        masked = {selection}
        weights = Softmax(masked)
        flat_square = Concat<axis = 0>(any, keys, keys)
        flat = Reshape(weights, flat_square)
        blended = MatMul(flat, v)
        whole = Shape(q4)
        y = Reshape(blended, whole)
    }}""")
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal((3, 2, 5, 4), np.float32) for name in ("q4", "k4", "v4")}
    feed |= {"hidden": random.random((3, 1, 5, 5)) < 0.4, "distances": np.array([0, 1, 2, 2, 1])}
    # A query with no key left, or with all of them, weighs them as the formula does.
    feed["hidden"][0, 0, 0], feed["hidden"][0, 0, 1] = True, False
    model = treadle.compile(source)
    assert "DotProductAttention" in operators_of(model)
    assert not {"Softmax", "Tile"} & set(operators_of(model))
    assert_close(model.run(feed), run_onnxruntime(source, feed))


def test_a_scale_is_not_spread_over_two_scores_before_a_rounding():
    source = parse_model("""g (float[n, 1] q, float[1, m] k, float[n, m] bias) => (float[n, m] y) <float seven = {7}> {
        product = MatMul(q, k)
        scores = Add(product, bias)
        scaled = Div(scores, seven)
        whole = Floor(scaled)
        y = Softmax(whole)
    }""")
    k = np.arange(-32, 32, dtype=np.float32)[None]
    y = treadle.compile(source).run({"q": np.ones((1, 1), np.float32), "k": k, "bias": 7 - k})["y"]
    np.testing.assert_allclose(y, 1 / 64, 1e-6)
