"""The files in dist/, and the repository itself, each installed into a clean environment outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from support import assert_close, run_onnxruntime

INPUTS = {"input_ids": [[101, 7592, 2088, 102]], "attention_mask": [[1] * 4], "token_type_ids": [[0] * 4]}
RUN_MINILM = f"""import sys, numpy, treadle
assert treadle.__file__.startswith(sys.prefix)
numpy.savez("outputs.npz", **treadle.compile(sys.argv[1]).run({INPUTS}))
print(open("/proc/self/maps").read())"""
SYSTEM_PACKAGES = ("libfmt", "libhwy", "libre2", "libutf8proc")


def output_of(folder, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, source):
    output_of(folder, sys.executable, "-m", "venv", "--without-pip", ".")
    output_of(
        folder,
        sys.executable,
        "-m",
        "pip",
        "--python",
        "bin/python",
        "install",
        "--no-compile",
        "--no-cache-dir",
        source,
    )
    return folder


def run_minilm(folder, path):
    """Returns what the process has mapped."""
    mapped = output_of(folder, "bin/python", "-c", RUN_MINILM, path)
    expected = run_onnxruntime(path, {name: np.array(value) for name, value in INPUTS.items()})
    assert_close(dict(np.load(folder / "outputs.npz")), expected)
    assert "last_hidden_state" in output_of(folder, "bin/treadle", "inspect", path)
    return mapped


@pytest.fixture(scope="module")
def wheel(checkout):
    (path,) = checkout.glob("dist/*.whl")
    return path


def test_the_wheel_is_small_typed_and_needs_no_system_package(wheel, minilm_path, tmp_path):
    assert wheel.stat().st_size < 10e6 and "manylinux" in wheel.name
    assert {"treadle/py.typed", "treadle/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    mapped = run_minilm(install(tmp_path, wheel), minilm_path)
    (command,) = tmp_path.glob("lib/*/site-packages/treadle/bin/treadle")
    lines = (mapped + output_of(tmp_path, "ldd", command)).splitlines()
    libraries = [line for line in lines if any(name in line for name in SYSTEM_PACKAGES)]
    assert libraries and all("treadle.libs" in line for line in libraries)


def test_the_wheel_works_beside_onnx_onnxruntime_and_torch_in_any_place(wheel, checkout, tmp_path):
    (packages,) = install(tmp_path, wheel).glob("lib/*/site-packages")
    (packages / "peers.pth").write_text(str(Path(torch.__file__).parents[1]))
    use = f"""
path, image = {str(checkout / "examples/shapes/shapes.onnx")!r}, torch.eye(16)[None]
ours = treadle.compile(onnx.load(path)).run({{"image": image}})["probabilities"]
assert abs(ours - onnxruntime.InferenceSession(path).run(None, {{"image": image.numpy()}})[0]).max() < 1e-4"""
    for place in range(4):
        order = ["onnx", "onnxruntime", "torch"][:: 1 if place % 2 else -1]
        order.insert(place, "treadle")
        output_of(tmp_path, "bin/python", "-c", f"import {', '.join(order)}{use}")
    backend = "import torch._dynamo; print(torch._dynamo.lookup_backend('treadle').__module__)"
    assert output_of(tmp_path, "bin/python", "-c", backend).startswith("treadle.torch")


def test_the_source_distribution_runs_minilm(checkout, minilm_path, tmp_path):
    (source,) = checkout.glob("dist/*.tar.gz")
    run_minilm(install(tmp_path, source), minilm_path)


def test_the_last_commit_runs_minilm(checkout, minilm_path, tmp_path):
    commit = output_of(checkout, "git", "rev-parse", "HEAD").strip()
    run_minilm(install(tmp_path, f"git+{checkout.as_uri()}@{commit}"), minilm_path)
