"""A batcher joins requests only where that changes no bit of any answer."""

import numpy as np
import pytest

import treadle
from support import parse_model

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def alone(model, feed):
    try:
        return model.run(feed)
    except treadle.Error as error:
        return error.code


def comparable(outputs):
    if not isinstance(outputs, dict):
        return outputs
    return {
        name: (value.shape, value.tolist() if value.dtype == object else value.tobytes())
        if isinstance(value, np.ndarray)
        else value
        for name, value in outputs.items()
    }


def check_joined(model, feeds, axes=None, most_bursts=160):
    """Queues the feeds behind a long request until some are joined, and returns the most that were."""
    expected = [comparable(alone(model, feed)) for feed in feeds]
    with treadle.Batcher(model, workers=1, threads=1, max_queue=4096) as batcher:
        assert batcher.unbatched_reason is None
        # No request is long for a model that only reads shapes, so the bursts grow too.
        for copies, burst in ((2 ** min(6 + attempt, 17), min(1 + 4 * attempt, most_bursts)) for attempt in range(40)):
            axis_of = dict.fromkeys(feeds[0], 0) | (axes or {})
            long = {k: v if axis_of[k] is None else np.repeat(v, copies, axis_of[k]) for k, v in feeds[0].items()}
            futures = [batcher.submit(feed) for feed in [long, *feeds * burst]][1:]
            results = [future.exception().code if future.exception() else future.result() for future in futures]
            assert list(map(comparable, results)) == expected * burst
            if (most := max(future.batch_requests for future in futures)) > 1:
                return most
    pytest.fail("no requests were joined")


def compiled(body, inputs="float[n, 4, 6] x", outputs="y", **options):
    return treadle.compile(parse_model(f"g ({inputs}) => ({outputs}) {{ {body} }}"), **options)


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


INDEPENDENT = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "reduction": ints("a", 1) + "m = ReduceMean(x, a) y = Sub(x, m)",
    "attention by hand": "t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
    "heads in the batch": ints("a", -1, 2, 6) + "r = Reshape(x, a) y = Softmax<axis = 1>(r)",
    "batch last": "y = Transpose<perm = [1, 2, 0]>(x)",
    "interleaved and back": ints("a", -1, 6)
    + ints("b", 4, -1, 6)
    + "t = Transpose<perm = [1, 0, 2]>(x) r = Reshape(t, a) s = Softmax(r) y = Reshape(s, b)",
    "a token in front": ints("a", 1, 6)
    + "c = Constant<value = float[1, 1, 1] {7}>() n = Shape<end = 1>(x) s = Concat<axis = 0>(n, a) "
    + "e = Expand(c, s) y = Concat<axis = 1>(e, x)",
    "slice": ints("s", -1) + ints("e", -9) + ints("a", 2) + "y = Slice(x, s, e, a, s)",
    "pad": ints("p", 0, 1, -1, 0, 0, 2) + "y = Pad(x, p)",
    "top": ints("k", 2) + "v, y = TopK(x, k)",
    "shared output": "y = Shape<start = 1>(x)",
}

