"""A run does only the work that its wanted outputs need, and work on constants alone is done once."""

import numpy as np
import pytest

import treadle
import treadle.ort
from support import parse_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)
HEADS = """g (float[n, 3] x, int64[k] rows) => (float[n, 3] shared, float[n, 3] soft, float[k, 3] picked) {
    shared = Sin(x)
    soft = Softmax(shared)
    picked = Gather(shared, rows)
}"""
BAD_FEED = {"x": X, "rows": np.array([7])}
SIZE = 3 << 20
TABLE = f"<float start = {{0}}, float end = {{{SIZE}}}, float step = {{1}}>"
WAVE = f"""g (int64[k] rows) => (float[k] sine, float[k] cosine) {TABLE} {{
    angles = Range(start, end, step)
    sines = Sin(angles)
    cosines = Cos(angles)
    sine = Gather(sines, rows)
    cosine = Gather(cosines, rows)
}}"""


def traced(session, feed, **options):
    lines = []
    return session.run(feed, trace=lines.append, **options), "\n".join(lines)


def test_an_output_that_is_not_wanted_is_not_computed():
    session = treadle.Session(treadle.compile(parse_model(HEADS)))
    outputs, trace = traced(session, BAD_FEED, outputs=["soft"])
    assert list(outputs) == ["soft"]
    np.testing.assert_allclose(outputs["soft"], np.exp(np.sin(X)) / np.exp(np.sin(X)).sum(1, keepdims=True), 1e-5)
    assert "Softmax" in trace
    assert "Gather" not in trace
    with pytest.raises(treadle.KernelError):
        session.run(BAD_FEED)


def test_an_output_that_is_not_wanted_takes_no_memory():
    source = parse_model("g (float[n] x) => (float[1] top, float[n] y) { top = ReduceMax(x) y = Neg(x) }")
    session = treadle.Session(treadle.compile(source), threads=1, memory_limit="1MiB")
    feed = {"x": np.ones(1 << 20, np.float32)}
    assert session.run(feed, outputs=["top"])["top"] == 1
    with pytest.raises(treadle.LimitError):
        session.run(feed)


def test_an_output_with_an_array_of_its_own_is_wanted():
    picked = np.zeros((1, 3), np.float32)
    treadle.compile(parse_model(HEADS)).run({"x": X, "rows": np.array([1])}, outputs=[], out={"picked": picked})
    np.testing.assert_allclose(picked, np.sin(X[1:]), 1e-5)


def test_the_drop_in_computes_only_the_outputs_that_are_named():
    session = treadle.ort.InferenceSession(parse_model(HEADS).SerializeToString())
    np.testing.assert_allclose(session.run(["shared"], BAD_FEED)[0], np.sin(X), 1e-5)
    with pytest.raises(Exception, match="7"):
        session.run(None, BAD_FEED)


def test_state_advances_though_no_output_is_wanted():
    source = parse_model(
        "g (float[3] x, float[3] total) => (float[3] y, float[3] next) { next = Add(x, total) y = Neg(next) }"
    )
    session = treadle.Session(treadle.compile(source, state={"total": "next"}))
    assert session.run({"x": X[1]}, outputs=[]) == {}
    np.testing.assert_array_equal(session.run({"x": X[1]})["y"], -2 * X[1])


def test_a_seeded_draw_goes_on_whether_or_not_it_is_wanted():
    model = treadle.compile(
        parse_model(
            "g (float[3] x) => (float[3] y, float[3] noise) { y = Neg(x) noise = RandomUniformLike<seed = 1.0>(x) }"
        )
    )
    sessions = treadle.Session(model), treadle.Session(model)
    sessions[0].run({"x": X[0]})
    sessions[1].run({"x": X[0]}, outputs=["y"])
    np.testing.assert_array_equal(*(session.run({"x": X[0]})["noise"] for session in sessions))


def test_constant_work_too_large_to_fold_is_done_once_and_only_when_needed():
    model = treadle.compile(parse_model(WAVE), ranges={"k": (0, 9)})
    session = treadle.Session(model, threads=1, memory_limit=model.memory_bound(threads=1))

    def operators_run(count, *wanted):
        rows = np.arange(count) * 1001
        outputs, trace = traced(session, {"rows": rows}, outputs=wanted)
        for name in wanted:
            np.testing.assert_allclose(outputs[name], {"sine": np.sin, "cosine": np.cos}[name](rows), atol=1e-6)
        return {op for op in ("Range", "Sin", "Cos") if op in trace}

    assert operators_run(2, "sine") == {"Range", "Sin"}
    assert operators_run(9, "sine") == set()
    assert operators_run(3, "sine", "cosine") == {"Range", "Cos"}
    assert operators_run(4, "sine", "cosine") == set()
    session.trim()
    assert session.memory_used == 0
    assert operators_run(4, "cosine") == {"Range", "Cos"}
    with pytest.raises(treadle.KernelError):
        session.run({"rows": np.array([SIZE])})
    operators_run(5, "sine", "cosine")


def test_under_a_tight_limit_no_run_takes_the_room_of_the_next():
    source = parse_model(f"""g (int64[k] rows) => (float[k] up, float[k] down)
        <float start = {{0}}, float end = {{{SIZE}}}, float step = {{1}}, float back = {{-1}}> {{
        rising = Range(start, end, step)
        falling = Range(end, start, back)
        up = Gather(rising, rows)
        down = Gather(falling, rows)
    }}""")
    session = treadle.Session(treadle.compile(source, disabled_passes=["fold_constants"]), memory_limit=6 * SIZE)
    feed = {"rows": np.array([5])}
    for _ in range(2):
        assert session.run(feed, outputs=["up"])["up"] == 5
        assert session.run(feed, outputs=["down"])["down"] == SIZE - 5
        with pytest.raises(treadle.LimitError):
            session.run(feed)


def test_constant_work_in_a_branch_is_done_when_that_is_first_taken():
    source = parse_model(f"""g (bool taken, int64[k] rows) => (float[k] y) {TABLE} {{
        y = If(taken) <
            then_branch = a () => (float[k] z) {{
                angles = Range(start, end, step)
                sines = Sin(angles)
                z = Gather(sines, rows)
            }},
            else_branch = b () => (float[k] w) {{ w = Cast<to = 1>(rows) }}>
    }}""")
    session = treadle.Session(treadle.compile(source))
    rows = np.array([5, 70_000])
    for taken, computes in [(False, False), (True, True), (False, False), (True, False)]:
        outputs, trace = traced(session, {"taken": np.array(taken), "rows": rows})
        np.testing.assert_allclose(outputs["y"], np.sin(rows) if taken else rows, atol=1e-6)
        assert ("Sin" in trace) == computes


def test_no_reader_and_no_caller_changes_a_kept_result():
    source = parse_model(f"""g (float[1] x) => (float[{SIZE}] ramp, float[{SIZE}] y) {TABLE} {{
        ramp = Range(start, end, step)
        y = Add(ramp, x)
    }}""")
    session = treadle.Session(treadle.compile(source))
    for shift in np.float32([[1], [2], [3]]):
        outputs = session.run({"x": shift})
        np.testing.assert_array_equal(outputs["ramp"], np.arange(SIZE))
        np.testing.assert_array_equal(outputs["y"], np.arange(SIZE) + shift)
        outputs["ramp"][:] = 0
