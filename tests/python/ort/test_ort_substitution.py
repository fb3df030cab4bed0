"""Code that imports `onnxruntime` gets Treadle."""

import os
import subprocess
import sys

import pytest

import treadle

SCRIPT = """import importlib.util, sys
import onnxruntime, neighbour
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert __name__ == "__main__" and importlib.util.find_spec("onnxruntime")
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile:
    element = TypeHelper.ort_type_to_numpy_type("tensor(float)")
    print(onnxruntime.InferenceSession.__module__, element.__name__, sys.argv[1:])
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
sys.exit(7)
"""


def python(*arguments, folder=None):
    environment = os.environ | {"PYTHONPATH": os.path.dirname(treadle.__path__[0])}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("start", "folder"), [(["app/main.py"], "."), (["-m", "main"], "app")])
def test_a_program_runs_unmodified(tmp_path, start, folder):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(SCRIPT)
    (tmp_path / "app/neighbour.py").touch()
    result = python("-m", "treadle.ort", *start, "--help", folder=tmp_path / folder)
    assert (result.stdout, result.returncode) == ("treadle.ort.session float32 ['--help']\n", 7), result.stderr


def test_the_real_package_need_not_be_installed(tmp_path):
    (tmp_path / "neighbour.py").touch()
    hide = "import sys, treadle.ort; sys.path[:] = [p for p in sys.path if 'site-packages' not in p]\n"
    result = python("-c", hide + "treadle.ort.install(); treadle.ort.install()\n" + SCRIPT, folder=tmp_path)
    assert result.returncode == 7, result.stderr


def test_an_absent_script_is_wrong_usage():
    result = python("-m", "treadle.ort", "absent.py")
    assert result.returncode == 2 and "absent.py" in result.stderr


def test_it_is_too_late_once_the_real_one_is_imported():
    import onnxruntime

    import treadle.ort

    with pytest.raises(RuntimeError, match="already imported"):
        treadle.ort.install()
    assert sys.modules["onnxruntime"] is onnxruntime
