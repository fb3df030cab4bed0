"""How long a model takes beside ONNX Runtime, and how much of that is spent in reference kernels."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import treadle
from zoo.feeds import Feed


@dataclass
class Timing:
    """For all feeds together."""

    seconds: float
    peer_seconds: float
    reference_shares: dict[str, float]
    """By operator, the largest first."""


def measure(session: treadle.Session, peer: Any, feeds: list[Feed], rounds: int) -> Timing:
    """Both sessions have one thread and have seen the feeds. They take turns, and each feed's best round counts."""
    seconds = peer_seconds = 0.0
    for feed in feeds:
        turns = [(_seconds(partial(session.run, feed)), _seconds(partial(peer.run, None, feed))) for _ in range(rounds)]
        seconds += min(ours for ours, _ in turns)
        peer_seconds += min(theirs for _, theirs in turns)
    return Timing(seconds, peer_seconds, _reference_shares(session, feeds))


def _seconds(run: Callable[[], object]) -> float:
    """Processor time, which other work on the machine disturbs less than it does the clock's."""
    start = time.thread_time()
    run()
    return time.thread_time() - start


def _reference_shares(session: treadle.Session, feeds: list[Feed]) -> dict[str, float]:
    entries = [entry for feed in feeds for entry in treadle.profile(session, feed, runs=1).operators]
    total = sum(entry.seconds for entry in entries)
    shares: dict[str, float] = defaultdict(float)
    for entry in entries:
        if entry.engine == "reference":
            shares[entry.op] += entry.seconds / total
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
