"""What profiling costs MiniLM, while it is on and afterwards."""

import statistics

from bench.runtimes import Treadle
from bench.settings import Settings, show_progress
from bench.tables import table_text, timing_text
from bench.worker import Subject, Worker
from bench.workloads import sentences
from zoo.models import path_of

RUNS = 9


def _time_three_ways(subject: Subject, rounds: int) -> list[list[float]]:
    """In each round, the median run of a session never observed, of one being profiled, and of that one afterwards."""
    runtime = subject.runtime
    assert isinstance(runtime, Treadle)
    # One model serves both sessions, so that they read the same weights.
    model, (feed,) = runtime.package.load(subject.files[0]), subject.feeds
    plain, observed = (runtime.package.Session(model, threads=subject.threads) for _ in range(2))

    def unobserved(session: object) -> float:
        subject.run = session.run  # type: ignore[attr-defined]
        return statistics.median(subject.time_each([feed] * RUNS))

    return [
        [unobserved(plain), runtime.package.profile(observed, feed, runs=RUNS).seconds, unobserved(observed)]
        for _ in range(rounds)
    ]


def report_profiling(settings: Settings) -> None:
    show_progress("profiling MiniLM")
    threads = settings.threads[0]
    rows = [["tokens", "never observed", "being profiled", "extra time", "afterwards", "extra time"]]
    for length in 8, 64:
        with Worker(Treadle) as worker:
            worker.call(Subject.start, [settings.compiled(path_of("minilm"))], threads, [sentences(1, length)])
            plain, *others = zip(*worker.call(_time_three_ways, settings.rounds), strict=True)
        rows.append([str(length), timing_text(plain)])
        for times in others:
            extra = statistics.median(time / base for time, base in zip(times, plain, strict=True)) - 1
            rows[-1] += [timing_text(times), f"{extra:+.1%}"]
    title = f"A run of MiniLM with and without the profiler, which is an observer. Threads: {threads}."
    settings.publish("profiling", table_text(title, rows))
