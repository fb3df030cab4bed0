"""The least time that the machine allows a workload."""

import functools
import subprocess
from collections.abc import Sequence
from pathlib import Path

import treadle
from bench.measure import Prepared
from bench.results import Limit
from bench.runtimes import Treadle
from bench.settings import Settings, show_progress
from bench.workload import Work

PROGRAMS = Path(treadle.__file__).parents[2] / "bin"
PROFILED_FEEDS = 14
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


def reading_seconds(threads: int, buffer_bytes: int) -> float:
    """The least time to read so many bytes. Each call measures afresh, so that it can be a turn of a round."""
    return buffer_bytes / machine_limits.__wrapped__(threads, buffer_bytes)[1]


def _work_in(profiles: Sequence[treadle.Profile], file_bytes: int) -> list[Work]:
    """A product's bytes include its activations, which need not leave the caches, so the file's size caps them."""
    products = [[entry for entry in profile.nodes if entry.flops] for profile in profiles]
    operations = [
        sum(entry.flops / (BYTES_IN_A_MULTIPLY_ADD if "int8" in entry.operands else 1) for entry in entries)
        for entries in products
    ]
    weights = min(file_bytes, *(sum(entry.bytes for entry in entries) for entries in products))
    return [Work(count / len(profiles), weights / len(profiles), int(weights)) for count in operations if count]


def study(prepared: Prepared) -> Sequence[Work]:
    """The stages of a mean call."""
    workload = prepared.workload
    show_progress(f"profiling {workload.name}")
    if workload.work:
        return workload.work(prepared.sources)
    session = Treadle().session(prepared.compiled[0], threads=1)
    profiles = [treadle.profile(session, feed, runs=1) for feed in prepared.feeds[:PROFILED_FEEDS]]
    return _work_in(profiles, prepared.sources[0].stat().st_size)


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
    print(_output_of("treadle_kernel_bench", settings.threads[0]))
