"""Random graphs agree between the optimised `cpu` engine, the unoptimised `reference` engine and ONNX Runtime.

`TREADLE_SEEDS=1000..3000` tries other seeds.
"""

import collections
import functools
import os

import numpy as np
import onnx
import pytest
from control_moves import CONTROL_MOVES
from drawing import LARGEST_DIMENSIONS, Drawing, Scope, finish
from image_moves import IMAGE_MOVES
from low_precision_moves import LOW_PRECISION_MOVES
from pattern_moves import PATTERN_MOVES
from plain_moves import PLAIN_MOVES, activation, new_input
from sequence_moves import SEQUENCE_MOVES

import treadle
from support import nodes_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAMILIES = {
    "plain": (PLAIN_MOVES, 12),
    "patterns": (PATTERN_MOVES * 5 + PLAIN_MOVES, 4),
    "images": (IMAGE_MOVES * 5 + PLAIN_MOVES, 5),
    "sequences": (SEQUENCE_MOVES * 10 + PATTERN_MOVES + PLAIN_MOVES, 2),
    "low precision": (LOW_PRECISION_MOVES * 6 + PLAIN_MOVES, 4),
    "control": (CONTROL_MOVES * 5 + PLAIN_MOVES, 5),
}
SEEDS = range(*map(int, os.environ.get("TREADLE_SEEDS", "0..30").split("..")))
# Of the largest value, or of 1: a difference of nearly equal numbers keeps the error of its operands.
TOLERANCE = 5e-4


@functools.lru_cache(maxsize=256)
def draw(family, seed):
    drawing = Drawing(seed)
    scope = Scope(drawing, range(len(drawing.sizes)))
    scope.own.append(scope.input(["n", "m", 4]))
    new_input(scope)
    activation(scope)
    scope.grow(*FAMILIES[family])
    return finish(scope)


def tightest_ranges(model, runs):
    sizes = collections.defaultdict(set)
    for value in model.graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            sizes[dimension.dim_param] |= {inputs[value.name].shape[axis] for inputs, _ in runs}
    return {name: (min(seen), max(seen)) for name, seen in sizes.items() if name}


def compile_optimized(model, runs, seed, registry=None):
    """Two seeds in three state ranges, tight or wide, which decide conditions and bound the memory."""
    tight = tightest_ranges(model, runs)
    ranges = [{}, tight, {name: (0, LARGEST_DIMENSIONS[name]) for name in tight}][seed % 3]
    return treadle.compile(model, ranges=ranges, registry=registry)


def check(compiled, runs, threads=1):
    """Runs each feed on one session, whose limit is the memory bound, and then the first two again."""
    session = treadle.Session(compiled, threads=threads, memory_limit=compiled.memory_bound(threads=threads))
    for inputs, expected in [*runs, *runs[:2]]:
        actual = session.run(inputs)
        for name, array in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
            limit = TOLERANCE * np.abs(array).max(initial=1) if array.dtype == np.float32 else 0
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
class TestRandomGraph:
    @pytest.fixture
    def drawn(self, family, seed):
        model, runs = draw(family, seed)
        print(onnx.printer.to_text(model.graph))
        return model, runs

    def test_the_reference_engine_agrees(self, drawn):
        model, runs = drawn
        check(treadle.compile(model, engines=["reference"], optimize=False), runs)

    def test_the_cpu_engine_agrees(self, drawn, seed, cpu_registry):
        model, runs = drawn
        check(compile_optimized(model, runs, seed, cpu_registry), runs, threads=3 if seed % 5 == 0 else 1)

    def test_any_choice_of_outputs_has_the_bits_of_a_whole_run(self, drawn, seed):
        model, runs = drawn
        compiled = treadle.compile(model, optimize=seed % 3 > 0)
        session = treadle.Session(compiled, threads=8 if seed % 2 else 1)
        random = np.random.default_rng(seed)
        for index in random.integers(len(runs), size=8):
            whole = treadle.Session(compiled, threads=1).run(runs[index][0])
            wanted = [name for name in whole if random.random() < 0.4]
            np.testing.assert_equal(session.run(runs[index][0], outputs=wanted), {name: whole[name] for name in wanted})


def kind_of(node):
    """Gives the operator, and for a layer the element type of its weights."""
    is_layer = node["op"] in ("FusedLinear", "FusedConvolution")
    return f"{node['op']} of {node['inputs'][1]['type'].partition('[')[0]}" if is_layer else node["op"]


@pytest.mark.parametrize(
    ("family", "wanted"),
    [
        ("patterns", {"FusedLinear of float32", "FusedLinear of uint32", "LayerNormalization"}),
        ("images", {"FusedConvolution of float32", "Reformat"}),
        ("sequences", {"DotProductAttention"}),
        ("low precision", {"FusedLinear of int8", "FusedConvolution of int8"}),
        ("control", {"If", "Loop"}),
    ],
)
def test_the_graphs_reach_what_they_are_meant_to(family, wanted):
    """A move that ONNX Runtime always refuses would otherwise go unnoticed."""
    assert wanted <= {kind_of(node) for seed in range(30) for node in nodes_of(treadle.compile(draw(family, seed)[0]))}
