"""Reductions on the cpu engine."""

import itertools

import numpy as np
import pytest
from support import single_node_model
from tuned_kernels import assert_tuned, random_array

REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare"]


@pytest.mark.parametrize("op", REDUCTIONS)
def test_every_set_of_axes(cpu_registry, op):
    shapes = [(2, 3, 5, 7), (1, 1, 1, 1), (2, 0, 3, 1), (3, 2, 67, 131)]
    for count in range(5):
        subsets = itertools.combinations(range(4), count)
        feeds = [
            {"x": random_array(shape) + 1, "axes": np.array(axes, np.int64)}
            for axes, shape in itertools.product(subsets, shapes)
        ]
        inputs = {"x": (np.float32, [None] * 4), "axes": (np.int64, [count])}
        assert_tuned(single_node_model(op, inputs, keepdims=count % 2), cpu_registry, *feeds, tolerance=3e-6)


@pytest.mark.parametrize("shape", [(1, 1000003, 1), (1, 100003, 3), (1, 1009, 97)])
def test_long_sums_stay_accurate(cpu_registry, shape):
    inputs = {"x": random_array(shape) + 3}
    assert_tuned(single_node_model("ReduceSum", inputs, constants={"axes": np.array([1])}), cpu_registry, inputs)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_keep_nan(cpu_registry, op, axis):
    x = random_array((83, 83))
    x[np.arange(0, 83, 2), np.arange(0, 83, 2)] = np.nan
    assert_tuned(single_node_model(op, {"x": x}, constants={"axes": np.array([axis])}), cpu_registry, {"x": x})


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_positions_of_extremes_among_ties_and_nan(cpu_registry, op, axis, last):
    x = np.round(random_array((37, 1543)))
    x[3, [5, 700, 1200]] = x[7, 700] = np.nan
    x[11], x[12] = np.inf, -np.inf
    source = single_node_model(op, {"x": x}, dynamic=True, axis=axis, select_last_index=last)
    assert_tuned(source, cpu_registry, {"x": x}, {"x": x[:11]}, {"x": x[:1, :1]})
