"""The example that generates text chooses the tokens that a peer does, and the guide to state runs."""

import json
import runpy
import sys

import numpy as np
import onnx
from onnx import numpy_helper
from tiny_decoders import Peer

from support import parse_model

WORDS = [f"w{index}" for index in range(40)]


def language_model():
    model = parse_model(
        "g (int64[B, L] input_ids, int64[B, L] position_ids, float[B, 2, P, 8] past_key, float[B, 2, P, 8] past_value) "
        "=> (logits, present_key, present_value) { t = Gather(words, input_ids) p = Gather(places, position_ids) "
        "x = Add(t, p) h, present_key, present_value = com.microsoft.MultiHeadAttention "
        '<num_heads = 2, unidirectional = 1, scale = 0.05> (x, x, x, "", "", "", past_key, past_value) '
        "logits = MatMul(h, head) }"
    )
    random = np.random.default_rng(0)
    for name, shape in {"words": (len(WORDS), 16), "places": (32, 16), "head": (16, len(WORDS))}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    return model


def test_the_example_continues_a_text_as_onnxruntime_does(checkout, tmp_path, monkeypatch, capsys):
    source = language_model()
    onnx.save(source, tmp_path / "model.onnx")
    vocabulary = {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(WORDS)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))

    ids = [3, 14, 15]
    empty = dict.fromkeys(["past_key", "past_value"], np.zeros((1, 2, 0, 8), np.float32))
    for _ in range(12):
        outputs = Peer(source, empty).run({"input_ids": np.array([ids]), "position_ids": np.arange(len(ids))[None]})
        ids.append(outputs["logits"][0, -1].argmax())
    assert len(set(ids[3:])) > 2

    files = [str(tmp_path / name) for name in ("model.onnx", "tokenizer.json")]
    monkeypatch.setattr(sys, "argv", ["generate_text.py", *files, "w3 w14 w15", "--tokens", "12"])
    runpy.run_path(str(checkout / "examples/generate_text.py"), run_name="__main__")
    assert capsys.readouterr().out.split() == [WORDS[token] for token in ids]


def test_the_guide_runs(examples_in):
    exec("\n".join(examples_in("docs/state.md", "python")), {})
