"""Random graphs agree between the optimised `cpu` engine, the unoptimised `reference` engine and ONNX Runtime.

`TREADLE_SEEDS=1000..3000` tries other seeds.
"""

import os

import numpy as np
import onnx
import pytest
from control_moves import CONTROL_MOVES
from drawing import Drawing, Scope, finish
from pattern_moves import PATTERN_MOVES
from plain_moves import PLAIN_MOVES, activation, new_input

import treadle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAMILIES = {
    "plain": (PLAIN_MOVES, 12),
    "patterns": (PATTERN_MOVES * 5 + PLAIN_MOVES, 4),
    "control": (CONTROL_MOVES * 5 + PLAIN_MOVES, 5),
}
SEEDS = range(*map(int, os.environ.get("TREADLE_SEEDS", "0..30").split("..")))
# Of the largest value, or of 1: a difference of nearly equal numbers keeps the error of its operands.
TOLERANCE = 5e-4


def draw(family, seed):
    drawing = Drawing(seed)
    scope = Scope(drawing, range(len(drawing.sizes)))
    scope.own.append(scope.input(["n", "m", 4]))
    new_input(scope)
    activation(scope)
    scope.grow(*FAMILIES[family])
    return finish(scope)


def compile_options(model, seed):
    """Every other seed states ranges, which decide conditions and bound the memory."""
    names = {size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim} - {""}
    ranges = {name: (0, {"n": 5, "m": 19}[name]) for name in names} if seed % 2 else {}
    return [{"engines": ["reference"], "optimize": False}, {"ranges": ranges}]


def check(model, runs, options):
    compiled = treadle.compile(model, **options)
    session = treadle.Session(compiled, threads=1)
    bound = compiled.memory_bound(threads=1)
    for inputs, expected in [*runs, *runs[:2]]:
        actual = session.run(inputs)
        assert bound is None or session.memory_used <= bound
        for name, array in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
            limit = TOLERANCE * np.abs(array).max(initial=1) if array.dtype == np.float32 else 0
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_random_graph_agrees(family, seed):
    model, runs = draw(family, seed)
    print(onnx.printer.to_text(model.graph))
    for options in compile_options(model, seed):
        check(model, runs, options)
