"""The cases of ONNX's own backend suite, as models with their inputs and expected outputs."""

import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test import loader

# Newer releases of `onnx` lack the models converted from PyTorch, so `scripts/setup test` unpacks this one.
OLDER_DATA = Path(sys.prefix, "onnx-1.22/onnx/backend/test/data")
_NODE_CASES = pytest.StashKey()


class Case(NamedTuple):
    name: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float = 1e-3
    atol: float = 1e-7


def node_cases(cache_folder):
    """The cases that the `onnx` package generates. That takes many seconds, so they are kept in `cache_folder`."""
    path = cache_folder / f"{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            generated = loader.load_model_tests(kind="node")
        cases = [
            (case.name, case.model.SerializeToString(), *map(_plain, case.data_sets[0]), case.rtol, case.atol)
            for case in generated
        ]
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(cases))
        draft.replace(path)
    return [Case(*fields) for fields in pickle.loads(path.read_bytes())]


def all_node_cases(config):
    """Read once for each run of pytest, whose cache may be turned off."""
    if _NODE_CASES not in config.stash:
        with tempfile.TemporaryDirectory() as fallback:
            folder = config.cache.mkdir("onnx_node_cases") if hasattr(config, "cache") else Path(fallback)
            config.stash[_NODE_CASES] = node_cases(folder)
    return config.stash[_NODE_CASES]


def simple_case_folders():
    return sorted(Path(loader.DATA_DIR).glob("simple/test_*"))


def converted_case_folders():
    return sorted(OLDER_DATA.glob("pytorch-*/test_*"))


def read_stored_case(folder):
    model = onnx.load(folder / "model.onnx")
    initializers = {tensor.name for tensor in model.graph.initializer}
    fed = [value for value in model.graph.input if value.name not in initializers]
    data = folder / "test_data_set_0"
    inputs = [_read_value(data / f"input_{index}.pb", value.type) for index, value in enumerate(fed)]
    outputs = [_read_value(data / f"output_{index}.pb", value.type) for index, value in enumerate(model.graph.output)]
    return Case(folder.name, model.SerializeToString(), inputs, outputs)


def assert_matches(actual, expected, case):
    """As ONNX's runner compares, and also for the lengths of sequences, empty optionals and every narrow type."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple)
        for actual_item, item in zip(actual, expected, strict=True):
            assert_matches(actual_item, item, case)
    elif expected.dtype.kind in "OU":
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def _plain(value):
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def _read_value(path, declared):
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))
