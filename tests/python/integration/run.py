"""Runs the tests of one folder here in an environment of its own: run.py FOLDER [PYTEST ARGUMENT...].

With no arguments, the folder's timing.py follows, if it has one.
"""

import subprocess
import sys
from pathlib import Path

from zoo.environment import environment_python, exporter_python

NEED_PYTORCH = ("clients", "torch", "packages")

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    folder = Path(__file__).parent / name
    base = exporter_python() if name in NEED_PYTORCH else None
    python = environment_python(f"test-{name}", folder / "requirements.txt", base)
    status = subprocess.call([python, "-m", "pytest", folder, *arguments])
    if status == 0 and not arguments and (folder / "timing.py").exists():
        status = subprocess.call([python, folder / "timing.py"])
    sys.exit(status)
