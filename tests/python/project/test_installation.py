"""What `cmake --install` puts in place, and what the library exports."""

import os
import re
import subprocess

import pytest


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


def test_a_c_program_builds_with_pkg_config(prefix, checkout, tmp_path):
    (package,) = prefix.rglob("treadle.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", package).split()
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pedantic",
        checkout / "examples/classify.c",
        *flags,
        "-o",
        tmp_path / "classify",
    )
    output = output_of(
        tmp_path / "classify", checkout / "examples/shapes/shapes.onnx", LD_LIBRARY_PATH=str(package.parents[1])
    )
    assert output.startswith("square")


def test_a_cmake_project_finds_the_package(prefix, checkout, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(treadle 0.1 REQUIRED)
add_executable(classify "{checkout}/examples/classify.cc")
target_link_libraries(classify PRIVATE treadle::treadle)""")
    output_of("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")
    assert output_of(tmp_path / "build/classify", checkout / "examples/shapes/shapes.onnx").startswith("square")


def test_the_installed_command_runs(prefix):
    assert "reference" in output_of(prefix / "bin/treadle", "engines")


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
