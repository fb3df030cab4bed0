"""Each example runs and prints what it should."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle
from support import assert_close, run_onnxruntime


@pytest.fixture
def examples(checkout):
    return checkout / "examples"


def output_of(*command):
    environment = os.environ | {"PYTHONPATH": str(Path(treadle.__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_demo_tells_shapes_apart(examples, programs, tmp_path):
    source, compiled = examples / "shapes/shapes.onnx", tmp_path / "shapes.trdl"
    assert source.stat().st_size < 200_000
    output_of(programs / "treadle", "compile", source, "--range", "batch=1..64", "-o", compiled)
    output = output_of(sys.executable, examples / "shapes/predict.py", compiled)
    assert [word for word in output.splitlines()[16].split() if "%" not in word] == [
        "circle",
        "square",
        "triangle",
        "cross",
    ]
    assert "batch of 64: 64 right" in output


def test_the_demo_model_is_what_its_script_makes(examples, tmp_path):
    for name in ("drawing.py", "train.py"):
        shutil.copy(examples / "shapes" / name, tmp_path)
    assert "right on 100.0%" in output_of(sys.executable, tmp_path / "train.py")
    square = {
        "image": np.pad(
            np.pad(np.zeros((1, 8, 8), np.float32), [(0,), (1,), (1,)], constant_values=1), [(0,), (3,), (3,)]
        )
    }
    shipped = run_onnxruntime(examples / "shapes/shapes.onnx", square)
    assert_close(treadle.compile(tmp_path / "shapes.onnx").run(square), shipped, tolerance=0.05)


def test_the_cpp_program_sees_a_square(examples, programs):
    assert output_of(programs / "treadle_example_classify", examples / "shapes/shapes.onnx").startswith("square")


@pytest.mark.usefixtures("minilm_path")
def test_semantic_search_finds_the_sentence_that_shares_no_word(examples, hub):
    hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    output = output_of(sys.executable, examples / "semantic_search.py", "baking bread")
    assert "dough" in output.splitlines()[1]


def test_voice_activity_finds_the_frames_that_onnxruntime_does(examples, shared):
    sound = shared / "models/silero_test.wav"
    assert "1452 of 1875 frames hold speech" in output_of(sys.executable, examples / "voice_activity.py", sound)


def test_greedy_decoding_finishes_its_sentences(examples):
    assert output_of(sys.executable, examples / "greedy_decoding.py", "a shu", "every").splitlines() == [
        "a shuttle carries the weft from one edge to the other.",
        "every row is beaten into place before the next begins.",
    ]


def test_the_custom_operator_finds_the_high_peaks(examples):
    assert output_of(sys.executable, examples / "custom_operator.py").startswith("[5. 3.]")


def test_the_benchmark_times_and_compares(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    output = output_of(sys.executable, "-m", "bench", "empty", "--rounds", "2", "--no-openvino")
    (row,) = [line for line in output.splitlines() if "an empty call" in line]
    assert row.count("±") == 2
