"""Faults that random graphs have found, each cut down to what shows it."""

import numpy as np

import treadle
from support import assert_outputs_close, parse_model


def test_a_fusion_keeps_the_rank_that_a_constant_adds_to_an_input_of_unknown_rank():
    source = parse_model("""
        g (float[] x) => (float[] y) <float[1,1,1] alpha = {1.5}> {
            scaled = Mul(x, alpha)
            gate = Sigmoid(scaled)
            y = Mul(x, gate)
        }""")
    assert_outputs_close(treadle.compile(source), source, {"x": np.array([1, -2], np.float32)})
