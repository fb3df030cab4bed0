"""Running the `treadle` command, and models for it."""

import json
import subprocess

import onnx
import pytest

from support import parse_model


class Command:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder

    def __call__(self, *arguments, status=0):
        result = subprocess.run([self.program, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stderr
        assert status == 0 or result.stderr.startswith("error: ")
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def model(self, source):
        """Writes a `ModelProto`, or a graph in the text syntax, and returns the file's name."""
        onnx.save(parse_model(source) if isinstance(source, str) else source, self.folder / "model.onnx")
        return "model.onnx"


@pytest.fixture
def cli(programs, tmp_path):
    """Runs the command in the test's own folder."""
    return Command(programs / "treadle", tmp_path)
