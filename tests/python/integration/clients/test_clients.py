"""Popular packages and programs, unmodified, give the same results under `treadle substitute` as on ONNX Runtime."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from client_files import (
    SUBSTITUTE,
    java_command,
    model_folder,
    program_command,
    speech_command,
    vad_command,
    write_minilm,
    write_voice,
)
from programs import samples_of

from support import assert_close, single_node_model
from zoo.genai import folders_of, genai_python


@pytest.fixture
def on_both(tmp_path):
    """Runs a command on each runtime, and returns what `read` makes of each run's output, Treadle's first.

    Only Treadle writes a compile cache, so an entry proves that it was given the model.
    """

    def run(command, read):
        results, environment = [], os.environ | {"HF_HUB_OFFLINE": "1", "TREADLE_CACHE": str(tmp_path / "cache")}
        for start in ([], SUBSTITUTE):
            assert not (tmp_path / "cache").exists()
            result = subprocess.run([*start, *command], env=environment, input="", capture_output=True, text=True)
            assert result.returncode == 0 and "meant to use Treadle" not in result.stderr, result.stderr
            results.insert(0, read(result.stdout))
        assert list((tmp_path / "cache").glob("*.trdl"))
        return results

    return run


@pytest.fixture
def compare(on_both, tmp_path):
    """The same for one of programs.py, whose results must agree. Only a tool may load the real Python extension."""

    def run(name, *arguments, tolerance=1e-4, is_tool=False, python=sys.executable):
        command = program_command(name, tmp_path / "results.npz", *arguments, python=python)
        actual, expected = on_both(command, lambda _: dict(np.load(tmp_path / "results.npz")))
        ours, theirs = str(actual.pop("mapped")), str(expected.pop("mapped"))
        assert "libtreadle.so" in ours and "libtreadle" not in theirs
        assert is_tool or "onnxruntime_pybind11_state" not in ours
        assert_close(actual, expected, tolerance)
        return actual

    return run


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    return write_voice(tmp_path_factory.mktemp("piper") / "voice")


@pytest.fixture
def minilm_folder(tmp_path):
    return write_minilm(tmp_path / "minilm")


def test_silero_vad(compare, shared):
    assert len(compare("silero", shared / "models/silero_test.wav")["spans"]) > 10


def test_magika(compare, checkout):
    files = [
        checkout / name for name in ("Makefile", "README.md", "examples/semantic_search.py", "examples/classify.cc")
    ]
    assert compare("magika", *files)["labels"].tolist() == ["makefile", "markdown", "python", "cpp"]


def test_fastembed(compare, minilm_folder):
    assert compare("fastembed", minilm_folder)["vectors"].shape == (3, 384)


def test_optimum_extracts_features(compare, minilm_folder):
    compare("optimum_features", minilm_folder)


def test_optimum_generates(compare, tmp_path):
    from zoo.models import path_of

    folder = model_folder(tmp_path / "smollm2", path_of("smollm2"), "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert len(compare("optimum_generate", folder)["logits True"]) == 12


def test_sherpas_program_finds_the_same_speech(on_both, shared, tmp_path):
    actual, expected = on_both(
        vad_command(shared / "models", tmp_path / "r.wav"), lambda _: samples_of(tmp_path / "r.wav")
    )
    assert len(actual) > 16000 and np.array_equal(actual, expected)


def test_sherpas_program_speaks(on_both, voice, tmp_path):
    actual, expected = on_both(speech_command(voice, tmp_path / "r.wav"), lambda _: samples_of(tmp_path / "r.wav"))
    assert_close(actual, expected, 1e-3)


def test_sherpas_package(compare, shared, voice):
    results = compare(
        "sherpa", shared / "models/silero_vad.onnx", shared / "models/silero_test.wav", voice, tolerance=1e-3
    )
    assert len(results["spans"]) > 5 and len(results["speech"]) > 20000


def test_piper(compare, voice):
    assert len(compare("piper", voice, tolerance=1e-3)["speech"]) > 20000


def test_rapidocr(compare):
    assert "shuttle" in " ".join(compare("rapidocr")["texts"])


def test_faster_whispers_voice_detection(compare, shared):
    assert len(compare("faster_whisper", shared / "models/silero_test.wav")["spans"]) > 10


def test_sentence_transformers_with_a_pool_of_processes(compare, minilm_folder):
    assert compare("sentence_transformers", minilm_folder)["vectors"].shape == (96, 384)


def test_sentence_transformers_exports_an_optimised_model(compare, minilm_folder, tmp_path):
    assert "Attention" in compare("optimised_export", minilm_folder, tmp_path / "optimised")["operators"]


def test_the_real_packages_quantiser(compare, tmp_path):
    inputs = {"x": np.ones((1, 64), np.float32), "w": np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)}
    onnx.save(single_node_model("MatMul", inputs, constants=["w"], opset=21), tmp_path / "model.onnx")
    assert compare("quantised_export", tmp_path / "model.onnx", is_tool=True)["operators"].tolist() == ["MatMulNBits"]


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no JDK")
def test_the_java_binding(on_both, minilm_path, tmp_path):
    command = java_command(tmp_path, minilm_path)
    actual, expected = on_both(command, lambda output: np.float32(output.split()))
    assert len(actual) > 384
    assert_close(actual, expected)


# In 4 bits, each runtime rounds the activations to 8 bits in its own way.
@pytest.mark.parametrize(
    ("name", "tolerance"), [("llama-fp32", 1e-4), ("gemma2-fp32", 1e-4), ("lfm2-fp32", 1e-4), ("smollm2-int4", 0.05)]
)
def test_genai(compare, name, tolerance):
    results = compare("genai", *folders_of(name), "64", "256", tolerance=tolerance, python=genai_python())
    assert_close(results["logits 64"], results["logits 256"])
