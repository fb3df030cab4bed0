"""Where a run's time goes, by node and by operator."""

from collections.abc import Mapping
from typing import NamedTuple

from treadle import _core
from treadle.model import Model
from treadle.paths import Path, path_text
from treadle.session import Session
from treadle.values import as_inputs


class ProfileEntry(NamedTuple):
    """The figures of one run for a node, or for all nodes of an operator and an engine."""

    op: str
    engine: str
    """Empty for work that needs no kernel: copies and control flow."""
    names: list[str]
    """The nodes of the user's model that a node stands for."""
    operands: str
    calls: int
    seconds: float
    share: float
    flops: float
    """Two for each multiply-add in the plain formula of a product, convolution, attention or recurrent layer."""
    bytes: float
    """What it reads and writes, each operand counted once."""


class Profile:
    """What `profile` measured. Printing it gives a table."""

    nodes: list[ProfileEntry]
    """The slowest first."""
    operators: list[ProfileEntry]
    """The slowest first."""
    runs: int
    seconds: float
    """The median of a whole run."""

    def __init__(self, native: _core.Profile) -> None:
        self._native = native
        self.nodes = [ProfileEntry(*fields) for fields in native.nodes()]
        self.operators = [ProfileEntry(*fields) for fields in native.operators()]
        self.runs = native.runs
        self.seconds = native.seconds

    def save_timeline(self, path: Path) -> None:
        """Writes the last run in the JSON trace format that Perfetto opens."""
        self._native.save_timeline(path_text(path))

    def table(self, top: int | None = 20) -> str:
        """The `top` slowest nodes, or all of them, and then the operators."""
        heading = f"{'us':>10} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7} {'calls':>6}  {'engine':10} operator"
        total = f"a run takes {self.seconds * 1e6:.1f} us, the median of {self.runs}"
        return "\n".join([heading, *map(_row, self.nodes[:top]), "", *map(_row, self.operators), total])

    def __str__(self) -> str:
        return self.table()


def profile(
    source: Model | Session, inputs: Mapping[str, object], *, runs: int | None = None, timeout: float | None = None
) -> Profile:
    """Times each node over `runs` runs, after one that is not timed; by default for about a second.

    Pass a `Session` to choose the number of threads. `timeout` is for each run, in seconds.
    """
    session = Session(source) if isinstance(source, Model) else source
    return Profile(_core.profile(session, as_inputs(inputs), runs, timeout))


def _row(entry: ProfileEntry) -> str:
    def rate(amount: float) -> str:
        return f"{amount / entry.seconds / 1e9:.1f}" if amount and entry.seconds else ""

    figures = f"{entry.seconds * 1e6:10.1f} {entry.share:6.1%} {rate(entry.flops):>8} {rate(entry.bytes):>7}"
    node = f" {entry.names[0]!r}" if entry.names else ""
    return f"{figures} {entry.calls:6}  {entry.engine:10} {entry.op}{node}  {entry.operands}".rstrip()
