"""The memory bound, the limit, and giving memory back."""

import resource
from pathlib import Path

import numpy as np
import pytest
from peak import needs_real_memory

import treadle
from support import parse_model

ATTENTION = """g (float[batch, length, 16] x) => (y, places) {
    turned = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    both = Concat<axis = 1>(mixed, x)
    y = ReduceMax<keepdims = 0>(both)
    positive = Relu(scores)
    found = NonZero(positive)
    places = Size(found)
}"""


def noise(batch, length):
    return {"x": np.random.default_rng(0).standard_normal((batch, length, 16), np.float32)}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.fixture(scope="module")
def unbounded():
    return treadle.compile(parse_model(ATTENTION), ranges={"batch": (1, 4)})


def test_without_a_bound_the_report_names_the_dimension(unbounded):
    assert unbounded.memory_bound() is None
    assert "length" in unbounded.report()["unbounded_reason"]


@needs_real_memory
@pytest.mark.parametrize("threads", [1, 2])
def test_ten_thousand_runs_stay_within_the_bound_in_flat_memory(threads):
    model = treadle.compile(parse_model(ATTENTION), ranges={"batch": (1, 4), "length": (1, 24)})
    session, bound = treadle.Session(model, threads=threads), model.memory_bound(threads)
    inputs = [noise(batch, length) for batch in range(1, 5) for length in range(1, 25)]
    for run, choice in enumerate(np.random.default_rng(0).integers(len(inputs), size=10_000)):
        session.run(inputs[choice])
        assert 0 < session.memory_used <= bound
        if run == 1000:
            settled = resident_bytes()
    assert resident_bytes() - settled < 256 * 1024


def test_a_limit_refuses_a_run_before_it_is_passed(unbounded):
    session = treadle.Session(unbounded, threads=1, memory_limit=1_000_000)
    with pytest.raises(treadle.LimitError, match="limit"):
        session.run(noise(4, 500))
    assert session.memory_used <= 1_000_000
    assert session.run(noise(1, 8))["y"] == unbounded.run(noise(1, 8))["y"]


@needs_real_memory
def test_trim_gives_memory_back_to_the_system(unbounded):
    session = treadle.Session(unbounded)
    session.run(noise(4, 500))
    used, resident = session.memory_used, resident_bytes()
    session.trim()
    assert session.memory_used == 0
    assert used > 4_000_000
    assert resident - resident_bytes() > 4_000_000
    assert session.run(noise(1, 8))["y"] == unbounded.run(noise(1, 8))["y"]
