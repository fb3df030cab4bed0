"""Times one workload on several runtimes in alternating rounds, and compares their outputs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from bench.runtimes import Feed, Runtime, Treadle
from bench.settings import Settings, show_progress
from bench.worker import Subject, Worker, WorkerError
from bench.workload import Workload

ROUND_SECONDS = 0.1


@dataclass
class Prepared:
    """A workload whose files and inputs are there."""

    workload: Workload
    sources: Sequence[Path]
    compiled: Sequence[Path]
    feeds: Sequence[Feed]


@dataclass
class Outcome:
    """Of one runtime on one workload."""

    title: str
    failure: str = ""
    samples: list[float] = field(default_factory=list)
    """Seconds for each unit of a call. Empty after a failure."""
    peak_bytes: int = 0
    difference: float | None = None
    """Between its outputs and those of the first peer."""

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Contest:
    prepared: Prepared
    threads: int
    ours: Outcome
    peers: list[Outcome]

    @property
    def workload(self) -> Workload:
        return self.prepared.workload

    def lead_on(self, peer: Outcome) -> float | None:
        return peer.seconds / self.ours.seconds if peer.samples and self.ours.samples else None

    @property
    def lead(self) -> float | None:
        """On the fastest peer that can run it."""
        return min(filter(None, map(self.lead_on, self.peers)), default=None)


def prepare(workloads: Sequence[Workload], settings: Settings, notes: list[str]) -> Iterator[Prepared]:
    for workload in workloads:
        show_progress(f"preparing {workload.name}")
        try:
            sources = workload.models(settings.folder)
            pairs = zip(sources, workload.compile_options, strict=True)
            compiled = [settings.compiled(source, **options) for source, options in pairs]
            prepared = Prepared(workload, sources, compiled, workload.feeds())
        except Exception as error:  # The other workloads are worth having when one model cannot be had.
            notes.append(f"{workload.title} was left out: {error}")
            if isinstance(error, treadle.Error):
                settings.faults.append(f"{workload.name} did not compile")
            continue
        yield prepared


def difference(answers: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> float:
    """The largest error of any output, as a share of that output's largest value. Both list each call's outputs."""
    if [[array.shape for array in call] for call in answers] != [[array.shape for array in call] for call in expected]:
        return math.inf
    errors = []
    for output in range(len(expected[0])):
        ours, theirs = (np.concatenate([call[output].ravel() for call in calls]) for calls in (answers, expected))
        errors.append(np.abs(ours - theirs).max(initial=0) / max(np.abs(theirs).max(initial=0), 1e-30))
    return float(np.nan_to_num(np.max(errors), nan=math.inf))


def measure(prepared: Prepared, runtimes: Sequence[type[Runtime]], threads: int, settings: Settings) -> Contest:
    """Treadle comes first among `runtimes`. They take turns, so that a slow spell of the machine falls on all alike."""
    workload, feeds = prepared.workload, prepared.feeds
    show_progress(f"timing {workload.name} at {threads} threads")
    outcomes = [Outcome(runtime.title) for runtime in runtimes]
    answers: list[list[list[Any]]] = [[] for _ in runtimes]
    with ExitStack() as stack:
        ready = []
        for index, (runtime, outcome) in enumerate(zip(runtimes, outcomes, strict=True)):
            worker = stack.enter_context(Worker(runtime))
            files = prepared.compiled if issubclass(runtime, Treadle) else prepared.sources
            try:
                worker.call(Subject.start, files, threads, feeds, workload.program)
                call_seconds, answers[index] = worker.call(Subject.warm_up)
                if call_seconds < ROUND_SECONDS / 100:
                    call_seconds = worker.call(Subject.time_passes, math.ceil(100 / len(feeds)))
                ready.append((worker, outcome, call_seconds))
            except WorkerError as error:
                outcome.failure = str(error)
        for turn in range(settings.rounds):
            for worker, outcome, call_seconds in ready[::-1] if turn % 2 else ready:
                passes = math.ceil(ROUND_SECONDS / (call_seconds * len(feeds)))
                seconds = worker.call(Subject.time_passes, passes, refills_caches=call_seconds < ROUND_SECONDS)
                outcome.samples.append(seconds / workload.units)
        for worker, outcome, _ in ready:
            outcome.peak_bytes = worker.call(Subject.peak_resident_bytes)

    for outcome, own in zip(outcomes, answers, strict=True):
        if own and answers[1]:
            outcome.difference = difference(own, answers[1])
    if outcomes[0].failure:
        settings.faults.append(f"{workload.name} failed")
    if (outcomes[0].difference or 0) > workload.tolerance:
        settings.faults.append(f"{workload.name} gave another answer than {outcomes[1].title}")
    return Contest(prepared, threads, outcomes[0], outcomes[1:])
