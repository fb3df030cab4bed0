"""The command line of the benchmark of threads: simulated scaling, measured scaling, and sessions that share cores."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import treadle
from bench.measure import Prepared, measure
from bench.runtimes import PEERS, Feed
from bench.settings import Settings, show_progress
from bench.sharing import MANY_THREADS, busy_pairs, rates_around_many_threads, ratio_text, speedups_of
from bench.simulation import Simulation, losses_text, simulated_text
from bench.tables import table_text, timing_text
from bench.workload import Workload
from zoo.corpus import NAMES, corpus_path

COMPARED_THREADS = (2, 3, 5, 8, 16, 33, 64)
# Peers round in their own ways between the layers of a model of lower precision; `make zoo` judges those.
MAX_DIFFERENCE = float("inf")


@dataclass
class Case:
    source: Path
    compiled: Path
    feed: Feed

    @property
    def name(self) -> str:
        return self.source.stem

    def simulate(self, cores: Sequence[int], rounds: int) -> Simulation:
        show_progress(f"simulating {self.name}")
        return Simulation.of(self.compiled, self.name, self.feed, cores, rounds)


def report_simulated(cases: Sequence[Case], arguments: argparse.Namespace, settings: Settings) -> str:
    cores = sorted(arguments.cores or [2, 4, 8, 16, 32, 64])
    simulations = [case.simulate(cores, settings.rounds) for case in cases]
    losses = [losses_text(simulation, cores[-1], arguments.steps) for simulation in simulations if arguments.steps]
    return "\n\n".join([*losses, simulated_text(simulations, cores, arguments.bandwidth)])


def report_measured(cases: Sequence[Case], arguments: argparse.Namespace, settings: Settings) -> str:
    available = len(os.sched_getaffinity(0))
    cores = arguments.cores or sorted({available, *(2**power for power in range(available.bit_length()))})
    titles = (runtime.title for runtime in settings.runtimes)
    rows = [["model", "threads", "simulated speed-up", "measured", *titles, "lead", "difference"]]
    for case in cases:
        workload = Workload(case.name, case.name, lambda _: [], list, tolerance=MAX_DIFFERENCE)
        prepared = Prepared(workload, [case.source], [case.compiled], [case.feed])
        simulation = case.simulate(cores, settings.rounds)
        for threads in cores:
            contest = measure(prepared, settings.runtimes, threads, settings)
            timings = [timing_text(own.samples) if own.samples else "fails" for own in (contest.ours, *contest.peers)]
            measured = ratio_text(speedups_of(case.compiled, case.feed, threads, settings.rounds))
            figures = f"{contest.lead or np.nan:.2f}", f"{contest.ours.difference or 0:.0e}"
            rows.append([case.name, str(threads), f"{simulation.speedup(threads):.2f}", measured, *timings, *figures])
    return table_text("Measured on this machine, beside the simulation.", rows)


def report_sharing(cases: Sequence[Case], arguments: argparse.Namespace, settings: Settings) -> str:
    rows = [["model", f"2 threads after {MANY_THREADS}", "two sessions of 2 threads", "the lesser's share"]]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for case in cases:
            show_progress(f"sharing cores on {case.name}")
            rates = processes.map(partial(rates_around_many_threads, case.compiled), [case.feed] * settings.rounds)
            after = ratio_text([later / earlier for earlier, later in rates])
            throughputs, share = processes.submit(busy_pairs, case.compiled, case.feed, settings.rounds).result()
            rows.append([case.name, after, ratio_text(throughputs), f"{share:.0%}"])
    title = "Calls in a second, as a ratio: to the same session before, and to two sessions of 1 thread, on two cores."
    return table_text(title, rows)


def report_bits(cases: Sequence[Case], arguments: argparse.Namespace, settings: Settings) -> str:
    counts = arguments.cores or COMPARED_THREADS
    same = 0
    for case in cases:
        show_progress(f"comparing the bits of {case.name}")
        model = treadle.load(case.compiled)
        runs = (treadle.Session(model, threads=threads).run(case.feed) for threads in (1, *counts))
        expected, *others = ([array.tobytes() for array in outputs.values()] for outputs in runs)
        if different := [threads for threads, own in zip(counts, others, strict=True) if own != expected]:
            settings.faults.append(f"{case.name} has other bits at {different} threads than at one")
        same += not different
    return f"{same} of {len(cases)} models have the bits of one thread at {', '.join(map(str, counts))} threads."


PARTS: dict[str, Callable[[Sequence[Case], argparse.Namespace, Settings], str]] = {
    "simulated": report_simulated,
    "measured": report_measured,
    "sharing": report_sharing,
    "bits": report_bits,
}


def source_of(text: str) -> Path:
    path = Path(text) if text.endswith(".onnx") else corpus_path(text) if text in NAMES else Path(f"{text}.onnx")
    if missing := [file for file in (path, path.with_suffix(".npz")) if not file.is_file()]:
        raise argparse.ArgumentTypeError(f"there is no {missing[0]}")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, default="simulated", help="by default simulated")
    parser.add_argument(
        "sources",
        nargs="*",
        type=source_of,
        metavar="MODEL",
        help="a model of the corpus, or MODEL.onnx with its inputs in MODEL.npz; by default the whole corpus",
    )
    parser.add_argument(
        "--cores", type=int, action="append", choices=range(1, 257), metavar="N", help="may be repeated"
    )
    parser.add_argument("--rounds", type=int, default=10, help="by default 10")
    parser.add_argument("--bandwidth", type=float, default=200, metavar="GB/S", help="to simulate; by default 200")
    parser.add_argument("--steps", type=int, default=0, metavar="N", help="list each model's N slowest kinds of step")
    arguments = parser.parse_intermixed_args()
    if arguments.rounds < 2 or not arguments.bandwidth > 0:
        parser.error("it takes at least 2 rounds, and a bandwidth above 0")
    arguments.sources = arguments.sources or [corpus_path(name) for name in NAMES]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # NumPy's own thread pool would spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(list(PEERS), [], arguments.rounds, Path(folder))
        cases = [
            Case(source, settings.compiled(source), dict(np.load(source.with_suffix(".npz"))))
            for source in arguments.sources
        ]
        text = PARTS[arguments.part](cases, arguments, settings)
    show_progress("")
    print(text)
    for fault in dict.fromkeys(settings.faults):
        print(f"error: {fault}", file=sys.stderr)
    return 1 if settings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
