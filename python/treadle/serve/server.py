"""Runs the application in uvicorn, with its signals, and with the limits on a connection that uvicorn lacks."""

import asyncio
import functools
import gc
import logging
import resource
import select
import signal
import socket
from typing import Any

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from treadle.serve.app import Application
from treadle.serve.limits import HEADER_SECONDS, MAX_HEADER_BYTES, SILENCE_SECONDS

_log = logging.getLogger("treadle.serve")
_TOO_LONG = f"the headers may have {MAX_HEADER_BYTES} bytes"


class _BoundedProtocol(HttpToolsProtocol):
    """Drops a client whose headers are too long or too slow. They are due once it connects, or has had an answer."""

    # What has come since the last end of headers or piece of a body, which also bounds the trailers of a body.
    _header_bytes = 0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(_TOO_LONG)

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > MAX_HEADER_BYTES:
            raise ValueError(_TOO_LONG)
        self._header_bytes = 0
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._await_headers()
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """The timer for headers closes an idle connection."""

    def _await_headers(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(HEADER_SECONDS, self._close_unless_readable)

    def _close_unless_readable(self) -> None:
        """A request that came in time may still be unread, if the loop is busy. It gets one more period."""
        if self.transport.is_closing():
            return
        poll = select.poll()
        poll.register(self.transport.get_extra_info("socket"), select.POLLIN)
        if poll.poll(0):
            self._timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)
        else:
            self.transport.close()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _Server(uvicorn.Server):
    """Accepts all connections that wait. uvloop takes one in each turn of the loop, so a busy server would take few."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._connecting: set[asyncio.Task[Any]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.setblocking(False)
        self._watch()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        await super().shutdown()

    def _watch(self) -> None:
        if not self.should_exit:
            asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        protocol = functools.partial(_BoundedProtocol, self.config, self.server_state, {})
        for _ in range(self.config.backlog):
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                # The process has run out of files. Clients wait in the backlog until others have left.
                _log.error("cannot accept a connection: %s", error.strerror)
                loop.remove_reader(self._listener)
                loop.call_later(1, self._watch)
                return
            task = loop.create_task(loop.connect_accepted_socket(protocol, connection))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)


def bound_socket(family: socket.AddressFamily, address: Any) -> socket.socket:
    """It does not listen yet, so that a port in use shows before the models are loaded."""
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Connections inherit this too. It ends one whose client has stopped reading, and with it the answer that it holds.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)
    listener.bind(address)
    return listener


def serve_forever(app: Application, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT, which let the requests in flight finish. SIGHUP loads the models again."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A full collection walks every waiting request, and at Python's rate takes a sixth of an overloaded loop's time.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    config = uvicorn.Config(
        app,
        http=_BoundedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=round(app.service.options.timeout) + SILENCE_SECONDS,
    )
    server = _Server(config, listener)
    # Once it has stopped, uvicorn raises the signal again for the handler that was there before.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)

    async def serve() -> None:
        reloads: set[asyncio.Task[None]] = set()

        def reload() -> None:
            task = asyncio.create_task(app.reload())
            reloads.add(task)
            task.add_done_callback(reloads.discard)

        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        _log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        await server.serve()

    uvloop.run(serve())
