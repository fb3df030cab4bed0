"""Code that imports `onnxruntime`, or loads its library, gets Treadle."""

import os
import subprocess
import sys

import onnx
import pytest

import treadle
from support import parse_model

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


CHILDREN = """import multiprocessing, subprocess, sys
def runtime(_):
    import onnxruntime
    return onnxruntime.InferenceSession.__module__
if __name__ == "__main__":
    if sys.argv[1:]:
        import treadle.ort
        treadle.ort.install()
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(runtime, [0]), flush=True)
    subprocess.run([sys.executable, "-c", "import main; print(main.runtime(0))"], check=True)
"""
WHICH_LIBRARY = """#include <dlfcn.h>
#include <stdio.h>
typedef struct { const char* (**(*api)(unsigned))(void); } Base;
const Base* OrtGetApiBase(void);
int main(int count, char** words) {
  const Base* (*entry)(void) = OrtGetApiBase;
  if (count > 1) {
    void* library = dlopen(words[1], RTLD_NOW);
    if (!library) return puts(dlerror());
    *(void**)&entry = dlsym(library, "OrtGetApiBase");
  }
  /* Slot 254 is GetBuildInfoString. */
  return puts(entry()->api(17)[254]()) < 0;
}
"""


@pytest.fixture
def substitute(programs, library, tmp_path):
    def run(*command, status=0):
        environment = os.environ | {"PYTHONPATH": os.path.dirname(treadle.__path__[0])}
        words = [programs / "treadle", "substitute", *command]
        result = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.mark.parametrize("way", ["module", "install", "substitute"])
def test_children_get_treadle_however_they_are_started(substitute, tmp_path, way):
    (tmp_path / "main.py").write_text(CHILDREN)
    if way == "substitute":
        result = substitute("--", sys.executable, "main.py")
    else:
        result = python(
            *(["-m", "treadle.ort", "main.py"] if way == "module" else ["main.py", "install"]), folder=tmp_path
        )
    assert (result.stdout, result.stderr) == ("treadle.ort.session\n" * 3, "")


def test_a_program_gets_treadle_whatever_name_and_version_it_was_linked_against(
    substitute, real_library, tmp_path, monkeypatch
):
    def cc(*arguments):
        subprocess.run(["cc", *arguments], cwd=tmp_path, check=True)

    (tmp_path / "main.c").write_text(WHICH_LIBRARY)
    (tmp_path / "libonnxruntime.so.1").symlink_to(real_library)
    cc("main.c", real_library, "-o", "real", "-Wl,--disable-new-dtags,-rpath,$ORIGIN")
    assert b"Treadle" not in subprocess.check_output(tmp_path / "real")
    # These stand for the libraries of other releases. The last is gone by the time that the program runs.
    (tmp_path / "other.c").write_text("void* OrtGetApiBase(void) { return 0; }")
    (tmp_path / "versions").write_text("VERS_1.17.3 { global: *; };")
    names = ["libonnxruntime.so.1.17.3", "libonnxruntime-3f9a02bc.so.1.17.3", "libonnxruntime.so"]
    for name in names:
        cc("other.c", "-shared", "-fPIC", "-o", name, f"-Wl,-soname,{name},--version-script=versions")
        cc("main.c", name, "-o", f"{name}-program", "-Wl,-rpath,$ORIGIN")
    (tmp_path / names[-1]).unlink()
    commands = ["./real", f"./real {real_library}", f"./real ./{names[1]}", *(f"./{name}-program" for name in names)]
    result = substitute("--", "sh", "-c", " && ".join(commands))
    assert (result.stdout.count("Treadle"), result.stderr) == (len(commands), "")

    # Any other library is still found through the RUNPATH of the program that opens it. The sanitizer's own dlopen
    # would hide which program that is.
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    (tmp_path / "libneighbour.so").symlink_to(real_library)
    assert "git-commit-id" in substitute("--", f"./{names[0]}-program", "libneighbour.so").stdout


def test_a_process_that_ends_up_on_the_real_runtime_says_so(substitute):
    result = substitute("--", sys.executable, "-I", "-c", "import onnxruntime")
    assert "meant to use Treadle" in result.stderr
    hide = "import sys; sys.modules['treadle'] = None; import onnxruntime; print(onnxruntime.get_build_info())"
    result = substitute("--", sys.executable, "-c", hide)
    assert "cannot use Treadle" in result.stderr and "git-commit-id" in result.stdout


def test_substitute_passes_on_arguments_and_the_status(substitute, library):
    assert substitute("--library-dir").stdout == f"{library.parent}\n"
    words = ["--help", "a b", "$HOME", "", "[1,2]", "--", "run"]
    assert substitute("--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", *words, status=7).stdout == "|".join(
        [*words, ""]
    )
    assert "absent-program" in substitute("--", "absent-program", status=1).stderr
    assert "name the program" in substitute(status=2).stderr


TOOLS = """import numpy, onnx, onnxruntime
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = "optimised.onnx"
session = onnxruntime.InferenceSession("model.onnx", options, disabled_optimizers=["MatMulAddFusion"])
print(type(session).__module__, *(node.op_type for node in onnx.load("optimised.onnx").graph.node))
"""


def test_the_real_packages_tools_work_and_are_not_reported(substitute, tmp_path):
    onnx.save(parse_model("g (float[1] x) => (float[1] y) { u = Identity(x)  y = Neg(u) }"), tmp_path / "model.onnx")
    result = substitute("--", sys.executable, "-c", TOOLS)
    assert (result.stdout, result.stderr) == ("treadle.ort.session Neg\n", "")
