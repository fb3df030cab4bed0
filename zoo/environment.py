"""The cache folder, and in it an environment that keeps PyTorch and the exporters apart from the project's own."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle"


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Makes other processes wait rather than do the same work."""
    path = cache_folder() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def exporter_python() -> Path:
    """The exporters' interpreter, installed on first use and whenever the requirements change."""
    folder = cache_folder() / "exporters"
    python = folder / "bin" / "python"
    installed = folder / REQUIREMENTS.name
    with locked("exporters"):
        if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
            print(f"installing the exporters in {folder} (several gigabytes)", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", "-r", REQUIREMENTS], check=True)
            installed.write_text(REQUIREMENTS.read_text())
    return python
