"""The files in dist/, and the repository itself, each installed into a clean environment outside the checkout."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from running_server import Server
from support import assert_close, run_onnxruntime
from zoo.environment import cache_folder

# What `make wheel` has installed.
TOOLS = cache_folder() / "wheel"
PYTHONS = ["3.11", "3.14"]
INPUTS = {"input_ids": [[101, 7592, 2088, 102]], "attention_mask": [[1] * 4], "token_type_ids": [[0] * 4]}
RUN_MINILM = f"""import sys, numpy, treadle
assert treadle.__file__.startswith(sys.prefix)
model = treadle.compile(sys.argv[1])
numpy.savez("outputs.npz", **model.run({INPUTS}))
try:
    model.run({{}})
except treadle.InputError:
    print(open("/proc/self/maps").read())"""
RUN_DROP_IN = f"""import sys, onnxruntime
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, {INPUTS})[0].tolist())"""


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("TREADLE_CACHE", "off")
    # pip builds in folders of random names. With paths relative to those, ccache shares the work of its builds.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))


@pytest.fixture(scope="module")
def wheel(checkout):
    (path,) = checkout.glob("dist/*.whl")
    return path


@pytest.fixture(scope="module")
def expected(minilm_path):
    return run_onnxruntime(minilm_path, {name: np.array(value) for name, value in INPUTS.items()})


def output_of(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def python_of(version):
    folder = TOOLS / f"python-{version}"
    if not (folder / "bin/python").exists():
        options = ["--root-prefix", TOOLS / "mamba", "--override-channels", "--channel", "conda-forge"]
        output_of(TOOLS, "bin/micromamba", "create", "--yes", *options, "--prefix", folder, f"python={version}")
    return folder / "bin/python"


def install(folder, requirement, python=sys.executable):
    output_of(folder, python, "-m", "venv", "--without-pip", ".")
    # The pip of `python`, since an older one may not run on it. A cached wheel would hide a build that fails.
    pip = [python, "-m", "pip", "--python", "bin/python"]
    output_of(folder, *pip, "install", "--no-compile", "--no-cache-dir", requirement)
    return folder


def check_minilm(folder, path, expected, launcher=()):
    """Returns what the process has mapped."""
    mapped = output_of(folder, *launcher, folder / "bin/python", "-c", RUN_MINILM, path)
    assert_close(dict(np.load(folder / "outputs.npz")), expected)
    assert "libtreadle" in mapped
    return mapped


def check_substitute(folder, path, expected):
    """ONNX Runtime is not installed there."""
    substitute = ["bin/treadle", "substitute"]
    printed = output_of(folder, *substitute, "--", "bin/python", "-c", RUN_DROP_IN, path)
    assert_close({"last_hidden_state": np.float32(json.loads(printed))}, expected)

    libraries = output_of(folder, *substitute, "--library-dir").strip()
    assert Path(libraries).is_relative_to(folder)
    (header,) = (cache_folder() / "onnxruntime-cpp").rglob("onnxruntime_c_api.h")
    source = Path(__file__).with_name("minilm.c")
    output_of(folder, "cc", source, "-I", header.parent, "-L", libraries, "-lonnxruntime", "-o", "minilm")
    build, *numbers = output_of(folder, *substitute, "--", "./minilm", path).splitlines()
    assert "Treadle" in build
    assert_close({"last_hidden_state": np.array(numbers, np.float32).reshape(1, 4, -1)}, expected)


def check_serve(folder, expected):
    with Server("hf://Xenova/all-MiniLM-L6-v2", python=folder / "bin/python", cwd=folder) as server:
        (answer,) = server.json("/v1/embeddings", {"input": "hello world"})["data"]
    mean = expected["last_hidden_state"][0].mean(axis=0)
    np.testing.assert_allclose(answer["embedding"], mean / np.linalg.norm(mean), atol=1e-5)


def check_installation(folder, path, expected):
    check_minilm(folder, path, expected)
    assert "last_hidden_state" in output_of(folder, "bin/treadle", "inspect", path)
    check_substitute(folder, path, expected)
    check_serve(folder, expected)


def test_the_wheel_is_small_typed_and_has_the_tag_that_auditwheel_finds(wheel, tmp_path):
    assert wheel.stat().st_size < 15e6
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_28_x86_64.whl")
    report = " ".join(output_of(tmp_path, TOOLS / "build/bin/auditwheel", "show", wheel).split())
    assert int(re.search(r'following platform tag: "manylinux_2_(\d+)_x86_64"', report)[1]) <= 28
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"treadle/py.typed", "treadle/_core.pyi", "treadle/notices/re2/LICENSE"} <= names


def test_the_wheel_looks_for_libraries_only_in_itself(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    binaries = [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    paths = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of(tmp_path, "readelf", "--dynamic", *binaries))
    assert paths and all(folder.startswith("$ORIGIN") for path in paths for folder in path.split(":"))


@pytest.mark.parametrize("version", PYTHONS)
def test_the_wheel_runs_substitutes_and_serves(version, wheel, minilm_path, expected, tmp_path):
    check_installation(install(tmp_path, f"{wheel}[serve]", python_of(version)), minilm_path, expected)


def test_the_wheel_runs_on_glibc_2_28_and_the_oldest_runtime_of_its_tag(wheel, minilm_path, expected, tmp_path):
    (glibc,) = TOOLS.glob("build/*/sysroot/lib64")
    runtime = TOOLS / "runtime/lib"
    # conda-forge's Python would find a newer runtime beside itself.
    launcher = ["env", f"LD_PRELOAD={runtime}/libstdc++.so.6:{runtime}/libgcc_s.so.1", glibc / "ld-linux-x86-64.so.2"]
    launcher += ["--library-path", f"{glibc}:{runtime}"]
    mapped = check_minilm(install(tmp_path, wheel, python_of(PYTHONS[0])), minilm_path, expected, launcher)
    assert "libc-2.28.so" in mapped and set(re.findall(r"libstdc\+\+\S*", mapped)) == {"libstdc++.so.6.0.24"}
    assert all("treadle.libs" in line for line in mapped.splitlines() if re.search("lib(fmt|hwy|re2|utf8proc)", line))
    (command,) = tmp_path.glob("lib/*/site-packages/treadle/bin/treadle")
    assert "the outputs match" in output_of(
        tmp_path, *launcher, command, "verify", minilm_path, "--dim", "sequence_length=4"
    )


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


def test_the_source_distribution_runs_substitutes_and_serves(checkout, minilm_path, expected, tmp_path):
    (source,) = checkout.glob("dist/*.tar.gz")
    check_installation(install(tmp_path, f"{source}[serve]"), minilm_path, expected)


def test_the_last_commit_runs_substitutes_and_serves(checkout, minilm_path, expected, tmp_path):
    commit = output_of(checkout, "git", "rev-parse", "HEAD").strip()
    # Older releases of pip refuse a URL with no host.
    url = checkout.as_uri().replace("file://", "git+file://localhost")
    check_installation(install(tmp_path, f"treadle[serve] @ {url}@{commit}"), minilm_path, expected)
