"""The pictures of the graph and of the memory plan."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import treadle
from support import parse_model

needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")

BRANCHES = """g (float[batch, 4] x, bool flag) => (y) {
    [fork] y = If(flag) <
        then_branch = yes () => (a) { [lift] a = Exp(x) },
        else_branch = no () => (b) { [sink] b = Neg(x) }
    >
}"""
POWERS = "g (float[n, n] x) => (y) { a = MatMul(x, x) b = MatMul(a, x) c = MatMul(b, a) y = MatMul(c, x) }"


def texts_in(path):
    return "\n".join(element.text for element in ElementTree.parse(path).iterfind(".//{*}text"))


@needs_graphviz
def test_the_graph_shows_subgraphs_shapes_and_engines(cli, tmp_path):
    cli("inspect", cli.model(BRANCHES), "--pin", "sink=reference", "--graph", "graph.svg")
    for part in ("then", "else", "Exp on cpu", "Neg on reference", "lift", "float32[batch, 4]"):
        assert part in texts_in(tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text().count('class="cluster"') == 2


def test_a_long_formula_for_a_dimension_goes_into_the_legend(tmp_path):
    source = parse_model("g (float[first_length] a, float[second_length] b) => (y) { y = Concat<axis = 0>(a, b) }")
    treadle.draw_graph(treadle.compile(source), tmp_path / "graph.dot")
    text = (tmp_path / "graph.dot").read_text()
    assert "float32[#1]" in text
    assert re.search(r"#1 = \w+_length \+ \w+_length", text)


def test_without_graphviz_the_error_says_how_to_get_it(cli, tmp_path):
    no_programs = {"PATH": str(tmp_path)}
    assert "graphviz" in cli("inspect", cli.model(BRANCHES), "--graph", "graph.svg", status=1, env=no_programs).stderr
    cli("inspect", "model.onnx", "--graph", "graph.dot", env=no_programs)
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")


def test_the_memory_plan_has_a_box_for_each_value_and_none_overlap(cli, tmp_path):
    cli("inspect", cli.model(POWERS), "--dim", "n=32", "--memory-plan", "memory.svg")
    boxes = [box for box in ElementTree.parse(tmp_path / "memory.svg").iterfind(".//{*}rect") if len(box)]
    titles = [box[0].text for box in boxes]
    for name, steps in (("a", "0 to 2"), ("b", "1 to 2"), ("c", "2 to 3")):
        assert f"{name} float32[n, n], 4 KiB, steps {steps}" in titles

    def overlap(one, other, start, size):
        ends = [float(box.get(start)) + float(box.get(size)) for box in (one, other)]
        return min(ends) - max(float(box.get(start)) for box in (one, other)) > 0.6

    for pair in itertools.combinations(boxes, 2):
        assert not (overlap(*pair, "x", "width") and overlap(*pair, "y", "height"))


@pytest.mark.parametrize("graph", [BRANCHES, "g (float[batch, 4] x, bool flag) => (x) {}"], ids=["branches", "empty"])
def test_a_plan_with_little_in_it_is_drawn(tmp_path, graph):
    feed = {"x": np.ones((2, 4), np.float32), "flag": np.array(True)}
    treadle.draw_memory_plan(treadle.compile(parse_model(graph)), feed, tmp_path / "memory.svg")
    assert "Memory plan" in texts_in(tmp_path / "memory.svg")
