"""The command, and the plug-ins with the fake device and with planted faults."""

import pytest

import treadle
from support.command import Command


@pytest.fixture
def cli(programs, tmp_path):
    return Command(programs / "treadle", tmp_path)


@pytest.fixture(scope="session")
def fake(programs):
    return programs.parent / "lib/libtreadle_fake.so"


@pytest.fixture(scope="session")
def planted(programs):
    """Its pass turns Sub into Add. On its engine, Abs copies, Neg fails and Relu is off by the last bit."""
    return programs.parent / "lib/libtreadle_planted.so"


@pytest.fixture
def registry(fake, planted):
    registry = treadle.Registry()
    registry.load_plugin(fake)
    registry.load_plugin(planted)
    return registry
