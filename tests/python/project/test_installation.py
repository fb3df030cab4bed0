"""What `cmake --install` puts in place, and what the library exports."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle
from support import engines_of


def output_of(*command, **environment):
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(programs, tmp_path_factory):
    """An installation that has been moved."""
    folder = tmp_path_factory.mktemp("installation")
    output_of("cmake", "--install", programs.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def build_project(source, folder, prefix):
    """As one unit and unoptimised, which takes a quarter of the time."""
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_CXX_FLAGS=-Wall -Werror"]
    output_of("cmake", "-G", "Ninja", "-S", source, "-B", folder, *options)
    output_of("cmake", "--build", folder)
    return folder


@pytest.fixture
def beside_the_model(checkout, tmp_path, monkeypatch):
    shutil.copy(checkout / "examples/shapes/shapes.onnx", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("beside_the_model")
def test_the_c_example_and_guide_build_with_pkg_config(prefix, checkout, examples_in):
    (package,) = prefix.rglob("treadle.pc")
    flags = [
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pedantic",
        *output_of("pkg-config", "--cflags", "--libs", package).split(),
    ]
    Path("guide.c").write_text("".join(examples_in("docs/c.md", "c")))
    for source, expected in (
        (checkout / "examples/classify.c", "square"),
        ("guide.c", "image has rank 3\nthey add up to 1.00"),
    ):
        output_of("cc", source, *flags, "-o", "program")
        assert output_of("./program", "shapes.onnx", LD_LIBRARY_PATH=str(package.parents[1])).startswith(expected)


@pytest.mark.usefixtures("beside_the_model")
def test_the_cpp_guide_builds_with_find_package(prefix, examples_in):
    lines = "".join(examples_in("docs/cpp.md", "cpp")).splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    Path("main.cc").write_text(
        "\n".join([*includes, "int main() {", *(line for line in lines if line not in includes), "}"])
    )
    Path("CMakeLists.txt").write_text("".join(examples_in("docs/cpp.md", "cmake")))
    assert "outside its range" in output_of(build_project(".", Path("build").absolute(), prefix) / "program")


def test_the_example_plugin_builds_outside_the_tree_and_runs(prefix, checkout, tmp_path):
    folder = build_project(
        shutil.copytree(checkout / "examples/plugin", tmp_path / "plugin"), tmp_path / "build", prefix
    )
    plugin = folder / "libexample_plugin.so"
    assert "passed: " in output_of("ctest", "--test-dir", folder, "--no-tests=error", "--verbose")
    assert "rectifier" in output_of(prefix / "bin/treadle", "engines", "--plugin", plugin)

    registry = treadle.Registry()
    registry.load_plugin(plugin)
    graph = treadle.GraphBuilder(registry)
    rectified = graph.add("Relu", graph.input("x", np.float32, ["n"]))
    graph.output("positions", graph.add("RandomChoice", graph.add("Cast", rectified, to=np.bool_), count=2))
    model = treadle.compile(graph, engines=["rectifier", "reference"])
    assert "rectifier" in engines_of(model)
    assert model.run({"x": [-1, 4, 0]})["positions"].tolist() == [1]
    # The chance that 200 fair draws miss a pair is below 1e-34.
    assert {tuple(model.run({"x": [1, -1, 2, 3]})["positions"]) for _ in range(200)} == {(0, 2), (0, 3), (2, 3)}


def test_the_installed_command_runs(prefix):
    assert "reference" in output_of(prefix / "bin/treadle", "engines")


def test_the_installed_libonnxruntime_loads_from_its_place(prefix):
    folder = Path(output_of(prefix / "bin/treadle", "substitute", "--library-dir").strip())
    assert folder.is_relative_to(prefix)
    assert {"libonnxruntime.so", "libonnxruntime.so.1", "libtreadle_preload.so"} <= set(os.listdir(folder))
    program = "import ctypes; ctypes.CDLL('libonnxruntime.so').OrtGetApiBase(); print(open('/proc/self/maps').read())"
    mapped = output_of(prefix / "bin/treadle", "substitute", "--", sys.executable, "-c", program)
    libraries = {Path(path) for path in re.findall(r"/\S*/lib(?:treadle|onnxruntime)\S*", mapped)}
    assert len(libraries) == 3 and all(path.is_relative_to(prefix) for path in libraries)


def test_only_what_the_public_headers_name_is_exported(programs, checkout):
    text = "".join(re.sub("//.*", "", path.read_text()) for path in (checkout / "include").rglob("*.h"))
    words = set(re.findall(r"\w+", text))
    symbols = output_of(
        "nm", "-DC", "--defined-only", "--just-symbols", programs.parent / "lib/libtreadle.so"
    ).splitlines()
    names = {
        re.sub(r"^((typeinfo|typeinfo name|vtable) for )?(treadle::)?(\w+).*", r"\4", symbol) for symbol in symbols
    }
    assert {"Session", "bridge", "operator", "treadle_compile"} <= names
    assert [symbol for symbol in symbols if "treadle" not in symbol] == []
    assert names - words == set()
