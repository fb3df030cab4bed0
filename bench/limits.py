"""The least time that the machine allows a workload, and how much of it runs on reference kernels."""

import functools
import subprocess
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import treadle
from bench.measure import Prepared
from bench.results import Limit
from bench.runtimes import Feed, Treadle
from bench.settings import Settings, show_progress
from bench.workload import Work, single_call

PROGRAMS = Path(treadle.__file__).parents[2] / "bin"
PROFILED_FEEDS = 14
# Of the calls of one session in a program, such as the tokens of a decoder.
PROFILED_CALL_INTERVAL = 16
# What the processor's dot product of bytes does in the time of one float32 multiply-add.
BYTES_IN_A_MULTIPLY_ADD = 4


def _output_of(program: str, *arguments: int) -> str:
    command = [str(PROGRAMS / program), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@functools.cache
def machine_limits(threads: int, buffer_bytes: int) -> tuple[float, float]:
    """The operations and the bytes of one second."""
    operations, bandwidth = _output_of("treadle_machine_limits", threads, buffer_bytes).split()
    return float(operations), float(bandwidth)


class _ProfiledTreadle(Treadle):
    """Profiles some calls of each session. A call that it passes over counts as the last one profiled."""

    def __init__(self) -> None:
        super().__init__()
        self.profiles: list[treadle.Profile] = []

    def session(self, path: Path, threads: int) -> Any:
        session = super().session(path, threads)
        own: list[treadle.Profile] = []

        def run(feed: Feed, **options: Any) -> Any:
            # The first call is apt to be unlike the others.
            is_due = len(own) == 0 or (len(own) - 1) % PROFILED_CALL_INTERVAL == 0
            own.append(treadle.profile(session, feed, runs=1) if is_due else own[-1])
            self.profiles.append(own[-1])
            return session.run(feed, **options)

        return SimpleNamespace(run=run, reset=session.reset, rewind=session.rewind)


def _profiles(prepared: Prepared) -> list[treadle.Profile]:
    if prepared.workload.program is single_call:
        session = Treadle().session(prepared.compiled[0], threads=1)
        return [treadle.profile(session, feed, runs=3) for feed in prepared.feeds[:PROFILED_FEEDS]]
    runtime = _ProfiledTreadle()
    prepared.workload.program(runtime, prepared.compiled, 1)(prepared.feeds[0])
    return runtime.profiles


def _work_in(profiles: Sequence[treadle.Profile], file_bytes: int) -> list[Work]:
    """A product's bytes include its activations, which need not leave the caches, so the file's size caps them."""
    products = [[entry for entry in profile.operators if entry.flops] for profile in profiles]
    operations = [
        sum(entry.flops / (BYTES_IN_A_MULTIPLY_ADD if entry.op.startswith("Byte") else 1) for entry in entries)
        for entries in products
    ]
    weights = min(file_bytes, *(sum(entry.bytes for entry in entries) for entries in products))
    return [Work(count / len(profiles), weights / len(profiles), int(weights)) for count in operations if count]


def study(prepared: Prepared) -> tuple[Sequence[Work], float]:
    """The stages of a mean call, and its share on reference kernels."""
    workload = prepared.workload
    show_progress(f"profiling {workload.name}")
    profiles = _profiles(prepared)
    entries = [entry for profile in profiles for entry in profile.operators]
    on_reference = sum(entry.seconds for entry in entries if entry.engine == "reference")
    share = on_reference / sum(entry.seconds for entry in entries)
    if workload.work:
        return workload.work(prepared.sources), share
    return _work_in(profiles, prepared.sources[0].stat().st_size), share


def limit_of(work: Sequence[Work], threads: int) -> Limit | None:
    if not work:
        return None
    limits = [machine_limits(threads, stage.buffer_bytes) for stage in work]
    peak = max(operations for operations, _ in limits)
    times = [(stage.operations / peak, stage.bytes_read / limit[1]) for stage, limit in zip(work, limits, strict=True)]
    least = sum(map(max, times))
    computing = sum(arithmetic for arithmetic, reading in times if arithmetic >= reading)
    return Limit(least, "arithmetic" if computing >= least / 2 else "bandwidth", peak, limits[-1][1])


def report_kernels(settings: Settings) -> None:
    show_progress("timing matrix products")
    settings.publish("kernels", _output_of("treadle_kernel_bench", settings.threads[0]))
