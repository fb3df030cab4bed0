"""The real peak memory of every operator is what the limit counts, and that is within the bound."""

import json
import re
import subprocess

import numpy as np
import pytest
from large_operators import CASES, ROWS, floats
from peak import needs_real_memory, peak_bytes_of

import treadle
from support import engines_of, operators_of, parse_model

pytestmark = [pytest.mark.filterwarnings("ignore:.*reference engine"), needs_real_memory]

# This covers the plan's own tables and the kernel's inexact count of pages. A copy of a large operand is far more.
SLACK = 2**19
# The size of a sequence, an optional, a map or a string is no dimension, so it has no range.
WITHOUT_BOUND = "Sequence|Optional|Map<.*features|DictVectorizer|ZipMap|texts"


def compile_each_way(case):
    """As a user gets it, and then on the reference engine alone or, for a fusion, with fixed shapes."""
    source, feed, ranges = case.build()
    # Python's dicts are far larger than ZipMap's result. Keeping that has it computed, though it is not returned.
    keep = [output.name for output in source.graph.output] if "ZipMap" in case.operator else []
    models = [treadle.compile(source, ranges=ranges, keep=keep)]
    if case.is_fusion:
        models.append(treadle.compile(case.build(is_static=True)[0]))
    elif engines_of(models[0]) != {"reference"}:
        models.append(treadle.compile(source, ranges=ranges, engines=["reference"], optimize=False, keep=keep))
    return models, feed


def uncounted_bytes(model, feed, runs=1):
    """Runs with the bound as the limit, and returns the part of the real peak that the limit did not count."""
    session = treadle.Session(model, threads=1, memory_limit=model.memory_bound(threads=1))

    def run():
        for _ in range(runs):
            session.run(feed, outputs=[output.name for output in model.outputs if output.kind != "map_sequence"])

    peak = peak_bytes_of(run)
    report = session.memory_report()
    return peak - session.memory_used - report["outputs"] - report["strings"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operator)
def test_an_operator_takes_no_more_than_its_bound(case):
    models, feed = compile_each_way(case)
    for model in models:
        if not re.search(WITHOUT_BOUND, " ".join(case.lines)):
            assert model.report()["unbounded_reason"] == ""
        assert uncounted_bytes(model, feed) < SLACK, engines_of(model)


def test_every_operator_with_a_reference_kernel_is_measured(programs):
    listing = subprocess.run([programs / "treadle", "ops", "--json"], capture_output=True, check=True).stdout
    measured = {op for case in CASES for model in compile_each_way(case)[0] for op in operators_of(model)}
    wanted = {entry["name"] for entry in json.loads(listing) if "reference" in entry["engines"]}
    assert wanted - measured == {"Enqueue", "Dequeue"}


def test_a_full_queue_is_within_the_bound():
    graph = treadle.GraphBuilder()
    graph.add_node("Enqueue", graph.input("x", np.float32, [ROWS]), outputs=0, queue_name="items", queue_depth=4)
    graph.output(
        "y", graph.add("Dequeue", queue_name="items", queue_depth=4, dtypes=[np.float32], ranks=[1], dims=[ROWS])
    )
    model = treadle.compile(graph)
    session = treadle.Session(model, threads=1, memory_limit=model.memory_bound(threads=1))

    def run_when_nearly_full():
        for _ in range(3):
            session.queue("items").push(floats(ROWS))
        session.run({"x": floats(ROWS)})

    assert peak_bytes_of(run_when_nearly_full) < model.memory_bound(threads=1) + SLACK


def test_attention_over_a_kv_cache_takes_no_more_than_its_bound():
    source = parse_model("""g (float[1, 2, new, 64] x, float[1, 2, past, 64] k, float[1, 2, past, 64] v)
        => (y, k1, v1) { y, k1, v1 = Attention(x, x, x, , k, v) }""")
    model = treadle.compile(source, state={"k": "k1", "v": "v1"}, ranges={"new": (1, 1024), "past": (0, 2048)})
    assert "CachedAttention" in operators_of(model)
    assert uncounted_bytes(model, {"x": floats(1, 2, 1024, 64)}, runs=2) < SLACK


def test_the_measure_sees_a_kernel_that_copies_its_input_on_the_heap():
    def shapes(node):
        node.outputs[0].shape = [1]

    registry = treadle.Registry()
    registry.add_operator("custom.Total", lambda x: np.cumsum(x)[-1:].copy(), shapes=shapes)
    model = treadle.compile(parse_model(f"g (float[{ROWS}] x) => (y) {{ y = custom.Total(x) }}"), registry=registry)
    assert uncounted_bytes(model, {"x": floats(ROWS)}) > SLACK
