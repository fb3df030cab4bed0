"""The models of `tests/cases`, each of which shows a kind of fault that runtimes are prone to."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle

CASES = sorted(path.parent for path in (Path(__file__).parents[2] / "cases").glob("*/case.json"))


def array_of(described):
    values = [float(value) if isinstance(value, str) else value for value in described["data"]]
    return np.array(values, described["dtype"]).reshape(described["shape"])


@pytest.mark.parametrize(
    "options", [{}, {"optimize": False}, {"engines": ["reference"]}], ids=["optimized", "unoptimized", "reference"]
)
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_each_run_gives_what_the_specification_says(folder, options, tmp_path):
    source = onnx.parser.parse_model((folder / "model.onnxtxt").read_text())
    runs = json.loads((folder / "case.json").read_text())["runs"]
    feedable = [tensor.name for tensor in source.graph.initializer if any(tensor.name in run["inputs"] for run in runs)]
    treadle.compile(source, feedable=feedable, **options).save(tmp_path / "model.trdl")
    session = treadle.Session(treadle.load(tmp_path / "model.trdl"))
    for run in runs:
        outputs = session.run({name: array_of(value) for name, value in run["inputs"].items()}, timeout=10)
        assert outputs.keys() == run["outputs"].keys()
        for name, value in run["outputs"].items():
            np.testing.assert_allclose(outputs[name], array_of(value), rtol=1e-5, atol=1e-5, strict=True, err_msg=name)
