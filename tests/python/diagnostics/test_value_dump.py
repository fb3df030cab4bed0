"""Any value can be seen by its name, and any step in the trace."""

import numpy as np
import pytest
from onnx import helper

import treadle
from support import assert_close, make_model, parse_model

CHAIN = "g (float[n] x) => (y) { [grow] e = Exp(x) [shift] s = Add(e, x) [squash] y = Tanh(s) }"
NESTED = """g (float x, bool flag) => (y) {
    two = Constant<value_int = 2>()
    [outer] y = Loop(two, "", x) <body = rows (int64 i, bool go, float v) => (bool go, row) {
        [inner] row = Loop(two, "", v) <body = columns (int64 j, bool on, float w) => (bool on, cell) {
            invariant = Neg(x)
            [fork] cell = If(flag) <
                then_branch = yes () => (doubled) { doubled = Add(w, w) },
                else_branch = no () => (lowered) { lowered = Add(w, invariant) }
            >
        }>
    }>
}"""
X = np.float32([-1, 0, 0.5])


def dumped(model, feed, pattern):
    values = {}
    model.run(feed, dump={pattern: lambda name, array, iterations: values.update({(name, *iterations): array})})
    return values


def traced(model, feed):
    lines = []
    model.run(feed, trace=lines.append)
    return "\n".join(lines)


def test_the_command_dumps_a_value_that_fusion_would_remove(cli, tmp_path):
    np.save(tmp_path / "x.npy", X)
    report = cli.json("run", cli.model(CHAIN), "--input", "x=x.npy", "--dump", "e", "--dump", "s", "-o", "out")
    assert [value["name"] for value in report["values"]] == ["e", "s"]
    assert_close(np.load(tmp_path / "out/values/s.npy"), np.exp(X) + X)


def test_a_compiled_model_says_which_values_need_the_source(cli):
    cli("compile", cli.model(CHAIN), "-o", "fused.trdl")
    message = cli("run", "fused.trdl", "--dump", "e", status=1).stderr
    assert '"e"' in message
    assert "needs the source" in message
    assert "only from the .onnx file" in cli("run", "fused.trdl", "--dump", "*").stderr
    cli("compile", "model.onnx", "--keep", "e", "-o", "kept.trdl")
    assert [value["name"] for value in cli.json("run", "kept.trdl", "--dump", "e")["values"]] == ["e"]


def test_a_pattern_that_fits_nothing_is_an_error(cli):
    assert "values, not nodes" in cli("run", cli.model(CHAIN), "--dump", "grow", status=1).stderr


@pytest.mark.parametrize("engine", ["cpu", "fake"])
def test_values_in_loops_come_with_their_iterations(registry, engine):
    model = treadle.compile(parse_model(NESTED), keep=["*"], engines=[engine, "reference"], registry=registry)
    values = dumped(model, {"x": np.float32(1), "flag": np.array(True)}, "*")
    cells = [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [values["doubled", *cell] for cell in cells] == [2, 4, 8, 16]
    assert [values["invariant", *cell] for cell in cells] == [-1] * 4
    assert [values["w", *cell] for cell in cells] == [1, 2, 4, 8]
    assert (values["row", 0], values["row", 1], values["y",]) == (4, 16, 16)
    assert not any(key[0] == "lowered" for key in values)


def test_files_of_a_loop_are_named_by_iteration(cli, tmp_path):
    cli("run", cli.model(NESTED), "--fill", "x=1", "--dump", "doubled", "-o", "out")
    assert np.load(tmp_path / "out/values/doubled-1-0.npy") == 8


def test_a_value_stored_channels_last_is_dumped_in_its_origin_layout():
    random = np.random.default_rng(0)
    x, w = random.standard_normal((1, 16, 3, 5), np.float32), random.standard_normal((16, 16, 3, 3), np.float32)
    nodes = [helper.make_node("Conv", [a, "w"], [b], pads=[1] * 4) for a, b in ("xh", "hy")]
    model = treadle.compile(make_model(nodes, {"x": x}, ["y"], {"w": w}))
    (stored,) = [value for node in model.report()["nodes"] for value in node["outputs"] if value["name"] == "h"]
    assert stored["format"] != "plain"
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    assert_close(dumped(model, {"x": x}, "h")["h",], np.einsum("nchwij,ocij->nohw", windows, w))
    assert f"float32[1, 16, 3, 5] as {stored['format']}" in traced(model, {"x": x})


def test_every_value_of_a_real_model_is_the_reference_s(minilm_path):
    feed = {name: np.array([[1, 1, 0]]) for name in ("input_ids", "attention_mask", "token_type_ids")}
    expected = dumped(treadle.compile(minilm_path, optimize=False, engines=["reference"], keep=["*"]), feed, "*")
    kept = dumped(treadle.compile(minilm_path, keep=["*"]), feed, "*")
    assert kept.keys() == expected.keys()
    model = treadle.compile(minilm_path)
    for key, array in [*kept.items(), *dumped(model, feed, "*").items()]:
        assert_close(array, expected[key], 1e-3)
    model.run(feed, check_nan=True)


@pytest.mark.parametrize("keep", [[], ["*"]])
def test_a_cache_is_dumped_as_the_model_means_it_or_not_at_all(keep):
    source = parse_model("""g (float[2, 1] x, float[2, n] past) => (y, present) {
        present = Concat<axis = 1>(past, x)
        y = Neg(x)
    }""")
    session = treadle.Session(treadle.compile(source, state="auto", keep=keep))
    for x in ([[1], [2]], [[3], [4]], [[5], [6]]):
        values = dumped(session, {"x": np.float32(x)}, "*")
    for name, expected in (("past", [[1, 3], [2, 4]]), ("present", [[1, 3, 5], [2, 4, 6]])):
        assert values[name,].tolist() == expected if (name,) in values else not keep


def test_what_a_callback_raises_ends_the_run_and_reaches_the_caller():
    session = treadle.Session(treadle.compile(parse_model(CHAIN)))
    with pytest.raises(ZeroDivisionError):
        session.run({"x": X}, dump={"y": lambda *_: 1 / 0})
    assert_close(session.run({"x": X})["y"], np.tanh(np.exp(X) + X))


def test_the_trace_shows_branches_and_iterations():
    text = traced(treadle.compile(parse_model(NESTED)), {"x": np.float32(1), "flag": np.array(False)})
    assert 'in If "fork" branch 1, in Loop "inner" iteration 0, in Loop "outer" iteration 1' in text
    assert "branch 0" not in text
    assert 'next node "outer" (Loop): iteration 1 done' in text


def test_the_trace_shows_the_range_of_a_size_that_depends_on_data():
    text = traced(treadle.compile(parse_model("g (float[3] x) => (y) { y = NonZero(x) }")), {"x": X})
    assert "float32[3] -> int64[1, 0..3]" in text
    assert "float32[3] -> int64[1, 2]" in text


def test_the_trace_has_a_kernel_s_own_line_and_ends_at_one_that_fails(cli, planted):
    model = cli.model("g (float[2] x) => (y) { [flip] y = Neg(x) }")
    lines = cli("run", model, "--plugin", planted, "--engines", "planted", "--trace", status=1).stderr.splitlines()
    assert [line.strip() for line in lines[1:4]] == [
        '0 launch node "flip" (Neg) as Neg on planted: float32[2] -> float32[2]',
        r'says node "flip" (Neg): copying\nonly',
        'error: node "flip" (Neg):',
    ]
