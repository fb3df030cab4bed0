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
from bench.runtimes import PEERS, OnnxRuntime
from bench.settings import Settings
from bench.speed import report_speed
from bench.startup import report_new_shapes, report_startup
from bench.workloads import WORKLOADS

REPORTS = {"startup": report_startup, "new-shape": report_new_shapes, "arena": report_arena}
DEFAULT_NAMES = [workload.name for workload in WORKLOADS if workload.is_default] + list(REPORTS)
ALL_NAMES = [workload.name for workload in WORKLOADS] + list(REPORTS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measures Treadle beside its peers.")
    others = [name for name in ALL_NAMES if name not in DEFAULT_NAMES]
    parser.add_argument(
        "names", nargs="*", help=f"by default {', '.join(DEFAULT_NAMES)}; also {', '.join(others)}, all"
    )
    parser.add_argument("--threads", type=int, action="append", help="may be repeated; by default 1 and 2")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--no-openvino", action="store_true", help="compare with ONNX Runtime alone")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - {*ALL_NAMES, "all"}):
        parser.error(f"there is no {', '.join(unknown)}; there are {', '.join(ALL_NAMES)}")
    if arguments.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    return arguments


def print_setting(settings: Settings) -> None:
    versions = [f"{peer.title} {importlib.metadata.version(peer.distribution)}" for peer in settings.peers]
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    print(", ".join([f"Treadle {treadle.__version__}", *versions]) + "; float32 unless a workload says otherwise")
    print(f"{processor[0]}, {len(os.sched_getaffinity(0))} logical cores", flush=True)


def main() -> int:
    arguments = parse_arguments()
    names = ALL_NAMES if "all" in arguments.names else arguments.names or DEFAULT_NAMES
    # NumPy's own thread pool would spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        peers = [OnnxRuntime] if arguments.no_openvino else PEERS
        settings = Settings(list(peers), arguments.threads or [1, 2], arguments.rounds, Path(folder))
        print_setting(settings)
        if workloads := [workload for workload in WORKLOADS if workload.name in names]:
            report_speed(workloads, settings)
        for name, report in REPORTS.items():
            if name in names:
                report(settings)
    for fault in settings.faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if settings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
