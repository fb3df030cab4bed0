"""Each limit that docs/reliability.md states, just past its value, with 2 GiB to work in."""

import numpy as np
import pytest
from children import IS_STRESS_TEST, report_of
from onnx import TensorProto, helper
from onnx.helper import make_node

import treadle
from support import OPSET, make_model, operators_of, parse_model

X = np.ones(2, np.float32)


def field(number, payload):
    length, size = bytearray(), len(payload)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def model_bytes(graph):
    return b"\x08\x08" + field(7, graph) + field(8, helper.make_opsetid("", OPSET).SerializeToString())


def nested_branches(depth):
    """As bytes, since the `onnx` package cannot nest this deep."""

    def graph_of(node, level):
        return field(1, node) + field(12, field(1, b"y%d" % level))

    def leaf(level):
        return graph_of(make_node("Neg", ["x"], [f"y{level}"]).SerializeToString(), level)

    graph = leaf(depth)
    for level in reversed(range(depth)):
        branches = [(b"then_branch", graph), (b"else_branch", leaf(level + 1))]
        attributes = b"".join(field(5, field(1, name) + field(6, body) + b"\xa0\x01\x05") for name, body in branches)
        graph = graph_of(make_node("If", ["c"], [f"y{level}"]).SerializeToString() + attributes, level)
    return model_bytes(graph + make_model([], {"x": X, "c": np.True_}, []).graph.SerializeToString())


def with_functions(body, functions):
    header = f'<domain: "custom", opset_import: ["": {OPSET}, "custom": 1]>'
    return parse_model(f"g (float[2] x) => (y) {{ {body} }}" + "".join(header + text for text in functions))


def nested_functions(depth):
    functions = [f"F{level} (v) => (r) {{ r = custom.F{level + 1}(v) }}" for level in range(1, depth)]
    return with_functions("y = custom.F1(x)", [*functions, f"F{depth} (v) => (r) {{ r = Neg(v) }}"])


def chain(op, count, first="x", last="y"):
    names = [first, *(f"t{index}" for index in range(1, count)), last]
    return " ".join(f"{result} = {op}({source})" for source, result in zip(names, names[1:], strict=False))


