"""A source folder includes only the folders that come before it."""

import re

import pytest

LAYERS = [
    "base",
    "shape",
    "graph",
    "rewrite",
    "engine_interface",
    "ops",
    "engines",
    "onnx",
    "compiler",
    "model_file",
    "plan",
    "runtime",
    "diagnostics",
    "api",
]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def includes_below(folder):
    """Each C++ file below a folder, with each file that it includes."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".h", ".cc", ".cu", ".cuh"):
            for included in INCLUDE.findall(path.read_text()):
                yield path.relative_to(folder), included


def may_include(path, included):
    parts = included.split("/")
    if parts[0] not in LAYERS:
        return ".." not in parts
    if parts[0] == "engines":
        return path.parts[0] == "api" or list(path.parts[:2]) == parts[:2]
    return LAYERS.index(parts[0]) <= LAYERS.index(path.parts[0])


def test_every_source_folder_has_a_place(checkout):
    assert {path.name for path in (checkout / "src").iterdir() if path.is_dir()} <= set(LAYERS)


def test_a_folder_includes_only_earlier_ones_and_only_the_api_names_engines(checkout):
    pairs = list(includes_below(checkout / "src"))
    assert pairs
    assert [f"{path} includes {included}" for path, included in pairs if not may_include(path, included)] == []


@pytest.mark.parametrize("name", ["include", "cli", "python", "testing", "plugins", "examples"])
def test_what_stands_on_the_public_api_includes_nothing_from_src(checkout, name):
    folder = checkout / name
    faults = [
        f"{path} includes {included}"
        for path, included in includes_below(folder)
        if included.startswith("..") or (checkout / "src" / included).is_file()
    ]
    assert faults == []
