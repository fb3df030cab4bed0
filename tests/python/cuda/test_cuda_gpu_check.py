"""The order in which `gpu-check` works, and how it finds cuBLASLt."""

import runpy
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


@pytest.fixture
def script():
    path = Path(__file__).parents[3] / "plugins/cuda/check/__main__.py"
    if not path.exists():
        pytest.skip("this is no checkout")
    return runpy.run_path(str(path))


class Recorder:
    def __init__(self, failing):
        self.failing = failing
        self.names = []
        self.failures = []

    def run(self, name, command):
        self.names.append(name.split()[0])
        self.failures += [name] * (name == self.failing)
        return ""


@pytest.mark.parametrize(("failing", "timed"), [(None, ["time"]), ("compare gpt2 float16", [])])
def test_correctness_comes_first_and_only_right_results_are_timed(script, monkeypatch, failing, timed):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    runner = Recorder(failing)
    with ThreadPoolExecutor(1) as pool:
        script["run_parts"](runner, script["PARTS"], "folder", pool)
    order = [name for name in dict.fromkeys(runner.names) if name != "export"]
    assert order == ["conformance", "tests", "compare", *script["SANITIZER_TOOLS"], *timed]


@pytest.mark.parametrize("place", ["nvidia/cublas/lib/libcublasLt.so.12", "a prefix/lib/libcublasLt.so.13"])
def test_it_uses_the_cublas_that_pytorch_loads_wherever_that_lies(script, emulator, tmp_path, monkeypatch, place):
    library = tmp_path / place
    library.parent.mkdir(parents=True)
    shutil.copy(emulator.plugin, library)
    (tmp_path / "torch.py").write_text(f"import ctypes; ctypes.CDLL({str(library)!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["gpu-check", "--only", "conformance", "--log", str(tmp_path / "log")])
    really_run, searched = subprocess.run, []

    def run(command, **settings):
        if script["FIND_CUBLAS"] in command:
            return really_run(command, **settings)
        searched.append(settings["env"]["LD_LIBRARY_PATH"].split(":"))
        return subprocess.CompletedProcess(command, 0, "", "")

    monkeypatch.setattr(subprocess, "run", run)
    assert script["main"]() == 0
    assert searched and all(str(library.parent) in folders for folders in searched)
