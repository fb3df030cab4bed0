"""The cache folder, and in it the environments that keep PyTorch and other large packages apart from the project's."""

import contextlib
import fcntl
import os
import subprocess
import sys
import sysconfig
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


def environment_python(name: str, requirements: Path, base: Path | None = None, **variables: str) -> Path:
    """The interpreter of an environment, installed on first use and whenever the requirements change.

    It also sees the packages of the environment whose interpreter is `base`, and does not install those again. The
    installer gets the environment `variables`.
    """
    folder = cache_folder() / name
    python = folder / "bin" / "python"
    installed = folder / "requirements.txt"
    with locked(name):
        if not installed.exists() or installed.read_text() != requirements.read_text():
            print(f"installing the environment {folder}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            if base is not None:
                (_packages_of(python) / "base.pth").write_text(str(_packages_of(base)))
            command = [str(python), "-m", "pip", "install", "--quiet", "--no-compile", "-r", str(requirements)]
            subprocess.run(command, env=os.environ | variables, check=True)
            installed.write_text(requirements.read_text())
    return python


def exporter_python() -> Path:
    """The exporters' interpreter. With PyTorch, its environment takes several gigabytes."""
    return environment_python("exporters", REQUIREMENTS)


def _packages_of(python: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(python.parents[1])}))
