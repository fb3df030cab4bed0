"""ONNX's own backend suite, through `treadle.backend`. Pick cases with `-k`, as in `-k "softmax and symbolic"`."""

import pickle

import onnx
import pytest
from expected_failures import reason_to_fail
from onnx import numpy_helper
from onnx_cases import (
    OLDER_DATA,
    all_node_cases,
    assert_matches,
    converted_case_folders,
    read_stored_case,
    simple_case_folders,
)

from treadle import backend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run_optimized(model, inputs):
    return backend.prepare(model).run(inputs)


def run_unoptimized(model, inputs):
    return backend.prepare(model, optimize=False).run(inputs)


def run_reloaded(model, inputs):
    """A model is pickled as the bytes of its file, and unpickled by `load`."""
    return backend.TreadleRep(pickle.loads(pickle.dumps(backend.prepare(model).model))).run(inputs)


def run_symbolic(model, inputs):
    for position, value in enumerate(model.graph.input):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"size_{position}_{axis}"
    return run_optimized(model, inputs)


def run_with_constants(model, inputs):
    fed = {}
    for position, (value, data) in enumerate(zip(model.graph.input, inputs, strict=False)):
        if position > 0 and value.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(data, value.name))
        else:
            fed[value.name] = data
    return run_optimized(model, fed)


RUNS = {
    "optimized": run_optimized,
    "unoptimized": run_unoptimized,
    "reloaded": run_reloaded,
    "symbolic": run_symbolic,
    "constants": run_with_constants,
}


def marks_for(name, way):
    reason = reason_to_fail(name, way)
    return [pytest.mark.xfail(reason=reason, run=False)] if reason else []


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    cases = all_node_cases(metafunc.config)
    parameters = [
        pytest.param(case, run, id=f"{case.name.removeprefix('test_')}-{way}", marks=marks_for(case.name, way))
        for case in cases
        for way, run in RUNS.items()
        if (way == "optimized" or not reason_to_fail(case.name, "optimized"))
        and (way != "constants" or len(case.inputs) > 1)
    ]
    metafunc.parametrize(("case", "run"), parameters)


def check(case, run):
    assert_matches(run(onnx.ModelProto.FromString(case.model), case.inputs), case.outputs, case)


def test_node(case, run):
    check(case, run)


@pytest.mark.parametrize("way", RUNS)
def test_at_most_one_node_case_in_fifty_is_excused(pytestconfig, way):
    cases = all_node_cases(pytestconfig)
    assert sum(reason_to_fail(case.name, way) is not None for case in cases) <= len(cases) / 50


def for_each_of(folders):
    parameters = [
        pytest.param(folder, RUNS[way], id=f"{folder.name}-{way}", marks=marks_for(folder.name, way))
        for folder in folders
        for way in ("optimized", "unoptimized", "reloaded", "symbolic")
    ]
    return pytest.mark.parametrize(("folder", "run"), parameters)


@for_each_of(simple_case_folders())
def test_simple_model(folder, run):
    check(read_stored_case(folder), run)


@pytest.mark.skipif(not OLDER_DATA.is_dir(), reason=f"there is no folder {OLDER_DATA}")
@for_each_of(converted_case_folders())
def test_model_converted_from_pytorch(folder, run):
    check(read_stored_case(folder), run)
