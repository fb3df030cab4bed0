"""What surrounds the kernels: availability, graphs, copies, errors, the CPU's share, and the drop-in."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import treadle
from support import assert_close, engines_of, make_model, nodes_of, single_node_model

TABLE = np.arange(20, dtype=np.float32).reshape(5, 4) / 10
LOOKUP = make_model(
    [
        helper.make_node("Gather", ["table", "ids"], ["rows"], name="look up"),
        helper.make_node("Softmax", ["rows"], ["shares"], name="share"),
        helper.make_node("MatMul", ["shares", "mix"], ["y"], name="mix"),
    ],
    {"ids": (np.int64, ["n"])},
    ["y"],
    {"table": TABLE, "mix": TABLE.T.copy()},
)


def check_lookup(runner, ids):
    weights = np.exp(TABLE[ids])
    assert_close(runner.run({"ids": np.array(ids)})["y"], weights / weights.sum(1, keepdims=True) @ TABLE.T)


def listed_engine(programs, **environment):
    command = [programs / "treadle", "engines", "--json"]
    listing = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout
    return next(engine for engine in json.loads(listing) if engine["name"] == "cuda")


def test_the_command_says_why_the_engine_is_unavailable_and_what_has_run_on_a_gpu(programs, tmp_path):
    absent = listed_engine(programs, TREADLE_CUDA_PLUGIN=str(tmp_path / "absent.so"))
    assert not absent["available"]
    assert "there is no plug-in" in absent["reason"] and "CUDA toolkit" in absent["reason"]
    assert "run on" in absent["tested"]
    if (programs.parent / "lib" / "libtreadle_cuda.so").exists():
        hidden = listed_engine(programs, TREADLE_CUDA_PLUGIN="", CUDA_VISIBLE_DEVICES="")
        assert not hidden["available"]
        assert "no NVIDIA driver" in hidden["reason"] or "cannot find a GPU" in hidden["reason"]
        assert hidden["reason"].count("cannot start") == 1


def test_the_plug_in_is_loaded_when_the_engine_is_asked_for_and_serves_the_drop_in(stand_in, tmp_path):
    (tmp_path / "model.onnx").write_bytes(LOOKUP.SerializeToString())
    program = """
