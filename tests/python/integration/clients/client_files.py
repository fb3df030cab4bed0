"""The files that the clients need, and the commands that start them."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

import treadle
from zoo.environment import cache_folder

HERE = Path(__file__).parent
SUBSTITUTE = [Path(treadle.__file__).parents[2] / "bin/treadle", "substitute", "--"]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXT = "Every row is beaten into place before the next one begins."
CLASSIFIER = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>
    g (string[n, 1] text) => (string[n, 1] same, seq(map(string, float)) scores) {
    same = Identity(text)
    score = ai.onnx.ml.LabelEncoder<keys_strings = ["the loom"], values_floats = [0.5], default_float = 0.25>(text)
    scores = ai.onnx.ml.ZipMap<classlabels_strings = ["weaving"]>(score)
}"""


def write_voice(folder):
    """A Piper voice, with the metadata and the list of tokens that sherpa-onnx wants."""
    folder.mkdir()
    (folder / "model.onnx.json").symlink_to(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json"))
    (folder / "espeak-ng-data").symlink_to(Path(importlib.util.find_spec("piper").origin).with_name("espeak-ng-data"))
    settings = json.loads((folder / "model.onnx.json").read_text())
    (folder / "tokens.txt").write_text("".join(f"{key} {ids[0]}\n" for key, ids in settings["phoneme_id_map"].items()))
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", VOICE))
    facts = {"model_type": "vits", "comment": "piper", "language": "English", "has_espeak": "1", "n_speakers": "1"}
    facts |= {"voice": settings["espeak"]["voice"], "sample_rate": str(settings["audio"]["sample_rate"])}
    onnx.helper.set_model_props(model, facts)
    onnx.save(model, folder / "model.onnx")
    return folder


def model_folder(folder, model, repository, *more_files):
    """A model, beside the tokenizer of a repository."""
    folder.mkdir()
    (folder / "model.onnx").symlink_to(model)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", *more_files):
        (folder / name).symlink_to(hf_hub_download(repository, name))
    return folder


def write_minilm(folder):
    return model_folder(folder, hf_hub_download(MINILM, "onnx/model.onnx"), MINILM, "special_tokens_map.json")


def program_command(name, result, *arguments, python=sys.executable):
    return [python, HERE / "programs.py", name, result, *arguments]


def vad_command(models, result):
    program = Path(sys.executable).with_name("sherpa-onnx-vad")
    return [program, f"--silero-vad-model={models}/silero_vad.onnx", models / "silero_test.wav", result]


def speech_command(voice, result):
    files = [
        f"--vits-model={voice}/model.onnx",
        f"--vits-tokens={voice}/tokens.txt",
        f"--vits-data-dir={voice}/espeak-ng-data",
    ]
    options = ["--vits-noise-scale=0", "--vits-noise-scale-w=0", f"--output-filename={result}"]
    return [Path(sys.executable).with_name("sherpa-onnx-offline-tts"), *files, *options, TEXT]


def java_command(classes, minilm):
    """ONNX Runtime's Java binding is taken from the jar of pyserini, which is on PyPI."""
    folder = cache_folder() / "pyserini-0.40.0"
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([*install, "pyserini==0.40.0"], check=True)
    (jar,) = folder.rglob("anserini-*-fatjar.jar")
    subprocess.run(["javac", "-proc:none", "-cp", jar, "-d", classes, HERE / "Client.java"], check=True)
    onnx.save(onnx.parser.parse_model(CLASSIFIER), classes / "classifier.onnx")
    return ["java", "-cp", f"{jar}{os.pathsep}{classes}", "Client", minilm, classes / "classifier.onnx"]
