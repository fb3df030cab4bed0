"""HTTP callers that cost little, since they share the machine with the server."""

import asyncio
import collections
import contextlib
import itertools
import json
import re
import time
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
MAX_CONNECTIONS = 4000
# A request may cross the server's closing of an idle connection, so clients give one up first. This is httpx's limit.
MAX_IDLE_SECONDS = 5
# So many clients that misbehave start in a second.
MISBEHAVING_RATE = 30
NOT_REFUSED = "malformed and not refused"
_LENGTH = re.compile(rb"content-length: (\d+)")


def embedding_request(text: str) -> bytes:
    """In base64, as the `openai` package asks for it."""
    body = json.dumps({"input": text, "encoding_format": "base64"}).encode()
    return b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _answer: asyncio.Future[tuple[int, bytes]] | None = None
    _received = b""
    _last_heard = 0.0

    @classmethod
    async def open(cls, port: int) -> "Connection":
        transport, connection = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        connection._transport = transport
        return connection

    def ask(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        """Gives the status and the body; the status is 0 if the server hung up."""
        self._answer, self._received = asyncio.get_running_loop().create_future(), b""
        self._transport.write(request)
        return self._answer

    def send(self, more: bytes) -> None:
        self._transport.write(more)

    def close(self) -> None:
        self._transport.close()

    @property
    def is_usable(self) -> bool:
        return not self._transport.is_closing() and time.monotonic() - self._last_heard < MAX_IDLE_SECONDS

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._last_heard = time.monotonic()
        head, is_whole, body = self._received.partition(b"\r\n\r\n")
        if (
            is_whole
            and self._answer
            and not self._answer.done()
            and (length := _LENGTH.search(head))
            and len(body) >= int(length[1])
        ):
            self._answer.set_result((int(head[9:12]), body))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result((0, b""))


async def closed_loop(port: int, requests: Sequence[bytes], callers: int) -> tuple[float, list[float], list[bytes]]:
    """Each caller sends the next request once it has its answer. Gives the seconds, the latencies and the answers."""
    connections = [await Connection.open(port) for _ in range(callers)]
    remaining = iter(enumerate(requests))
    latencies, answers = [0.0] * len(requests), [b""] * len(requests)

    async def call(connection: Connection) -> None:
        for index, request in remaining:
            sent = time.perf_counter()
            status, answers[index] = await connection.ask(request)
            latencies[index] = time.perf_counter() - sent
            if status != 200:
                raise RuntimeError(f"the server answered {status}: {answers[index][:300]!r}")
        connection.close()

    start = time.perf_counter()
    await asyncio.gather(*map(call, connections))
    return time.perf_counter() - start, latencies, answers


async def misbehave(port: int, request: bytes, counts: collections.Counter[str]) -> None:
    """Until it is cancelled, starts clients that are slow, that vanish, and that send nonsense, and counts them."""
    head, blank, body = request.partition(b"\r\n\r\n")
    # Each kind sends this at once. A slow one then sends the rest, a byte each second.
    openings = [
        ("slow", head[:10]),
        ("slow", head + blank),
        ("vanished", request),
        ("vanished", request[:-5]),
        ("malformed", b"\0\1 nonsense" + blank),
        ("malformed", head + blank + b"[" * len(body)),
    ]

    async def client(kind: str, opening: bytes) -> None:
        with contextlib.closing(await Connection.open(port)) as connection:
            counts[kind] += 1
            answer = connection.ask(opening)
            for byte in request[len(opening) :] if kind == "slow" else b"":
                await asyncio.sleep(1)
                if answer.done():
                    break
                connection.send(bytes([byte]))
            if kind == "malformed" and (await answer)[0] not in (400, 503):
                counts[NOT_REFUSED] += 1

    async with asyncio.TaskGroup() as clients:
        for kind, opening in itertools.cycle(openings):
            clients.create_task(client(kind, opening))
            await asyncio.sleep(1 / MISBEHAVING_RATE)


async def beside_misbehaving(port: int, request: bytes, counts: collections.Counter[str], work: Awaitable[T]) -> T:
    async with asyncio.TaskGroup() as tasks:
        others = tasks.create_task(misbehave(port, request, counts))
        result = await work
        others.cancel()
    return result


@dataclass
class Flood:
    """For each status, the latencies of the requests that got it."""

    latencies: dict[int, list[float]] = field(default_factory=lambda: collections.defaultdict(list))
    sent: int = 0
    drain_seconds: float = 0


async def open_loop(port: int, requests: Sequence[bytes], rate: float, seconds: float) -> Flood:
    """Sends at a fixed rate whatever comes back, as far as this process can keep up and has connections."""
    flood, idle = Flood(), list[Connection]()
    calls: set[asyncio.Task[None]] = set()
    upcoming: Iterator[bytes] = itertools.cycle(requests)

    async def call(request: bytes) -> None:
        sent = time.perf_counter()
        while idle and not idle[-1].is_usable:
            idle.pop().close()
        connection = idle.pop() if idle else await Connection.open(port)
        status, _ = await connection.ask(request)
        flood.latencies[status].append(time.perf_counter() - sent)
        idle.append(connection)

    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        while flood.sent < rate * elapsed and len(calls) < MAX_CONNECTIONS:
            calls.add(task := asyncio.create_task(call(next(upcoming))))
            task.add_done_callback(calls.discard)
            flood.sent += 1
        await asyncio.sleep(0.005)
    await asyncio.gather(*calls)
    flood.drain_seconds = time.perf_counter() - start - seconds
    for connection in idle:
        connection.close()
    return flood
