"""llama.cpp and its form of SmolLM2, each made once into the cache."""

import subprocess
import tempfile
from pathlib import Path

from zoo.environment import cache_folder, environment_python, exporter_python, locked

FOLDER = Path(__file__).parent


def llama_python() -> Path:
    """The interpreter of the environment that has llama-cpp-python. Compiling it takes some minutes."""
    options = f"-DGGML_NATIVE=ON;-DLLAVA_BUILD=OFF;-DCMAKE_PROJECT_llama.cpp_INCLUDE={FOLDER / 'options.cmake'}"
    return environment_python("llama", FOLDER / "requirements.txt", exporter_python(), SKBUILD_CMAKE_ARGS=options)


def smollm_gguf() -> Path:
    path = cache_folder() / "models" / "smollm2-q4_0.gguf"
    with locked(path.name):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                made = Path(folder, path.name)
                subprocess.run([llama_python(), FOLDER / "convert.py", made], check=True)
                made.replace(path)
    return path
