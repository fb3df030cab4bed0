"""The time of a warm call, and peak resident memory, for each workload and runtime."""

import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from bench.runtimes import Feed, OnnxRuntime, Runtime, Treadle
from bench.settings import Settings, show_progress
from bench.tables import bytes_text, print_table, timing_text
from bench.worker import Subject, Worker, WorkerError
from bench.workloads import Workload

ROUND_SECONDS = 0.1


@dataclass
class Outcome:
    """Of one runtime on one workload."""

    failure: str = ""
    samples: list[float] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    peak_bytes: int = 0


Outcomes = dict[type[Runtime], Outcome]


def measure(files: dict[type[Runtime], Path], feeds: Sequence[Feed], threads: int, rounds: int) -> Outcomes:
    """The runtimes take turns, so that a slow spell of the machine falls on all alike."""
    outcomes = {runtime: Outcome() for runtime in files}
    with ExitStack() as stack:
        ready = []
        for runtime, worker in [(runtime, stack.enter_context(Worker(runtime))) for runtime in files]:
            outcome = outcomes[runtime]
            try:
                worker.call(Subject.start, files[runtime], threads, feeds)
                outcome.answers = worker.call(Subject.answer, 0) + worker.call(Subject.answer, len(feeds) // 2)
                call_seconds = worker.call(Subject.time_passes, 1)
                if call_seconds < ROUND_SECONDS / 100:
                    call_seconds = worker.call(Subject.time_passes, math.ceil(100 / len(feeds)))
                ready.append((worker, outcome, call_seconds))
            except WorkerError as error:
                outcome.failure = str(error)
        for turn in range(rounds):
            for worker, outcome, call_seconds in ready[::-1] if turn % 2 else ready:
                passes = math.ceil(ROUND_SECONDS / (call_seconds * len(feeds)))
                outcome.samples.append(worker.call(Subject.time_passes, passes, warm_up=call_seconds < ROUND_SECONDS))
        for worker, outcome, _ in ready:
            outcome.peak_bytes = worker.call(Subject.peak_resident_bytes)
    return outcomes


def difference(answers: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest error of any output, as a share of that output's largest value."""
    if [answer.shape for answer in answers] != [array.shape for array in expected]:
        return math.inf
    errors = [np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in zip(answers, expected, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=math.inf))


class SpeedReport:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        titles = [runtime.title for runtime in settings.runtimes]
        leads = [f"lead on {title}" for title in titles[1:]]
        self.times = [["workload", "threads", *titles, *leads, "difference"]]
        self.memory = [["workload", "threads", *titles]]
        self.notes: dict[str, str] = {}

    def add(self, workload: Workload, threads: int, outcomes: Outcomes) -> None:
        ours = outcomes[Treadle]
        times, leads, peaks = [], [], []
        for runtime, outcome in outcomes.items():
            samples = [sample / workload.units for sample in outcome.samples]
            times.append(timing_text(samples) if samples else "cannot run it")
            peaks.append(bytes_text(outcome.peak_bytes) if samples else "")
            both_ran = ours.samples and outcome.samples
            leads.append(
                f"{statistics.median(outcome.samples) / statistics.median(ours.samples):.2f}" if both_ran else ""
            )
            if outcome.failure:
                self.notes[f"{runtime.title} on {workload.name}"] = " ".join(outcome.failure.split())[:300]
        if ours.failure:
            self.settings.faults.append(f"{workload.name} failed")
        self.times.append([workload.title, str(threads), *times, *leads[1:], self._compare(workload, outcomes)])
        if workload.is_threaded:
            self.memory.append([workload.title, str(threads), *peaks])

    def print(self) -> None:
        title = (
            f"Time of a call from Python: the median of {self.settings.rounds} alternating rounds, ± half the "
            "interquartile range.\nA lead above 1 means that Treadle is faster. The difference is between its outputs "
            "and ONNX Runtime's, as a share of the largest."
        )
        print_table(title, self.times, [f"{subject}: {note}" for subject, note in self.notes.items()])
        if len(self.memory) > 1:
            print_table(
                "Peak resident memory of the process, Python included. Treadle loads a .trdl file.", self.memory
            )

    def _compare(self, workload: Workload, outcomes: Outcomes) -> str:
        expected = outcomes[OnnxRuntime].answers
        errors = {
            runtime: difference(outcome.answers, expected)
            for runtime, outcome in outcomes.items()
            if outcome.answers and expected
        }
        for runtime, error in errors.items():
            if error > workload.tolerance:
                self.notes[f"{runtime.title} on {workload.name}"] = f"its outputs differ by {error:.1e}"
                if runtime is Treadle:
                    self.settings.faults.append(f"{workload.name} gave another answer than ONNX Runtime")
        return f"{errors[Treadle]:.0e}" if Treadle in errors else ""


def report_speed(workloads: Sequence[Workload], settings: Settings) -> None:
    report = SpeedReport(settings)
    for workload in workloads:
        show_progress(f"preparing {workload.name}")
        try:
            files, feeds = settings.files(workload.model(settings.folder), workload.optimize), workload.feeds()
        except Exception as error:  # The other workloads are worth having when one model cannot be had.
            report.notes[f"{workload.name} was left out"] = str(error)
            if isinstance(error, treadle.Error):
                settings.faults.append(f"{workload.name} did not compile")
            continue
        for threads in settings.threads if workload.is_threaded else [1]:
            show_progress(f"timing {workload.name} at {threads} threads")
            report.add(workload, threads, measure(files, feeds, threads, settings.rounds))
    show_progress("")
    report.print()
