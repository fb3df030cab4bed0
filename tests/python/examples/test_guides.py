"""The Python examples of each guide run, one after the other, and their assertions hold."""

import re
import shutil
import sys

import pytest

import treadle
from tutorial import follow_tutorial, output_of


@pytest.mark.parametrize("page", ["python", "from-onnxruntime", "from-ge"])
def test_a_guide_runs(page, examples_in, checkout, tmp_path, monkeypatch):
    shutil.copy(checkout / "examples/shapes/shapes.onnx", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_CACHE", str(tmp_path / "cache"))
    exec("\n".join(examples_in(f"docs/{page}.md", "python")), {})


def test_the_tutorial_runs_from_the_demo_model(examples_in, checkout, programs, tmp_path, monkeypatch):
    """`make torch` runs its first step too."""
    shutil.copy(checkout / "examples/shapes/shapes.onnx", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(programs.parent.resolve() / "python"))
    circle, square, triangle, cross = follow_tutorial(examples_in, sys.executable, tmp_path)
    assert square > circle + triangle + cross


def test_the_reference_is_current_and_has_each_public_name(checkout):
    page = output_of(".", sys.executable, checkout / "scripts/write_reference.py")
    assert page == (checkout / "docs/reference.md").read_text(), "run `make docs`"
    classes = [treadle.Model, treadle.Session, treadle.Registry, treadle.GraphBuilder, treadle.Queue, treadle.Batcher]
    members = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    assert (set(treadle.__all__) | members) - set(re.findall(r"`(?:treadle\.)?(\w+)", page)) == set()


def test_each_link_between_pages_leads_to_a_file_and_a_heading(checkout):
    def prose_of(page):
        return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)

    def anchors_of(page):
        headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
        return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*checkout.glob("*.md"), *checkout.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
