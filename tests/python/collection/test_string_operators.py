"""The operators on strings, beyond what ONNX's own suite tries."""

import numpy as np
import pytest

import treadle
from support import assert_close, assert_outputs_close, single_node_model


def strings(*values):
    return np.array(values, object)


def run_node(op, x, **attributes):
    return treadle.compile(single_node_model(op, {"x": x}, dynamic=True, **attributes)).run({"x": x})


@pytest.mark.parametrize("maxsplit", [-1, 0, 1])
@pytest.mark.parametrize("delimiter", ["", "--"])
def test_splitting_is_pythons(delimiter, maxsplit):
    x = strings("  a--b \t c", "----", "x---y z")
    rows = [text.split(delimiter or None, maxsplit) for text in x]
    width = max(map(len, rows))
    outputs = run_node("StringSplit", x, outputs=2, delimiter=delimiter, maxsplit=maxsplit)
    assert outputs["y"].tolist() == [row + [""] * (width - len(row)) for row in rows]
    assert outputs["y1"].tolist() == [len(row) for row in rows]


def test_case_changes_by_unicode():
    outputs = run_node(
        "StringNormalizer", strings("Été", "ÜBER", "мир"), case_change_action="UPPER", stopwords=["über"]
    )
    assert outputs["y"].tolist() == ["ÉTÉ", "МИР"]


def test_concatenation_broadcasts_both_sides():
    inputs = {"a": strings(["a"], ["b"]), "b": strings("x", "", "z")}
    model = treadle.compile(single_node_model("StringConcat", inputs, dynamic=True))
    assert_close(model.run(inputs)["y"], inputs["a"] + inputs["b"])


def test_a_wrong_pattern_is_refused_when_compiling():
    with pytest.raises(treadle.ModelError, match="not one of RE2"):
        treadle.compile(single_node_model("RegexFullMatch", {"x": strings("a")}, pattern="(a"))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_strings_match_onnx_runtime(mode):
    x = np.random.default_rng(0).choice(list("abcd"), (3, 17)).astype(object)
    source = single_node_model(
        "TfIdfVectorizer",
        {"x": x},
        dynamic=True,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_strings=list("abz" + "abcaaz" + "abcddd"),
        ngram_counts=[0, 3, 9],
        ngram_indexes=[7, 1, 2, 3, 4, 5, 6, 0],
        weights=np.linspace(0.5, 4, 8).tolist(),
    )
    assert_outputs_close(treadle.compile(source), source, {"x": x})
