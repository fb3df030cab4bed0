"""Follows docs/tutorial.md from its second step. It needs only the standard library."""

import json
import shlex
import subprocess

from running_server import Server


def output_of(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def follow_tutorial(examples_in, python, folder):
    """Starts from the folder's shapes.onnx. Gives the square's probabilities, which the server must repeat."""
    _, program, client = examples_in("docs/tutorial.md", "python")
    *commands, serve = map(shlex.split, "".join(examples_in("docs/tutorial.md", "sh")).splitlines())
    for command in commands:
        output_of(folder, python, "-m", *command)
    probabilities = json.loads(output_of(folder, python, "-c", program))

    assert serve[:2] == ["treadle", "serve"] and serve[-2:] == ["--port", "8000"]
    with Server(*serve[2:-2], python=python, cwd=folder) as server:
        served = json.loads(output_of(folder, python, "-c", client.replace(":8000", f":{server.port}")))
    assert all(abs(first - second) < 1e-6 for first, second in zip(served, probabilities, strict=True))
    return probabilities
