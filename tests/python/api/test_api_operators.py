"""Operators written in Python, and plug-ins."""

import pickle

import numpy as np
import pytest

import treadle
from support import parse_model


def repeat(x, bias=None, *, times=2):
    return np.repeat(x if bias is None else x + bias, times, axis=0)


def repeat_shapes(node):
    rows, *rest = node.inputs[0].shape
    node.outputs[0].shape = [rows * node.attributes["times"], *rest]


def repeat_ranges(node):
    source, times = node.inputs[0], node.attributes["times"]
    node.outputs[0].min_shape = [source.min_shape[0] * times, *source.min_shape[1:]]
    node.outputs[0].max_shape = [source.max_shape[0] * times, *source.max_shape[1:]]


def like_input(node):
    node.outputs[0].shape = node.inputs[0].shape


def registry_with(function, **options):
    registry = treadle.Registry()
    registry.add_operator("custom.Mine", function, **options)
    return registry


def compile_unary(function, attributes="", **options):
    source = parse_model(f"g (float[n] x) => (y) {{ [mine] y = custom.Mine{attributes}(x) }}")
    return treadle.compile(source, registry=registry_with(function, **options))


@pytest.mark.parametrize(
    "functions",
    [{"shapes": repeat_shapes}, {"ranges": repeat_ranges}, {"shapes": repeat_shapes, "ranges": repeat_ranges}],
)
@pytest.mark.parametrize("ranges", [{}, {"n": (0, 8)}])
def test_an_operator_takes_optional_inputs_and_attributes_at_any_shape(functions, ranges):
    source = parse_model("""g (float[n, 2] x) => (y, z) {
        negated = Neg(x)
        tripled = custom.Mine<times = 3>(negated)
        y = Abs(tripled)
        z = custom.Mine(x, x)
    }""")
    model = treadle.compile(source, registry=registry_with(repeat, **functions), ranges=ranges)
    assert (model.memory_bound() is not None) == bool(ranges and "ranges" in functions)
    for rows in (3, 0, 8, 1):
        x = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
        outputs = model.run({"x": x})
        np.testing.assert_array_equal(outputs["y"], np.repeat(x, 3, axis=0), strict=True)
        np.testing.assert_array_equal(outputs["z"], np.repeat(2 * x, 2, axis=0), strict=True)


def test_an_operator_in_a_branch_in_a_loop_survives_save_load_and_pickle(tmp_path):
    registry = registry_with(repeat, shapes=repeat_shapes)
    graph = treadle.GraphBuilder(registry)

    def is_short(x, limit):
        return graph.add("Less", graph.add("Size", x), limit)

    def grow(x):
        return graph.add_if(
            is_short(x, 4), lambda: graph.add("custom.Mine", x), lambda: graph.add("custom.Mine", x, times=3)
        )

    graph.output("y", graph.add_while([graph.input("x", np.int32, ["n"])], lambda x: is_short(x, 10), grow)[0])
    treadle.compile(graph).save(tmp_path / "m.trdl")
    with pytest.raises(treadle.ModelError, match="custom.Mine"):
        treadle.load(tmp_path / "m.trdl")
    loaded = treadle.load(tmp_path / "m.trdl", registry=registry)
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert model.run({"x": [7]})["y"].tolist() == [7] * 12


def test_a_shape_function_reads_only_declared_data():
    def shapes(node):
        node.outputs[0].shape = node.outputs[1].shape = node.data(1)

    def fill(word, sizes):
        return np.full(sizes, word.item().upper()), np.full(sizes, len(word.item()))

    source = parse_model("g (string word, int64[2] sizes) => (y, z) { y, z = custom.Mine(word, sizes) }")
    options = {"shapes": shapes, "output_dtypes": [None, np.int32]}
    model = treadle.compile(source, registry=registry_with(fill, value_dependent=["sizes"], **options))
    for sizes in ([1, 2], [3, 1]):
        outputs = model.run({"word": "weft", "sizes": sizes})
        assert outputs["y"].tolist() == np.full(sizes, "WEFT").tolist()
        np.testing.assert_array_equal(outputs["z"], np.full(sizes, 4, np.int32), strict=True)
    with pytest.raises(treadle.ModelError, match="value_dependent"):
        treadle.compile(source, registry=registry_with(fill, **options))