DEPENDENT = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "mean": ints("a", 0) + "m = ReduceMean(x, a) y = Sub(x, m)",
    "whole maximum": "m = ReduceMax(x) y = Div(x, m)",
    "running sum": "a = Constant<value_int = 0>() y = CumSum(x, a)",
    "reversed": ints("s", -1) + ints("e", -(2**63)) + ints("a", 0) + "y = Slice(x, s, e, a, s)",
    "shifted": ints("p", 1, 0, 0, -1, 0, 0) + "y = Pad(x, p)",
    "first row": ints("i", 0) + "f = Gather(x, i) y = Add(x, f)",
    "doubled": "y = Concat<axis = 0>(x, x)",
    "tiled": ints("r", 2, 1, 1) + "y = Tile(x, r)",
    "outer product": "f = Flatten(x) t = Transpose(f) y = MatMul(f, t)",
    "reshaped across rows": ints("a", 4, -1, 6) + "r = Reshape(x, a) y = Softmax<axis = 0>(r)",
    "interleaved": ints("a", -1, 6) + "t = Transpose<perm = [1, 0, 2]>(x) y = Reshape(t, a)",
    "divided by the count": "n = Shape<end = 1>(x) c = Cast<to = 1>(n) y = Div(x, c)",
    "the count": "y = Shape(x)",
    "fits only three rows": "c = Constant<value = float[3, 1, 1] {1, 2, 3}>() y = Add(x, c)",
    "dynamic quantisation": "y, s, z = DynamicQuantizeLinear(x)",
    "random": "r = RandomUniformLike(x) y = Add(x, r)",
    "positions in the batch": "v, y = MaxPool<kernel_shape = [2]>(x)",
    "filtered": "y = NonZero(x)",
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("body", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_joined(body, optimize):
    check_joined(compiled(body, optimize=optimize), [{"x": floats(rows, 4, 6)} for rows in (1, 3, 2, 1)])


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("body", DEPENDENT.values(), ids=DEPENDENT)
def test_rows_that_depend_on_the_batch_run_singly(body, optimize):
    assert treadle.Batcher(compiled(body, optimize=optimize)).unbatched_reason


def test_the_reason_names_the_node():
    assert '"across"' in treadle.Batcher(compiled("[across] y = Softmax<axis = 0>(x)")).unbatched_reason


def test_only_equal_shapes_and_equal_shared_inputs_are_joined():
    model = compiled("y = Mul(x, scale)", "float[n, m] x, float scale")
    feeds = [{"x": floats(1, width), "scale": np.float32(scale)} for width in (3, 4) for scale in (2, 3)]
    assert check_joined(model, feeds * 2, {"scale": None}, most_bursts=1) == 2


def test_wrong_requests_fail_as_they_would_alone():
    model = compiled("y = Add(a, b)", "float[n, 2] a, float[n, 2] b", ranges={"n": (2, 2**20)})
    pairs = [(2, 2), (2, 3), (3, 2), (1, 1), (1, 1), (0, 0), (3, 3)]
    feeds = [{"a": floats(first, 2), "b": floats(second, 2)} for first, second in pairs]
    check_joined(model, [*feeds, {"a": floats(2, 2)}, feeds[0] | {"c": floats(2)}, {"a": floats(2), "b": floats(2)}])


def test_a_recurrent_layer_has_its_batch_second():
    graph = treadle.GraphBuilder()
    x = graph.add("Transpose", graph.input("x", np.float32, ["n", 5, 8]), perm=[1, 0, 2])
    start = graph.input("h", np.float32, [1, "n", 16])
    y, h = graph.add_node("LSTM", x, floats(1, 64, 8), floats(1, 64, 16), None, None, start, outputs=2, hidden_size=16)
    graph.output("y", y)
    graph.output("last", h)
    feeds = [{"x": floats(rows, 5, 8), "h": floats(1, rows, 16)} for rows in (1, 2, 7, 1)]
    check_joined(treadle.compile(graph), feeds, {"h": 1})


def test_strings_are_joined():
    model = compiled("y = StringConcat(x, x)", "string[n] x")
    check_joined(model, [{"x": np.array(texts, object)} for texts in (["warp"], ["", "weft" * 9], ["織"])])


def test_images_are_joined(checkout):
    model = treadle.compile(checkout / "examples/shapes/shapes.onnx")
    check_joined(model, [{"image": floats(rows, 16, 16)} for rows in (1, 5, 1, 2)])


@pytest.mark.parametrize(("name", "width"), [("skl_rf_iris", 4), ("skl_mlp", 30)])
def test_a_classifier_with_maps_is_joined(shared, name, width):
    model = treadle.compile(shared / f"models/{name}.onnx")
    check_joined(model, [{model.inputs[0].name: 3 * floats(rows, width)} for rows in (1, 2, 20, 1)])


def sentence(length):
    ids = RNG.integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def test_sentences_are_joined_and_a_bad_token_fails_alone(minilm_path):
    feeds = [sentence(length) for length in (1, 7, 7, 7, 7, 7, 3, 3)]
    feeds[3]["input_ids"][0, 2] = 10**6
    check_joined(treadle.compile(minilm_path), feeds)


def random_step(graph, values, rng):
    """Adds an operator on a random axis. Every value has three axes, so all such graphs compile or fail on sizes."""
    x, other = (values[index] for index in rng.integers(len(values), size=2))
    axis = int(rng.integers(3))

    def expanded_picks():
        picks = graph.add("ArgMax", other, axis=int(rng.integers(3)))
        return graph.add("Expand", picks, graph.add("Shape", x))

    steps = [
        lambda: graph.add("Add", x, other),
        lambda: graph.add("MatMul", x, other),
        lambda: graph.add("MatMul", x, rng.standard_normal((2, 2)).astype(np.float32)),
        lambda: graph.add("Softmax", x, axis=axis),
        lambda: graph.add("Transpose", x, perm=rng.permutation(3).tolist()),
        lambda: graph.add("Reshape", x, np.roll([-1, 2, rng.choice([1, 2])], axis)),
        lambda: graph.add("Reshape", x, graph.add("Shape", other)),
        lambda: graph.add("Expand", x, graph.add("Shape", other)),
        lambda: graph.add("ReduceSum", x, [axis]),
        lambda: graph.add("CumSum", x, axis),
        lambda: graph.add("Concat", x, other, axis=axis),
        lambda: graph.add("Gather", x, [0, -1], axis=axis),
        lambda: graph.add("GatherElements", x, graph.add("ArgMax", other, axis=axis), axis=axis),
        lambda: graph.add("GatherElements", x, expanded_picks(), axis=axis),
        lambda: graph.add("Slice", x, [-1], [-(2**63)], [axis], [-1]),
        lambda: graph.add("Pad", x, np.roll([1, 0, 0, -1, 0, 0], axis)),
        lambda: graph.add("Tile", x, np.roll([2, 1, 1], axis)),
        lambda: graph.add("Trilu", x),
        lambda: graph.add("LayerNormalization", x, np.float32([2]), axis=axis),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.filterwarnings("ignore")
def test_whatever_is_proved_of_a_random_graph_holds():
    proved = 0
    for seed in range(400):
        rng = np.random.default_rng(seed)
        graph = treadle.GraphBuilder()
        values = [graph.input("x", np.float32, ["n", 2, 2])]
        try:
            for _ in range(4):
                values.append(random_step(graph, values[-2:], rng))
            graph.output("y", values[-1])
            model = treadle.compile(graph, optimize=seed % 2 == 0)
        except treadle.ModelError:
            continue
        feeds = [{"x": floats(rows, 2, 2)} for rows in (1, 1, 2, 3)]
        if treadle.Batcher(model).unbatched_reason is None and isinstance(alone(model, feeds[0]), dict):
            check_joined(model, feeds)
            proved += 1
    assert proved > 40


def test_lengths_are_joined_only_where_padding_is_skipped(minilm_path):
    assert not treadle.Batcher(treadle.compile(minilm_path)).joins_lengths
    model = treadle.compile(minilm_path, skip_padding="attention_mask")
    feeds = [sentence(length) for length in (1, 40, 2, 17, 64, 9, 5, 6, 513)]
    feeds[5]["attention_mask"][0, [0, 4, 8]] = 0
    feeds[6]["attention_mask"][:] = 0
    feeds[7]["token_type_ids"] = np.zeros((1, 7), np.int64)
    assert check_joined(model, feeds[:-1]) > 1
    check_joined(model, feeds)
