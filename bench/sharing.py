"""What sessions cost each other through the thread pool that they share."""

import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import treadle
from bench.runtimes import Feed

TURN_SECONDS = 0.15
MANY_THREADS = 16


def rate_of(session: treadle.Session, feed: Feed, seconds: float = TURN_SECONDS) -> float:
    """Calls in a second."""
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        session.run(feed)
        calls += 1
    return calls / elapsed


def speedups_of(compiled: Path, feed: Feed, threads: int, rounds: int) -> list[float]:
    """Over one thread, in each of some alternating rounds. The machine's own speed drifts, and this cancels that."""
    model = treadle.load(compiled)
    sessions = [treadle.Session(model, threads=count) for count in (1, threads)]
    speedups = []
    for turn in range(rounds):
        rates = [0.0, 0.0]
        for side in (1, 0) if turn % 2 else (0, 1):
            sessions[side].run(feed)
            rates[side] = rate_of(sessions[side], feed)
        speedups.append(rates[1] / rates[0])
    return speedups


def rates_around_many_threads(compiled: Path, feed: Feed) -> tuple[float, float]:
    """The rate of a session of two threads, before and after one of many has run. It needs a new process."""
    model = treadle.load(compiled)
    session = treadle.Session(model, threads=2)
    session.run(feed)
    before = rate_of(session, feed)
    treadle.Session(model, threads=MANY_THREADS).run(feed)
    session.run(feed)
    return before, rate_of(session, feed)


def busy_pairs(compiled: Path, feed: Feed, rounds: int) -> tuple[list[float], float]:
    """Runs two sessions at once on two cores, with one thread each and with two. It needs a process of its own.

    Gives each round's throughput with two threads as a share of that with one, and the lowest share of the calls that
    either session had with two.
    """
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    model = treadle.load(compiled)
    pairs = {threads: [treadle.Session(model, threads=threads) for _ in range(2)] for threads in (1, 2)}
    with ThreadPoolExecutor(2) as callers:

        def rates_of(sessions: Sequence[treadle.Session]) -> list[float]:
            return list(callers.map(lambda session: rate_of(session, feed), sessions))

        for sessions in pairs.values():
            rates_of(sessions)
        turns = [{threads: rates_of(pairs[threads]) for threads in (1, 2)[:: (-1) ** turn]} for turn in range(rounds)]
    return [sum(turn[2]) / sum(turn[1]) for turn in turns], min(min(turn[2]) / sum(turn[2]) for turn in turns)


def ratio_text(ratios: Sequence[float]) -> str:
    """The median, and half the distance between the quartiles."""
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{median:.2f} ±{(high - low) / 2:.2f}"