def test_only_a_pure_operator_is_folded():
    source = parse_model("g () => (y) <float[1] one = {1}> { y = custom.Mine(one) }")
    for pure, expected in ((True, [1, 1]), (False, [1, 2])):
        calls = []
        count = lambda x, calls=calls: calls.append(x) or x * len(calls)  # noqa: E731
        model = treadle.compile(source, registry=registry_with(count, shapes=like_input, pure=pure))
        assert [model.run({})["y"].item() for _ in range(2)] == expected


def test_the_function_may_change_and_keep_its_inputs():
    kept = []

    def negate_in_place(x):
        kept.append(np.negative(x, out=x))
        return x

    model, x = compile_unary(negate_in_place, shapes=like_input), np.ones(1000, np.float32)
    model.run({"x": x})
    model.run({"x": 2 * x})
    assert (x[0], kept[0][0]) == (1, -1)


@pytest.mark.parametrize(
    ("function", "options", "part"),
    [
        (lambda x: x[1:], {"shapes": like_input}, r"\[2\].*\[3\]"),
        (lambda x: (x, x), {"shapes": like_input}, "2 arrays"),
        (lambda x: x, {"shapes": like_input, "output_dtypes": [np.int64]}, "element type"),
        (lambda x: x, {"shapes": lambda node: None}, "did not set output 0"),
        (lambda x: x, {"shapes": lambda node: setattr(node.outputs[0], "shape", [1.5])}, "integers"),
        (lambda x, *, needed: x, {"shapes": like_input}, "needed"),
        (lambda x, *, times=1: np.repeat(x, 2), {"ranges": repeat_ranges}, "bound|shape"),
    ],
)
def test_a_mistake_of_the_author_names_the_node(function, options, part):
    with pytest.raises(treadle.Error, match=part) as error:
        compile_unary(function, **options).run({"x": [1, 2, 3]})
    assert error.value.node == "mine"


def test_the_functions_own_exception_reaches_the_caller_and_the_next_run_works():
    session = treadle.Session(compile_unary(lambda x: x + 1 // int(x[0]), shapes=like_input))
    with pytest.raises(ZeroDivisionError):
        session.run({"x": [0]})
    assert session.run({"x": [1]})["y"] == [2]


def test_an_operator_needs_a_shape_or_range_function():
    with pytest.raises(treadle.ModelError, match="shape function or a range function"):
        registry_with(repeat)


def test_a_file_that_is_no_plugin_is_named(programs, tmp_path):
    with pytest.raises(treadle.ModelError, match="absent.so"):
        treadle.Registry().load_plugin(tmp_path / "absent.so")
    with pytest.raises(treadle.ModelError, match="no Treadle plug-in"):
        treadle.Registry().load_plugin(programs.parent / "lib/libtreadle.so")


def test_nodes_move_to_a_fallback_engine_only_when_asked(dense, tmp_path):
    dense.save(tmp_path / "m.trdl")
    registry = treadle.Registry()
    registry.set_engine_options("cpu", {"instruction_set": "none such"})
    with pytest.raises(treadle.ModelError, match="fallback"):
        treadle.load(tmp_path / "m.trdl", registry=registry)
    model = treadle.load(tmp_path / "m.trdl", registry=registry, fallback_engines=["reference"])
    assert {node["engine"] for node in model.report()["nodes"]} == {"reference"}
    assert model.run({"x": [[1, 2, 3]], "b": [[1, 1]]})["y"].tolist() == [[5, 6]]
