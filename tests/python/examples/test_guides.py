"""The Python examples of each guide run, one after the other, and their assertions hold."""

import re
import shutil

import pytest

import treadle


@pytest.mark.parametrize("page", ["python", "from-onnxruntime", "from-ge"])
def test_a_guide_runs(page, examples_in, checkout, tmp_path, monkeypatch):
    shutil.copy(checkout / "examples/shapes/shapes.onnx", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_CACHE", str(tmp_path / "cache"))
    exec("\n".join(examples_in(f"docs/{page}.md", "python")), {})


def test_each_public_name_is_in_the_docs(checkout):
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in checkout.glob("docs/*.md"))))
    classes = [treadle.Model, treadle.Session, treadle.Registry, treadle.GraphBuilder, treadle.Queue]
    members = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    assert (set(treadle.__all__) | members) - words == set()
