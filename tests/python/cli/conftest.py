import pytest

from support.command import Command


@pytest.fixture
def cli(programs, tmp_path):
    """Runs the command in the test's own folder."""
    return Command(programs / "treadle", tmp_path)
