"""Runs the tests of one folder here in an environment of its own: run.py FOLDER [PYTEST ARGUMENT...]."""

import os
import sys
from pathlib import Path

from zoo.environment import environment_python, exporter_python

NEED_PYTORCH = ("clients", "torch", "packages")

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    folder = Path(__file__).parent / name
    base = exporter_python() if name in NEED_PYTORCH else None
    python = environment_python(f"test-{name}", folder / "requirements.txt", base)
    os.execv(python, [python, "-m", "pytest", folder, *arguments])
