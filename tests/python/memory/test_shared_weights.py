"""A weight is stored once in a file, and held once in a process."""

import gc
import pickle

import numpy as np
import pytest
from onnx.helper import make_node
from peak import needs_real_memory, resident_bytes

import treadle
from support import assert_close, make_model

X = {"x": np.ones((2, 1024), np.float32)}


def weights(seed, rows=1024):
    return np.random.default_rng(seed).standard_normal((rows, 1024), np.float32) / 32


def stack(*matrices):
    nodes = [
        make_node("MatMul", [f"y{index - 1}" if index else "x", f"w{index}"], [f"y{index}"])
        for index in range(len(matrices))
    ]
    return make_model(nodes, X, [nodes[-1].output[0]], {f"w{index}": matrix for index, matrix in enumerate(matrices)})


def check_product(model, *matrices):
    assert_close(*model.run(X).values(), np.linalg.multi_dot([X["x"], *matrices]))


def test_equal_weights_are_stored_once_and_nearly_equal_ones_apart():
    changed = weights(0)
    changed[517, 3] += 1
    matrices = [weights(0), weights(0), changed, weights(0)]
    model = treadle.compile(stack(*matrices))
    assert 2 * changed.nbytes < len(pickle.dumps(model)) < 2.1 * changed.nbytes
    check_product(model, *matrices)


@pytest.mark.parametrize("form", ["transposed in the graph", "transposed copy", "gemm"])
def test_a_tied_embedding_is_stored_once(form):
    table = weights(1, rows=523)
    constants = {"table": table} | ({"turned": table.T.copy()} if form == "transposed copy" else {})
    nodes = [make_node("Gather", ["table", "ids"], ["rows"])]
    nodes += [make_node("Transpose", ["table"], ["turned"])] * (form == "transposed in the graph")
    last = (
        make_node("Gemm", ["rows", "table"], ["y"], transB=1)
        if form == "gemm"
        else make_node("MatMul", ["rows", "turned"], ["y"])
    )
    ids = np.array([0, 17, 522, -1, -523, 511])
    model = treadle.compile(make_model([*nodes, last], {"ids": ids}, ["rows", "y"], constants))
    assert len(pickle.dumps(model)) < 1.1 * table.nbytes
    assert_close(model.run({"ids": ids}), {"rows": table[ids], "y": table[ids] @ table.T})


def test_models_that_share_weights_stay_whole(tmp_path):
    base, own = weights(2), [weights(3), weights(4)]
    for index, matrix in enumerate(own):
        treadle.compile(stack(base, matrix)).save(tmp_path / f"{index}.trdl")
    first, second = (treadle.load(tmp_path / f"{index}.trdl") for index in range(2))
    check_product(first, base, own[0])
    del first
    gc.collect()
    check_product(second, base, own[1])
    second.save(tmp_path / "again.trdl")
    assert (tmp_path / "again.trdl").read_bytes() == (tmp_path / "1.trdl").read_bytes()


@needs_real_memory
def test_fine_tunes_of_one_base_hold_it_once(tmp_path):
    base = [weights(seed) for seed in range(5, 9)]
    for index in range(3):
        treadle.compile(stack(*base, weights(index))).save(tmp_path / f"{index}.trdl")
    registry = treadle.Registry()
    before = resident_bytes()
    models = [treadle.load(tmp_path / f"{index}.trdl", registry=registry) for index in range(3)]
    # Apart they would hold 15 matrices.
    assert resident_bytes() - before < 10 * base[0].nbytes
    check_product(models[2], *base, weights(2))
