"""The small models that the tests of the API share."""

import pytest

import treadle
from support import parse_model


@pytest.fixture(scope="session")
def dense_source():
    """Multiplies [batch, 3] by a constant [3, 2], and adds an input [batch, 2]."""
    return parse_model("""dense (float[batch, 3] x, float[batch, 2] b) => (float[batch, 2] y, float[batch, 2] product)
        <float[3, 2] w = {1, 0, 0, 1, 1, 1}> {
            [multiply] product = MatMul(x, w)
            [add] y = Add(product, b)
        }""")


@pytest.fixture(scope="session")
def dense(dense_source):
    return treadle.compile(dense_source, ranges={"batch": (1, 1000)})


@pytest.fixture(scope="session")
def counter():
    """Counts up to `limit`, one iteration at a time, and so never stops if that is negative."""
    return treadle.compile(
        parse_model("""counter (int64 limit) => (int64 count) <int64 zero = {0}, int64 one = {1}, bool yes = {1}> {
            [loop] count = Loop("", yes, zero) <body = body (int64 i, bool go, int64 n) => (bool again, int64 next) {
                next = Add(n, one)
                done = Equal(next, limit)
                again = Not(done)
            }>
        }""")
    )
