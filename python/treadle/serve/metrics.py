"""The server's Prometheus metrics."""

import functools
from collections.abc import Callable

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram
from starlette.responses import Response

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """No label holds a client's text, so their number is bounded."""

    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self._registry)

        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            """Takes the values of the labels. Looking them up costs more than counting, so it is done once."""
            return functools.cache(
                Counter(f"treadle_{name}", meaning, ["model", *labels], registry=self._registry).labels
            )

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"treadle_{name}", meaning, ["model"], registry=self._registry, buckets=buckets)

        self.requests = counter("requests", "Requests that have ended", "endpoint")
        self.failures = counter("failures", "Requests that failed; 499 is a client that left", "endpoint", "status")
        self.tokens = counter("tokens", "Tokens read and written", "kind")
        self.reloads = counter("reloads", "Attempts to load a model again", "result")
        self.queue_seconds = histogram("queue_seconds", "The wait for a worker, or for a chat's first token", _SECONDS)
        self.compute_seconds = histogram("compute_seconds", "The run that answered, or the rest of a chat", _SECONDS)
        self.batch_size = histogram("batch_size", "For each input, the requests that shared its run", _SIZES)
        self._waiting = Gauge("treadle_waiting", "Inputs or chats that wait", ["model"], registry=self._registry)
        self._memory = Gauge(
            "treadle_memory_bytes", "Held for runs, without weights", ["model"], registry=self._registry
        )

    def watch(self, model: str, waiting: Callable[[], float], memory: Callable[[], float]) -> None:
        self._waiting.labels(model).set_function(waiting)
        self._memory.labels(model).set_function(memory)

    def page(self) -> Response:
        page = prometheus_client.generate_latest(self._registry)
        return Response(page, media_type="text/plain; version=0.0.4")
