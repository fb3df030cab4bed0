"""A process of its own for a runtime, so that threads, caches and resident memory are its alone."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np

from bench.runtimes import Feed, Run, Runtime

PATIENCE_SECONDS = 120

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class WorkerError(Exception):
    """The runtime raised an error, or its process died."""


class Subject:
    """A runtime inside its process. Its methods are what a `Worker` may be asked to call."""

    run: Run
    feeds: Sequence[Feed]

    def __init__(self, runtime: type[Runtime]) -> None:
        self.runtime = runtime()

    def start(self, path: Path, threads: int, feeds: Sequence[Feed]) -> tuple[float, float]:
        """Opens a model. Returns the seconds until it is open, and until it has answered the first feed."""
        self.feeds = feeds
        start = time.perf_counter()
        self.run = self.runtime.open(path, threads)
        opened = time.perf_counter()
        self.run(feeds[0])
        return opened - start, time.perf_counter() - start

    def answer(self, index: int) -> list[Any]:
        return [np.array(output) for output in self.runtime.outputs(self.run(self.feeds[index]))]

    def time_passes(self, passes: int, warm_up: bool = False) -> float:
        """The mean seconds of a call, over this many passes through the feeds."""
        run, calls = self.run, list(self.feeds) * passes
        if warm_up:
            run(calls[-1])
        start = time.perf_counter()
        for feed in calls:
            run(feed)
        return (time.perf_counter() - start) / len(calls)

    def time_each(self, feeds: Sequence[Feed]) -> list[float]:
        times = []
        for feed in feeds:
            start = time.perf_counter()
            self.run(feed)
            times.append(time.perf_counter() - start)
        return times

    def peak_resident_bytes(self) -> int:
        # Unlike `ru_maxrss`, this does not start from the parent's figure.
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kibibytes) * 1024


class Worker:
    def __init__(self, runtime: type[Runtime]) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, runtime), daemon=True)
        self._process.start()
        other_end.close()

    def call(
        self,
        method: Callable[Concatenate[Subject, Parameters], Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """Returns only once the process is idle again."""
        try:
            self._connection.send((method, arguments, keywords))
            if not self._connection.poll(PATIENCE_SECONDS):
                self._process.kill()
                raise WorkerError(f"it gave no answer in {PATIENCE_SECONDS} s")
            failure, result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerError("its process died") from None
        if failure:
            raise WorkerError(failure)
        return result  # type: ignore[no-any-return]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()


def _wait_until_idle(interval: float = 0.01, longest: float = 3.0) -> None:
    """Thread pools spin for a while after their last work, and would take a core from the next runtime timed."""
    for _ in range(round(longest / interval)):
        used = time.process_time()
        time.sleep(interval)
        if time.process_time() - used < interval / 20:
            return


def _serve(connection: Connection, runtime: type[Runtime]) -> None:
    subject = None
    reply: tuple[str | None, object]
    while True:
        method, arguments, keywords = connection.recv()
        try:
            subject = subject or Subject(runtime)
            reply = None, method(subject, *arguments, **keywords)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        _wait_until_idle()
        connection.send(reply)
