"""Running one model for many callers at once."""

import itertools
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, Self

from treadle import _core
from treadle.model import Model
from treadle.sizes import Size, read_count, read_size


class BatchFuture(Future[dict[str, Any]]):
    """A `concurrent.futures.Future` of a request's outputs."""

    queue_seconds: float = 0.0
    """How long it waited for a worker. These three are set once it is done."""
    run_seconds: float = 0.0
    batch_requests: int = 0
    """The requests of the run that answered it, itself included; 0 if it ended before a run did."""

    def __init__(self, batcher: "Batcher") -> None:
        super().__init__()
        # This keeps the batcher alive until the request is done.
        self._batcher: Batcher | None = batcher
        self._request: _core.BatchRequest | None = None

    def cancel(self) -> bool:
        """Works until the request is done, also while it runs."""
        is_cancelled = super().cancel()
        if is_cancelled and (request := self._request) is not None:
            request.cancel()
        return is_cancelled


class Batcher:
    """A pool of sessions behind a queue, for any number of threads. Not for a model with state.

    A free worker takes the oldest request and those waiting that can join it, and never waits for more. Requests are
    joined only where the graph proves that rows are independent, so each gets the bits that it would get alone, and
    one that fails, times out or is cancelled harms no other.

    Args:
        workers: the sessions that run at once. By default two or, given `threads`, as many as fill the cores.
        threads: the threads of each worker; given `workers`, its share of the cores. With neither, the
            workers that are busy share all the cores.
        max_batch: requests are joined up to this many rows. A single request may have more.
        max_queue: the most requests that wait for a worker.
        memory_limit: in bytes, or as in "64MiB". A quarter is for the inputs of unfinished requests, and the workers
            share the rest equally. A batch that does not fit runs in parts. Outputs are the caller's.
    """

    def __init__(
        self,
        model: Model,
        *,
        workers: int | None = None,
        threads: int | None = None,
        max_batch: int = 32,
        max_queue: int = 1024,
        memory_limit: Size | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"a Batcher takes the Model that compile or load gives, not {type(model).__name__}")
        counts = {"workers": workers, "threads": threads, "max_batch": max_batch, "max_queue": max_queue}
        workers, threads, max_batch, max_queue = (read_count(*count, 2**31) or 0 for count in counts.items())
        limit = read_size("memory_limit", memory_limit)
        self._native = _core.Batcher(model._native, workers, threads, max_batch, max_queue, limit)
        self._tickets = itertools.count()
        self._pending: dict[int, BatchFuture] = {}
        self._courier = threading.Thread(
            target=_deliver, args=(self._native, self._pending), name="treadle-batcher", daemon=True
        )
        weakref.finalize(self, _abandon, self._native, self._pending)
        self._courier.start()

    def submit(self, inputs: Mapping[str, object], *, timeout: float | None = None) -> BatchFuture:
        """Copies the inputs and gives a `BatchFuture` at once. A full queue raises `LimitError`.

        After `timeout` seconds, the wait included, the request ends with `Cancelled`, within about 50 ms.
        """
        ticket = next(self._tickets)
        future = self._pending[ticket] = BatchFuture(self)
        try:
            future._request = self._native.submit(ticket, inputs, None if timeout is None else float(timeout))
        except Exception:
            del self._pending[ticket]
            raise
        return future

    def run(self, inputs: Mapping[str, object], *, timeout: float | None = None) -> dict[str, Any]:
        """Submits a request and waits for its outputs."""
        future = self.submit(inputs, timeout=timeout)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Takes no more requests, and waits for those that it has."""
        self._native.close()
        if threading.current_thread() is not self._courier:
            self._courier.join()

    @property
    def unbatched_reason(self) -> str | None:
        """Why requests run singly; None if they can be joined."""
        return self._native.unbatched_reason() or None

    @property
    def joins_lengths(self) -> bool:
        """Whether requests of different lengths are joined, which needs a model that skips padding."""
        return self._native.joins_lengths()

    @property
    def waiting(self) -> int:
        """The requests that wait for a worker now."""
        return self._native.waiting()

    @property
    def memory_used(self) -> int:
        """The bytes held now by the sessions and for inputs."""
        return self._native.memory_used()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _deliver(native: _core.Batcher, pending: dict[int, BatchFuture]) -> None:
    while done := native.take_done():
        done.reverse()
        while done:
            _settle(native, pending, *done.pop())


def _settle(
    native: _core.Batcher,
    pending: dict[int, BatchFuture],
    ticket: int,
    request: _core.BatchRequest,
    queue_seconds: float,
    run_seconds: float,
    batch_requests: int,
) -> None:
    future = pending.pop(ticket)
    future.queue_seconds, future.run_seconds, future.batch_requests = queue_seconds, run_seconds, batch_requests
    if future.set_running_or_notify_cancel():
        try:
            outputs = native.outputs_of(request)
        except BaseException as error:  # A custom operator's exception, of any class, belongs to the caller.
            future.set_exception(error)
        else:
            future.set_result(outputs)
    future._batcher = future._request = None


def _abandon(native: _core.Batcher, pending: dict[int, BatchFuture]) -> None:
    """Stops the threads of a batcher that nothing refers to. Only when the process exits can it have requests."""
    for future in pending.copy().values():
        future.cancel()
    native.close()
