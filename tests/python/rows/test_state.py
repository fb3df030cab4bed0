"""State that each run overwrites: how it is declared, where it starts, and what a session's user may do with it."""

import numpy as np
import pytest

import treadle
from support import assert_close, parse_model

SUM = "g (float[B, 3] x, float[B, 3] total) => (y, next) { next = Add(total, x) y = Neg(next) }"
ONES = {"x": np.ones((2, 3), np.float32)}


def full(value, shape=(2, 3)):
    return np.full(shape, value, np.float32)


def session_of(graph=SUM, state=None, **options):
    return treadle.Session(treadle.compile(parse_model(graph), state=state or {"total": "next"}, **options))


def test_state_is_neither_input_nor_output():
    model = treadle.compile(parse_model(SUM), state={"total": "next"})
    assert [[info.name for info in infos] for infos in (model.inputs, model.outputs, model.state)] == [
        ["x"],
        ["y"],
        ["total"],
    ]
    with pytest.raises(treadle.InputError, match="run it on a Session"):
        model.run(ONES)
    with pytest.raises(treadle.InputError, match="use set_state"):
        treadle.Session(model).run(ONES | {"total": full(0)})
    with pytest.raises(treadle.InputError, match="use get_state"):
        treadle.Session(model).run(ONES, outputs=["next"])


@pytest.mark.parametrize("optimize", [True, False])
def test_state_starts_as_zeros_and_again_after_a_reset(optimize):
    session = session_of(optimize=optimize)
    assert_close(session.get_state(), {"total": full(0, (0, 3))})
    for _ in range(2):
        assert_close([session.run(ONES)["y"] for _ in range(3)], [full(-1), full(-2), full(-3)])
        session.trim()
        assert_close(session.get_state(), {"total": full(3)})
        session.reset()


def test_sessions_and_copies_of_state_are_independent():
    model = treadle.compile(parse_model(SUM), state={"total": "next"})
    one, other = treadle.Session(model), treadle.Session(model)
    given = full(10)
    one.set_state({"total": given})
    given[:] = 0
    one.get_state()["total"][:] = 0
    assert_close([one.run(ONES)["y"], other.run(ONES)["y"]], [full(-11), full(-1)])
    one.set_state(treadle.Session(model).get_state())
    assert_close(one.run(ONES)["y"], full(-1))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"sum": full(1)}, 'no such state; it has: "total"'),
        ({"total": full(1, (3,))}, "rank 2"),
        ({"total": full(1, (2, 4))}, "axis 1 would be 4"),
        ({"total": full(1, (5, 3))}, r"outside the range 1\.\.4"),
        ({"total": np.ones((2, 3), np.int32)}, "int32"),
    ],
)
def test_state_that_does_not_fit_is_refused_and_changes_nothing(state, message):
    session = session_of(ranges={"B": (1, 4)})
    session.run(ONES)
    with pytest.raises(treadle.InputError, match=message):
        session.set_state(state)
    assert_close(session.run(ONES)["y"], full(-2))


def test_state_that_is_overwritten_cannot_be_rewound():
    with pytest.raises(treadle.InputError, match="use get_state and set_state"):
        session_of().rewind(1)


def test_a_run_that_fails_after_making_the_next_state_does_not_keep_it():
    session = session_of(
        "g (float[B, 3] x, int64[1] row, float[B, 3] total) => (y, next) { next = Add(total, x) y = Gather(next, row) }"
    )
    session.run(ONES | {"row": np.array([0])})
    with pytest.raises(treadle.KernelError):
        session.run(ONES | {"row": np.array([7])})
    with pytest.raises(treadle.InputError, match="cannot be written into"):
        session.run(ONES | {"row": np.array([0])}, out={"y": full(0, (9,))})
    assert_close(session.get_state(), {"total": full(1)})


def test_a_run_that_times_out_does_not_keep_its_state():
    session = session_of(
        "g (float[B, 3] x, int64 trips, float[B, 3] total) => (y, next) { next = Add(total, x) "
        'y = Loop(trips, "", next) <body = b (int64 i, bool go, z) => (go, w) { w = Add(z, x) }> }'
    )
    session.run(ONES | {"trips": np.array(1)})
    with pytest.raises(treadle.Cancelled):
        session.run(ONES | {"trips": np.array(2**62)}, timeout=0.01)
    assert_close(session.get_state(), {"total": full(1)})


def test_states_may_swap_and_be_returned():
    session = session_of(
        "g (float[3] a, float[3] b) => (y, next_a, next_b) "
        "{ next_a = Identity(b) next_b = Identity(a) y = Identity(a) }",
        {"a": "next_a", "b": "next_b"},
    )
    session.set_state({"a": full(1, 3), "b": full(2, 3)})
    assert_close([session.run({})["y"] for _ in range(3)], [full(1, 3), full(2, 3), full(1, 3)])


def test_a_sliding_window_grows_and_then_stays():
    session = session_of(
        "g (float[L] x, float[past_length] past) => (y, present) { y = Concat <axis = 0> (past, x) "
        "begin = Constant <value_ints = [-3]> () end = Constant <value_ints = [99]> () "
        "present = Slice(y, begin, end) }",
        "auto",
    )
    results = [session.run({"x": full(value, 2)})["y"].tolist() for value in (1, 2, 3)]
    assert results == [[1, 1], [1, 1, 2, 2], [1, 2, 2, 3, 3]]


@pytest.mark.parametrize(
    ("graph", "state", "message"),
    [
        (SUM, "auto", "found no input and output"),
        (SUM, {"sum": "next"}, 'no input "sum"'),
        (SUM, {"total": "later"}, 'no output "later"'),
        (SUM.replace("float[B, 3] total", "float[] total"), {"total": "next"}, "declared rank"),
        (SUM.replace("y = Neg(next)", "y = IsNaN(next)"), {"total": "y"}, "cannot be the next value"),
        (SUM.replace("y = Neg(next)", "y = Concat <axis = 1> (x, x)"), {"total": "y"}, "cannot be the next value"),
    ],
)
def test_pairs_that_cannot_be_state_are_refused(graph, state, message):
    with pytest.raises(treadle.ModelError, match=message):
        treadle.compile(parse_model(graph), state=state)
