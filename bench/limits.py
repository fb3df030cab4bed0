"""How near each workload comes to the limits of the machine, and how much of it runs on reference kernels."""

import functools
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import treadle
from bench.measure import Contest, Prepared
from bench.settings import Settings, show_progress
from bench.tables import seconds_text, table_text
from bench.workload import Work, single_call
from treadle.report import NodeReport

PROGRAM = Path(treadle.__file__).parents[2] / "bin" / "treadle_machine_limits"
PROFILED_FEEDS = 14
# What the processor's dot product of bytes does in the time of one float32 multiply-add.
BYTES_IN_A_MULTIPLY_ADD = 4


@functools.cache
def machine_limits(threads: int, buffer_bytes: int) -> tuple[float, float]:
    """The operations and the bytes of one second."""
    command = [str(PROGRAM), str(threads), str(buffer_bytes)]
    operations, bandwidth = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return float(operations), float(bandwidth)


def _profiles(prepared: Prepared) -> list[treadle.Profile]:
    session = treadle.Session(treadle.load(prepared.compiled[0]), threads=1)
    return [treadle.profile(session, feed, runs=3) for feed in prepared.feeds[:PROFILED_FEEDS]]


def _work_in(profiles: Sequence[treadle.Profile], file_bytes: int) -> list[Work]:
    """A product's bytes include its activations, which need not leave the caches, so the file's size caps them."""
    products = [[entry for entry in profile.operators if entry.flops] for profile in profiles]
    operations = [
        sum(entry.flops / (BYTES_IN_A_MULTIPLY_ADD if entry.op.startswith("Quantized") else 1) for entry in entries)
        for entries in products
    ]
    weights = min(file_bytes, *(sum(entry.bytes for entry in entries) for entries in products))
    return [Work(count / len(profiles), weights / len(profiles), int(weights)) for count in operations if count]


def _on_reference(nodes: Sequence[NodeReport]) -> Iterator[str]:
    for node in nodes:
        if node["engine"] == "reference":
            yield node["op"]
        for subgraph in node["subgraphs"]:
            yield from _on_reference(subgraph)


def _study(prepared: Prepared) -> tuple[Sequence[Work], str]:
    """The stages of a call, and its share on reference kernels. A program of several calls cannot be profiled."""
    workload = prepared.workload
    work = workload.work(prepared.sources) if workload.work else []
    if workload.program is not single_call:
        left = {op for path in prepared.compiled for op in _on_reference(treadle.load(path).report()["nodes"])}
        return work, f"not timed: {', '.join(sorted(left))}" if left else "0.0%"
    profiles = _profiles(prepared)
    entries = [entry for profile in profiles for entry in profile.operators]
    seconds = sum(entry.seconds for entry in entries if entry.engine == "reference")
    share = seconds / sum(profile.seconds for profile in profiles)
    return work or _work_in(profiles, prepared.sources[0].stat().st_size), f"{share:.1%}"


def _limit_cells(work: Sequence[Work], contest: Contest) -> list[str]:
    if not work or not contest.ours.samples:
        return [""] * 5
    limits = [machine_limits(contest.threads, stage.buffer_bytes) for stage in work]
    peak = max(operations for operations, _ in limits)
    times = [(stage.operations / peak, stage.bytes_read / limit[1]) for stage, limit in zip(work, limits, strict=True)]
    least = sum(map(max, times))
    computing = sum(arithmetic for arithmetic, reading in times if arithmetic >= reading)
    cause = "arithmetic" if computing >= least / 2 else "bandwidth"
    rates = [f"{peak / 1e9:.0f}", f"{limits[-1][1] / 1e9:.0f}"]
    return [*rates, seconds_text(least), cause, f"{least / contest.ours.seconds:.0%}"]


def report_limits(contests: Sequence[Contest], settings: Settings) -> None:
    if not PROGRAM.exists():
        return settings.publish("limits", f"The limits were not measured: `make bench` builds {PROGRAM.name}.")
    rows = [["workload", "threads", "peak GFLOP/s", "GB/s", "limit", "mostly by", "share reached", "on reference"]]
    studies = {}
    for contest in contests:
        workload = contest.workload
        show_progress(f"finding the limit of {workload.name}")
        if workload.name not in studies:
            studies[workload.name] = _study(contest.prepared) if contest.ours.samples else ([], "")
        work, on_reference = studies[workload.name]
        rows.append([workload.title, str(contest.threads), *_limit_cells(work, contest), on_reference])
    title = "The least time that the machine allows a call, as a share of Treadle's, and its time in reference kernels."
    settings.publish("limits", table_text(title, rows))
