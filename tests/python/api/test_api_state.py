"""State as Python reads and sets it."""

import pickle

import numpy as np
import pytest

import treadle
from support import parse_model

TOTAL = parse_model(
    "g (float[2] x, float[2] before) => (float[2] y, float[2] after) { after = Add(before, x)  y = Neg(after) }"
)
CACHE = parse_model("""g (float[2, n] x, float[2, m] past_key) => (float[2, ?] y, float[2, ?] present_key) {
    present_key = Concat<axis = 1>(past_key, x)
    y = Neg(present_key)
}""")


def names(infos):
    return [info.name for info in infos]


def test_a_session_carries_state_that_can_be_read_set_and_reset():
    model = pickle.loads(pickle.dumps(treadle.compile(TOTAL, state={"before": "after"})))
    assert (names(model.inputs), names(model.outputs), names(model.state)) == (["x"], ["y"], ["before"])
    session = treadle.Session(model)
    assert [session.run({"x": [1, 2]})["y"].tolist() for _ in range(2)] == [[-1, -2], [-2, -4]]
    assert session.get_state()["before"].tolist() == [2, 4]
    session.set_state({"before": [10, 20]})
    assert session.run({"x": [1, 2]})["y"].tolist() == [-11, -22]
    session.reset()
    assert session.run({"x": [1, 2]})["y"].tolist() == [-1, -2]


def test_a_cache_is_found_described_in_the_models_order_and_rewound():
    model = treadle.compile(CACHE, state="auto")
    assert model.state[0].shape == (2, "m")
    session = treadle.Session(model)
    session.run({"x": [[1, 2], [3, 4]]})
    session.rewind(1)
    assert session.run({"x": [[5], [6]]})["y"].tolist() == [[-1, -5], [-3, -6]]
    assert 0 < session.memory_report()["state"] <= session.memory_used


def test_mistakes_with_state_are_explained():
    with pytest.raises(treadle.ModelError, match='"auto" or a dict'):
        treadle.compile(TOTAL, state="before")
    model = treadle.compile(TOTAL, state={"before": "after"})
    with pytest.raises(treadle.InputError, match="Session"):
        model.run({"x": [1, 2]})
    for state, part in (({"other": [1]}, "no such state"), ({"before": np.zeros(2)}, "float32"), ([], "dict")):
        with pytest.raises(treadle.InputError, match=part):
            treadle.Session(model).set_state(state)
