"""The guide's program, which starts Ray by itself."""

import os
import subprocess
import sys


def test_the_guide_runs_with_no_cluster(checkout, examples_in, home, tmp_path):
    (tmp_path / "shapes.onnx").symlink_to(checkout / "examples/shapes/shapes.onnx")
    environment = os.environ | {"HOME": str(home), "RAY_ADDRESS": "local"}
    (program,) = examples_in("docs/ray.md", "python")
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True, timeout=600)