import numpy, treadle, treadle.ort
is_loaded = lambda: "libtreadle_cuda" in open("/proc/self/maps").read()
expected = treadle.compile("model.onnx").run({"ids": numpy.array([1, 2])})["y"]
assert not is_loaded()
session = treadle.ort.InferenceSession("model.onnx", providers=[("CUDAExecutionProvider", {"device_id": 0})])
assert is_loaded() and session.get_providers()[0] == "CUDAExecutionProvider"
numpy.testing.assert_allclose(session.run(None, {"ids": numpy.array([1, 2])})[0], expected, rtol=1e-5)
import ctypes, os
assert ctypes.c_int64.in_dll(ctypes.CDLL(os.environ["TREADLE_CUDA_PLUGIN"]), "treadle_cuda_counts").value > 0
"""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {"TREADLE_CUDA_PLUGIN": str(stand_in.plugin), "TREADLE_CACHE": "off", "PYTHONPATH": search_path}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | environment, check=True)


def test_the_drop_in_runs_on_the_gpu(gpu):
    from treadle import ort

    session = ort.InferenceSession(LOOKUP.SerializeToString(), providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    fed = {"ids": np.array([4, 0])}
    assert_close(session.run(None, fed)[0], treadle.compile(LOOKUP).run(fed)["y"])


def test_a_bad_option_is_named(cuda):
    with pytest.raises(treadle.ModelError, match='"graphs" takes a number from 0 to 4096, not "many"'):
        cuda.compile(LOOKUP, {"graphs": "many"})


def test_a_gpu_that_is_not_there_is_refused(gpu):
    with pytest.raises(treadle.ModelError, match="there is no GPU 1000"):
        gpu.compile(LOOKUP, {"device": 1000})


def test_a_repeated_shape_is_one_launch_whatever_the_data(stand_in, counts):
    session = treadle.Session(stand_in.compile_whole(LOOKUP))
    # The first run also stops to allocate the workspace.
    for _ in range(2):
        check_lookup(session, [0, 1])
    counts.launches = 0
    for ids in ([1, 2], [4, 4], [3, 0]):
        check_lookup(session, ids)
    assert (counts.launches, counts.captures, counts.replays) == (0, 1, 3)
    check_lookup(session, [2])
    assert counts.launches > 0 and counts.captures == 1


def test_the_graphs_of_a_session_are_bounded_and_end_with_it(stand_in, counts):
    before = counts.graphs
    session = treadle.Session(stand_in.compile(LOOKUP, {"graphs": 2}))
    for length in range(6, 0, -1):
        for _ in range(9):
            check_lookup(session, [1] * length)
    assert counts.captures == 6 and counts.graphs == before + 2
    del session
    assert counts.graphs == before


def test_graphs_stay_right_when_the_arena_grows_or_is_given_back(cuda):
    session = treadle.Session(cuda.compile(LOOKUP))
    for length in (2, 5000, 2, 0, 2):
        for shift in range(3):
            check_lookup(session, (np.arange(length) + shift) % 5)
        if length == 0:
            session.trim()


def test_weights_are_uploaded_once_and_large_copies_leave_the_graph(stand_in, counts):
    weights = np.ones(1 << 19, np.float32)
    model = stand_in.compile(single_node_model("Add", {"x": (np.float32, [1])}, constants={"w": weights}))
    assert counts.large_copies == 1
    for _ in range(2):
        assert_close(treadle.Session(model).run({"x": weights[:1]})["y"], 2 * weights)
    assert counts.large_copies == 3


def test_threads_share_a_model(cuda):
    model = cuda.compile(LOOKUP)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: check_lookup(model, [turn % 5] * (1 + turn % 3)), range(200)))


def test_a_late_error_names_its_node_and_the_session_goes_on(cuda):
    session = treadle.Session(cuda.compile_whole(LOOKUP))
    for _ in range(3):
        with pytest.raises(treadle.KernelError, match="index 5 is out of range for an axis of size 5") as caught:
            session.run({"ids": np.array([1, 5])})
        assert caught.value.node == "look up"
        check_lookup(session, [1, 4])


def test_a_division_by_zero_is_an_error(cuda):
    fed = {"a": np.arange(100), "b": np.arange(100) - 50}
    with pytest.raises(treadle.KernelError, match="division by zero"):
        cuda.compile_whole(single_node_model("Div", fed)).run(fed)


def test_a_late_error_reaches_the_exception_dump_and_replays(cuda, tmp_path):
    with pytest.raises(treadle.KernelError, match="exception dump"):
        treadle.Session(cuda.compile(LOOKUP), exception_dump=tmp_path).run({"ids": np.array([-6])})
    [dump] = tmp_path.iterdir()
    replayed = treadle.replay(dump, registry=cuda.registry())
    assert "look up" in replayed.place and replayed.engine == "cuda"
    assert "index -6 is out of range" in replayed.error


def test_a_failure_of_the_gpu_itself_names_the_nodes_in_flight(stand_in, counts):
    model = stand_in.compile(LOOKUP)
    check_lookup(model, [1])
    counts.is_broken = 1
    with pytest.raises(treadle.KernelError, match='(?s)illegal memory access.*"look up".*"mix".*synchronous=1'):
        model.run({"ids": np.array([1])})


def test_what_the_engine_lacks_runs_on_the_cpu(cuda):
    nodes = [
        helper.make_node("Exp", ["x"], ["raised"]),
        helper.make_node("TopK", ["raised", "k"], ["best", "places"]),
        helper.make_node("Neg", ["best"], ["y"]),
    ]
    model = cuda.compile(make_model(nodes, {"x": TABLE}, ["y"], {"k": np.array([2])}))
    assert [node["engine"] == "cuda" for node in nodes_of(model)] == [True, False, True]
    assert_close(model.run({"x": TABLE})["y"], -np.exp(TABLE[:, :1:-1]))


def test_a_saved_model_loads_with_the_engine_or_falls_back_without_it(cuda, tmp_path):
    model = cuda.compile(LOOKUP)
    check_lookup(pickle.loads(pickle.dumps(model)), [3])
    model.save(tmp_path / "model.trdl")
    unusable = cuda.registry(device="none")
    with pytest.raises(treadle.ModelError, match="fallback"):
        treadle.load(tmp_path / "model.trdl", registry=unusable)
    fallen = treadle.load(tmp_path / "model.trdl", registry=unusable, fallback_engines=["cpu", "reference"])
    assert "cuda" not in engines_of(fallen)
    check_lookup(fallen, [3])


def test_a_session_stays_within_the_bound(cuda):
    model = cuda.compile(LOOKUP, ranges={"n": (1, 100)})
    session = treadle.Session(model)
    check_lookup(session, [0] * 100)
    assert 0 < session.memory_used <= model.memory_bound()
