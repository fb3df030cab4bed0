"""The command line of the benchmark."""

import argparse
import importlib.metadata
import os
import re
import sys
import tempfile
from pathlib import Path

import treadle
from bench.arena import report_arena
from bench.chart import chart_of
from bench.limits import report_limits
from bench.page import CHART, PAGE, with_sections
from bench.runtimes import PEERS, OnnxRuntime, OpenVino
from bench.settings import Settings
from bench.speed import report_avx2, report_overheads, report_speed
from bench.startup import report_new_shapes, report_startup
from bench.workloads import OVERHEADS, WORKLOADS

REPORTS = {"startup": report_startup, "new-shape": report_new_shapes, "arena": report_arena}
NAMES = [workload.name for workload in WORKLOADS + OVERHEADS] + list(REPORTS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measures Treadle beside its peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(NAMES)}")
    parser.add_argument("--threads", type=int, action="append", help="may be repeated; by default 1 and 2")
    parser.add_argument("--rounds", type=int, default=10, help="by default 10")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--no-openvino", action="store_true", help="compare with ONNX Runtime alone")
    peers.add_argument("--avx2", action="store_true", help="only compare with OpenVINO, both held to AVX2")
    parser.add_argument("--write", action="store_true", help=f"put the results into docs/{PAGE.name} and {CHART.name}")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(NAMES)):
        parser.error(f"there is no {', '.join(unknown)}; there are {', '.join(NAMES)}")
    if arguments.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    if min(arguments.threads or [1]) < 1:
        parser.error("a thread count is at least 1")
    return arguments


def describe_setting(settings: Settings) -> str:
    versions = [f"{peer.title} {importlib.metadata.version(peer.distribution)}" for peer in settings.peers]
    processor = Path("/proc/cpuinfo").read_text()
    name, family, model = (
        re.findall(rf"^{key}\s*: (.*)", processor, re.M) for key in ("model name", "cpu family", "model")
    )
    hardware = f"{name[0]} (family {family[0]}, model {model[0]})" if name and family and model else os.uname().machine
    software = ", ".join([f"Treadle {treadle.__version__}", *versions, f"Python {sys.version.split()[0]}"])
    return f"{software}.\n{hardware}, {len(os.sched_getaffinity(0))} logical cores."


def run(arguments: argparse.Namespace, settings: Settings) -> None:
    names = arguments.names or NAMES
    workloads = [workload for workload in WORKLOADS if workload.name in names]
    for_avx2 = [workload for workload in workloads if arguments.names or not workload.is_long]
    settings.publish("setting", describe_setting(settings))
    if arguments.avx2:
        return report_avx2(for_avx2, settings)
    if workloads:
        contests = report_speed(workloads, settings)
        if arguments.write:
            CHART.write_text(chart_of(contests))
        report_limits(contests, settings)
    if overheads := [workload for workload in OVERHEADS if workload.name in names]:
        report_overheads(overheads, settings)
    for name, report in REPORTS.items():
        if name in names:
            report(settings)
    if not arguments.names and OpenVino in settings.peers and os.uname().machine == "x86_64":
        report_avx2(for_avx2, settings)


def main() -> int:
    arguments = parse_arguments()
    # NumPy's own thread pool would spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        peers = [OnnxRuntime] if arguments.no_openvino else PEERS
        settings = Settings(list(peers), arguments.threads or [1, 2], arguments.rounds, Path(folder))
        try:
            run(arguments, settings)
        finally:  # What was measured before an interruption is kept.
            if arguments.write:
                PAGE.write_text(with_sections(PAGE.read_text(), settings.sections))
    for fault in dict.fromkeys(settings.faults):
        print(f"error: {fault}", file=sys.stderr)
    return 1 if settings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
