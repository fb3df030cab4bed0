"""What all measurements of one run of the benchmark share."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import treadle
from bench.runtimes import Runtime, Treadle


@dataclass
class Settings:
    peers: list[type[Runtime]]
    threads: list[int]
    rounds: int
    folder: Path
    """For files that last as long as the run."""
    faults: list[str] = field(default_factory=list)
    """Where Treadle failed or gave another answer."""

    @property
    def runtimes(self) -> list[type[Runtime]]:
        return [Treadle, *self.peers]

    def files(self, source: Path, optimize: bool = True) -> dict[type[Runtime], Path]:
        """The file that each runtime opens: for Treadle a compiled one, as in production."""
        compiled = self.folder / f"{source.stem}.trdl"
        if not compiled.exists():
            treadle.compile(source, optimize=optimize).save(compiled)
        return {runtime: compiled if runtime is Treadle else source for runtime in self.runtimes}


def show_progress(activity: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{activity}", end="\r", file=sys.stderr, flush=True)
