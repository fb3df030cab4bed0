"""Treadle's HTTP layer with ONNX Runtime in place of the batcher: peer.py MODEL WORKERS THREADS MAX_BATCH."""

import contextlib
import logging
import queue
import socket
import sys
import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
import onnxruntime

from treadle.serve import create_app
from treadle.serve.server import bound_socket, serve_forever
from treadle.sources import find_model
from treadle.values import Array


class PeerFuture(Future[dict[str, Array]]):
    queue_seconds = run_seconds = batch_requests = 0


class PeerBatcher:
    """A free worker pads what is waiting to one length, up to `max_batch` requests, and runs it."""

    memory_used = 0

    def __init__(self, path: str, workers: int, threads: int, max_batch: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._output = self._session.get_outputs()[0].name
        self._queue: queue.SimpleQueue[tuple[dict[str, Array], PeerFuture]] = queue.SimpleQueue()
        self._max_batch = max_batch
        for _ in range(workers):
            threading.Thread(target=self._work, daemon=True).start()

    @property
    def waiting(self) -> int:
        return self._queue.qsize()

    def submit(self, feed: dict[str, Array]) -> PeerFuture:
        future = PeerFuture()
        future.set_running_or_notify_cancel()
        self._queue.put((feed, future))
        return future

    def _work(self) -> None:
        while batch := [self._queue.get()]:
            with contextlib.suppress(queue.Empty):
                while len(batch) < self._max_batch:
                    batch.append(self._queue.get_nowait())
            lengths = [feed["input_ids"].size for feed, _ in batch]
            padded = {name: np.zeros((len(batch), max(lengths)), np.int64) for name in batch[0][0]}
            for row, (feed, _) in enumerate(batch):
                for name, array in feed.items():
                    padded[name][row, : array.size] = array
            (hidden,) = self._session.run([self._output], padded)
            for row, (_, future) in enumerate(batch):
                future.set_result({self._output: hidden[row : row + 1, : lengths[row]]})


if __name__ == "__main__":
    source = str(find_model(sys.argv[1]))
    app = create_app({"model": source})
    served: Any = app.service.models["model"]
    served.batcher = PeerBatcher(source, *map(int, sys.argv[2:]))
    logging.basicConfig(level=logging.INFO)
    serve_forever(app, bound_socket(socket.AF_INET, ("127.0.0.1", 0)))