def expanding_functions(count):
    """A call counts as a node, so each makes a thousand."""
    function = f"F (v) => (r) {{ {chain('Neg', 999, 'v', 'r')} }}"
    return with_functions(chain("custom.F", count // 1000) + " z = Neg(x)" * (count % 1000), [function])


def copied_attributes(size):
    source = with_functions(chain("custom.F", 256), ['F (v) => (r) { r = ShapeValues<formula = [""]>(v) }'])
    source.functions[0].node[0].attribute[0].strings[0] = b"x" * (size // 256)
    return source


def sparse_tensor(size):
    source = make_model([make_node("Identity", ["w"], ["y"])], {}, ["y"])
    values = helper.make_tensor("w", TensorProto.UINT8, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    return source


def one_node(op, inputs, constants=None, **attributes):
    names = [*inputs, *(constants or {})]
    return make_model([make_node(op, names, ["y"], **attributes)], inputs, ["y"], constants)


def formula(tokens):
    return one_node("ShapeValues", {"x": (np.float32, ["n", "m"])}, formula=tokens, shape=[1], dtypes=[7])


def deep_formula(depth):
    return formula(["0:0", *["0:1", "floor_div"] * depth])


def wide_formula(parts):
    """Each step makes a new sum of 63 terms, which has 64 parts."""
    terms = [token for divisor in range(2, 64) for token in ("0:0", str(divisor), "floor_div", "add")]
    return formula(["0:1", *terms, *["1", "add"] * (parts // 64)])


def loops_that_change_shapes(depth):
    body = f"w{depth} = Concat<axis = 0>(v{depth}, v{depth})"
    for level in reversed(range(depth)):
        inner = level + 1
        loop = f"g (i{inner}, c{inner}, v{inner}) => (c{inner}, w{inner}) {{ {body} }}"
        body = f"r{level} = Loop<body = {loop}>(n, , x) w{level} = Concat<axis = 0>(v{level}, r{level})"
    return parse_model(f"g (int64 n, float[2] x, float[2] v0) => (w0) {{ {body} }}")


# What makes a model of a given size, the largest size allowed, what the refusal says, and whether a model of the
# largest size is cheap enough to try.
LIMITS = {
    "subgraphs": (nested_branches, 64, "more than 64 deep", True),
    "functions": (nested_functions, 64, "more than 64 deep", True),
    "nodes": (lambda count: model_bytes(field(1, b"") * count), 2_000_000, "more than 2000000 nodes", False),
    "inlined nodes": (expanding_functions, 2_000_000, "more than 2000000 nodes", False),
    "inlined bytes": (copied_attributes, 2**28, "would copy more than", False),
    "dense bytes": (sparse_tensor, 2**31, "made dense", False),
    "rank of an input": (lambda rank: one_node("Neg", {"x": (np.float32, [1] * rank)}), 25, "limit is 25", True),
    "rank of a constant": (lambda rank: one_node("Neg", {}, {"w": np.ones([1] * rank)}), 25, "limit is 25", True),
    "rank of a result": (
        lambda rank: one_node("Reshape", {"x": X[:1]}, {"shape": np.ones(rank, np.int64)}),
        25,
        "rank 26",
        True,
    ),
    "operands": (
        lambda count: make_model([make_node("Concat", ["x"] * count, ["y"], axis=0)], {"x": X}, ["y"]),
        32_768,
        "more than 32768 inputs",
        True,
    ),
    "attributes": (
        lambda count: one_node("Neg", {"x": X}, **{f"a{index}": 1 for index in range(count)}),
        256,
        "more than 256 attributes",
        False,
    ),
    "depth of a formula": (deep_formula, 4096, "more than 4096 deep", False),
    "parts of formulas": (wide_formula, 2**21, "more than 2097152 parts", False),
    "rounds of inference": (loops_that_change_shapes, 9, "1024 rounds", True),
}
COMPILE = "cap_memory(2**31); measure(lambda: len(treadle.compile(sys.argv[1]).outputs))"


def outcome_of(source, folder, code=COMPILE):
    path = folder / "model.onnx"
    path.write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    return report_of(code, path)


@pytest.mark.parametrize("name", LIMITS)
def test_a_model_just_past_a_limit_is_refused(name, tmp_path):
    make, limit, words, _ = LIMITS[name]
    outcome = outcome_of(make(limit + 1), tmp_path)
    print(f"{name}: {outcome['seconds']:.2f} s, {outcome['bytes'] >> 20} MiB")
    assert words in outcome.get("error", "")
    assert outcome["seconds"] < 1 or not IS_STRESS_TEST


@pytest.mark.parametrize("name", [name for name, (*_, is_cheap) in LIMITS.items() if is_cheap])
def test_a_model_at_a_limit_compiles(name):
    make, limit, *_ = LIMITS[name]
    assert len(treadle.compile(make(limit)).outputs) == 1


@pytest.mark.parametrize("shape", [[2**58 + 1], [2**32, 2**32], [2**62, 4, 1], [2**40]])
def test_a_size_that_overflows_or_cannot_be_had_is_an_error(shape):
    model = treadle.compile(one_node("Expand", {"x": X[:1], "shape": np.array(shape)}))
    session = treadle.Session(model, memory_limit=2**31)
    with pytest.raises(treadle.LimitError):
        session.run({"x": X[:1], "shape": np.array(shape)})
    assert session.run({"x": X[:1], "shape": np.ones(len(shape), np.int64)})["y"].size == 1


def test_a_result_over_a_mebibyte_larger_than_its_inputs_is_not_folded():
    for size, operators in [(2**18, []), (2**18 + 9, ["ConstantOfShape"]), (2**40, ["ConstantOfShape"])]:
        assert operators_of(treadle.compile(one_node("ConstantOfShape", {}, {"shape": np.array([size])}))) == operators


def test_folding_stops_after_256_mebibytes(tmp_path):
    nodes = [make_node("Expand", [f"c{index}", "shape"], [f"y{index}"]) for index in range(3000)]
    constants = {f"c{index}": np.float32(index) for index in range(3000)} | {"shape": np.array([2**18])}
    source = make_model(nodes, {}, [node.output[0] for node in nodes], constants)
    code = "cap_memory(2**31); measure(lambda: len(treadle.compile(sys.argv[1]).report()['nodes']))"
    assert outcome_of(source, tmp_path, code).get("result") == 3000 - 256
