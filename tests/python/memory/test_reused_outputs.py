"""The memory of a large output that the caller has dropped serves the next run."""

import resource

import numpy as np
from peak import needs_real_memory, resident_bytes

import treadle
from support import parse_model

SOURCE = parse_model("g (float[n] x) => (float[n] y, float[m] z) { y = Neg(x) z = Unique(x) }")
NEGATION = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def test_an_output_that_is_held_never_changes():
    session = treadle.Session(treadle.compile(SOURCE))
    held = []
    for index in range(12):
        x = np.arange(50_000 + index % 5, dtype=np.float32) + index
        outputs = session.run({"x": x})
        if index % 3 == 0:
            held.append((x, outputs["y"][7:], outputs["z"]))
    del session
    for x, y, z in held:
        np.testing.assert_array_equal(y, -x[7:])
        np.testing.assert_array_equal(z, x)


@needs_real_memory
def test_a_warm_run_faults_in_no_new_pages_and_trim_gives_them_back():
    session = treadle.Session(treadle.compile(NEGATION), threads=1)
    feed = {"x": np.ones(10 << 20, np.float32)}
    session.run(feed)
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(10):
        session.run(feed)
    # On huge pages, each new output would take 20.
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - faults < 100
    before = resident_bytes()
    session.trim()
    assert before - resident_bytes() > 0.9 * feed["x"].nbytes
