"""The profile's counts, names and timeline. Nothing here depends on how long anything takes."""

import itertools
import json

import numpy as np
import pytest
from onnx import helper

import treadle
from support import make_model, parse_model, single_node_model

DENSE = make_model(
    [
        helper.make_node("MatMul", ["x", "w"], ["p"], "project"),
        helper.make_node("Add", ["p", "b"], ["q"], "bias"),
        helper.make_node("Softmax", ["q"], ["y"], "weigh"),
    ],
    {"x": (np.float32, ["n", 16])},
    ["y"],
    {"w": np.ones((16, 32), np.float32), "b": np.ones(32, np.float32)},
)
REPEAT = """g (float[4, 4] x) => (y) {
    trips = Constant<value_int = 3>()
    [repeat] y = Loop(trips, "", x) <body = body (int64 i, bool go, float[4, 4] v) => (bool go, w) {
        [square] w = MatMul(v, v)
    }>
}"""


def entry_of(profile, name):
    (entry,) = [entry for entry in profile.nodes if name in entry.names and entry.engine]
    return entry


def test_a_fused_node_has_its_original_names_and_its_work():
    profile = treadle.profile(treadle.compile(DENSE), {"x": np.ones((5, 16), np.float32)}, runs=3)
    product = entry_of(profile, "project")
    assert (product.names, product.calls, profile.runs) == (["project", "bias"], 1, 3)
    assert (product.flops, product.bytes) == (2 * 5 * 16 * 32, 4 * (5 * 16 + 16 * 32 + 32 + 5 * 32))
    for entries in (profile.nodes, profile.operators):
        assert sum(entry.share for entry in entries) == pytest.approx(1)
        assert sorted(entries, key=lambda entry: -entry.seconds) == entries
    assert "project" in str(profile)


@pytest.mark.parametrize("engine", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("op", "shapes", "constants", "multiply_adds"),
    [
        ("Conv", [(1, 32, 14, 14), (48, 32, 3, 3)], ["1"], 48 * 12 * 12 * 32 * 9),
        ("Conv", [(1, 32, 100), (48, 32, 3)], ["1"], 48 * 98 * 32 * 3),
        ("Conv", [(1, 32, 7, 7), (48, 32, 1, 1)], ["1"], 48 * 49 * 32),
        ("MatMul", [(2, 3, 4), (2, 4, 5)], [], 2 * 3 * 4 * 5),
        ("Attention", [(1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8)], [], 2 * 2 * 3 * 5 * 8),
    ],
)
def test_flops_are_those_of_the_plain_formula(engine, op, shapes, constants, multiply_adds):
    arrays = {str(index): np.ones(shape, np.float32) for index, shape in enumerate(shapes)}
    model = treadle.compile(single_node_model(op, arrays, constants=constants), engines=[engine, "reference"])
    profile = treadle.profile(model, {name: arrays[name] for name in arrays if name not in constants}, runs=1)
    assert sum(entry.flops for entry in profile.operators) == 2 * multiply_adds


@pytest.mark.parametrize("engine", ["cpu", "fake"])
def test_a_node_in_a_loop_counts_each_iteration(registry, engine):
    model = treadle.compile(parse_model(REPEAT), engines=[engine, "reference"], registry=registry)
    entry = entry_of(treadle.profile(model, {"x": np.eye(4, dtype=np.float32)}, runs=2), "square")
    assert (entry.engine, entry.calls, entry.flops) == (engine, 3, 3 * 2 * 4**3)


def test_each_run_starts_from_the_session_s_state_and_leaves_it(tmp_path):
    source = parse_model("""g (float[1] x, float[n] past, float[m] mask) => (y, present) {
        present = Concat<axis = 0>(past, x)
        y = MatMul(present, mask)
    }""")
    session = treadle.Session(treadle.compile(source, state="auto"))
    session.run({"x": np.float32([5]), "mask": np.float32([1])})
    feed = {"x": np.float32([6]), "mask": np.float32([1, 1])}
    treadle.profile(session, feed, runs=3)
    treadle.draw_memory_plan(session, feed, tmp_path / "memory.svg")
    assert session.run(feed)["y"] == 11


def test_the_command_prints_tables_and_writes_a_timeline(cli, tmp_path):
    text = cli("profile", cli.model(REPEAT), "--runs", "2", "--timeline", "timeline.json").stdout
    for part in ("share", "GFLOP/s", "GB/s", "square", "operators", "the median of 2"):
        assert part in text
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert sum(event["args"]["nodes"] == ["square"] for event in events) == 3
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert all(one["ts"] + one["dur"] <= other["ts"] + 1e-6 for one, other in itertools.pairwise(events))
    assert ["square"] in [node["names"] for node in cli.json("profile", "model.onnx", "--runs", "1")["nodes"]]


def test_no_runs_are_an_error():
    with pytest.raises(treadle.InputError, match="runs"):
        treadle.profile(treadle.compile(DENSE), {"x": np.ones((1, 16), np.float32)}, runs=0)
