"""The pages that need PyTorch run as they are written."""

import pytest
import torch

from tutorial import follow_tutorial


def test_the_tutorial_serves_what_the_module_computes(examples_in, checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": __name__}
    exec(examples_in("docs/tutorial.md", "python")[0], names)

    # The project's own environment has the server's packages, and no PyTorch.
    probabilities = follow_tutorial(examples_in, checkout / ".venv/bin/python", tmp_path)
    square = torch.nn.functional.pad(torch.nn.functional.pad(torch.zeros(1, 8, 8), [1] * 4, value=1), [3] * 4)
    assert probabilities == pytest.approx(names["module"](square)[0].tolist(), abs=1e-5)
