"""A process of its own for a runtime, so that threads, caches and resident memory are its alone."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np

from bench.idle import wait_until_idle
from bench.runtimes import Feed, FixedSizes, Run, Runtime
from bench.workload import Program, single_call

PATIENCE_SECONDS = 120
COMPARED_FEEDS = 200

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class WorkerError(Exception):
    """The runtime raised an error, or its process died."""


def _array_of(output: Any) -> Any:
    """A classifier's list of dicts gives its scores."""
    is_scores = isinstance(output, list) and output and isinstance(output[0], dict)
    return np.array([[row[key] for key in sorted(row)] for row in output] if is_scores else output)


class Subject:
    """A runtime inside its process. Its methods are what a `Worker` may be asked to call."""

    run: Run
    files: Sequence[Path]
    threads: int
    feeds: Sequence[Feed]

    def __init__(self, runtime: type[Runtime]) -> None:
        self.runtime = runtime()

    def start(
        self,
        files: Sequence[Path],
        threads: int,
        feeds: Sequence[Feed],
        program: Program = single_call,
        fixed: FixedSizes | None = None,
    ) -> tuple[float, float]:
        """Opens the models. Returns the seconds until they are open, and until the first feed has its answer."""
        self.files, self.threads, self.feeds = files, threads, feeds
        self.runtime.fixed = fixed
        start = time.perf_counter()
        self.run = program(self.runtime, files, threads)
        opened = time.perf_counter()
        self.run(feeds[0])
        return opened - start, time.perf_counter() - start

    def warm_up(self) -> tuple[float, list[list[Any]]]:
        """Goes through the feeds once. Returns the seconds of a call, and the outputs of the first few."""
        answers = []
        start = time.perf_counter()
        for index, feed in enumerate(self.feeds):
            result = self.run(feed)
            if index < COMPARED_FEEDS:
                answers.append(
                    [_array_of(array) for array in (result if isinstance(result, list) else result.values())]
                )
        return (time.perf_counter() - start) / len(self.feeds), answers

    def time_passes(self, passes: int, refills_caches: bool = False) -> float:
        """The mean seconds of a call, over this many passes through the feeds, perhaps after one call not timed."""
        run, calls = self.run, list(self.feeds) * passes
        if refills_caches:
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
    def __init__(self, runtime: type[Runtime], is_single_threaded: bool = False) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, runtime, is_single_threaded), daemon=True)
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


def _serve(connection: Connection, runtime: type[Runtime], is_single_threaded: bool) -> None:
    subject = None
    reply: tuple[str | None, object]
    while True:
        method, arguments, keywords = connection.recv()
        try:
            subject = subject or Subject(runtime)
            reply = None, method(subject, *arguments, **keywords)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        if not is_single_threaded:
            wait_until_idle()
        connection.send(reply)
