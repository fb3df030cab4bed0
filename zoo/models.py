"""The models of the zoo, each exported or downloaded once into the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from zoo.environment import cache_folder, exporter_python, locked

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}

# The float32 model that each low-precision form is made from, and is judged against.
ORIGINALS = {
    "minilm-quantized": "minilm",
    "minilm-fp16": "minilm",
    "minilm-int8": "minilm",
    "reranker-int8": "reranker",
    "smollm2-int8": "smollm2",
    "vit-int8": "vit",
    "whisper-encoder-int8": "whisper-encoder",
    "minilm-q4": "minilm",
    "smollm2-q4": "smollm2",
}


def path_of(name: str) -> Path:
    """The model's ONNX file, made first if the cache lacks it."""
    return made_once(cache_folder() / "models" / f"{name}.onnx", partial(_make, name))


def made_once(path: Path, make: Callable[[Path], None]) -> Path:
    with locked(f"{path.parent.name}-{path.stem}"):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Files appear only once they are whole, so an interrupted export is simply done again.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                make(Path(folder, path.name))
                for file in [*Path(folder).glob("*.npz"), *Path(folder).glob("*.onnx")]:
                    file.replace(path.with_name(file.name))
    return path


def export_with(module: str, name: str, target: Path, original: Path | None) -> None:
    """Runs a module of this package in the exporters' environment."""
    command = [*map(str, [exporter_python(), "-m", module, name, target, *filter(None, [original])])]
    print(f"exporting {name}", file=sys.stderr)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "HF_HUB_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"exporting {name} failed:\n{result.stderr[-4000:]}")


def _make(name: str, target: Path) -> None:
    if name in DOWNLOADS:
        shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), target)
    else:
        export_with("zoo.export", name, target, path_of(ORIGINALS[name]) if name in ORIGINALS else None)
