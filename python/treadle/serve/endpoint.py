"""What every request goes through: access, a bounded body, a deadline, and one way of failing."""

import asyncio
import contextlib
import json
import logging
import zlib
from collections.abc import Awaitable, Callable

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from treadle.errors import Error, ErrorCode, LimitError
from treadle.serve.limits import BODIES_AT_ONCE, SILENCE_SECONDS, SMALL_BODY_BYTES
from treadle.serve.messages import Call, Refusal, event, json_bytes, json_response
from treadle.serve.service import Service

Handler = Callable[[Service, Call], Awaitable[Response]]
# This is nginx's status for a client that left. It is only logged and counted.
CLIENT_LEFT = 499
_log = logging.getLogger("treadle.serve")


class Endpoint:
    """A handler as an ASGI application. The handler is cancelled when its client leaves or its time is up."""

    def __init__(self, service: Service, name: str, handler: Handler, method: str = "GET", is_open: bool = False):
        self._service, self._name, self._handler = service, name, handler
        self._method, self._is_open = method, is_open

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(dict(scope["headers"]), scope.get("path_params", {}))
        reply = _Reply(send)
        try:
            with call.cleanup:
                await self._answer(call, scope, receive, reply)
        except Exception as error:
            # The frames hold the future that holds the error. That cycle would keep the body until a collection.
            await self._fail(call, scope, receive, reply, error.with_traceback(None))
        self._service.metrics.requests(call.model, self._name).inc()

    async def _answer(self, call: Call, scope: Scope, receive: Receive, reply: "_Reply") -> None:
        service = self._service
        service.access.check_origin(call.headers)
        if not self._is_open:
            service.access.check_key(call.headers)
        if self._method and scope["method"].replace("HEAD", "GET") != self._method:
            raise Refusal(405, f"this path takes {self._method}")
        if self._method != "POST":
            return await (await self._handler(service, call))(scope, receive, reply.send)
        service.require_room(call)
        await self._read_body(call, receive)
        watcher = None
        try:
            async with asyncio.timeout(service.options.timeout) as deadline:
                watcher = asyncio.ensure_future(_end_when_client_leaves(receive, deadline))
                await (await self._handler(service, call))(scope, receive, reply.send)
        except TimeoutError:
            if watcher is None or not watcher.done():
                raise Refusal(503, f"the request was stopped at its timeout of {service.options.timeout} s") from None
            if not reply.is_complete:
                raise Refusal(CLIENT_LEFT, "the client left") from None
        finally:
            if watcher is not None:
                watcher.cancel()

    async def _read_body(self, call: Call, receive: Receive) -> None:
        service, loop = self._service, asyncio.get_running_loop()
        limit = service.options.max_body
        too_large = f"the body may have {limit} bytes; see --max-body"
        declared = call.headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared[:20]) > limit:
            raise Refusal(413, too_large)
        counted = 0

        def count(size: int) -> None:
            nonlocal counted
            if size > limit:
                raise Refusal(413, too_large)
            if size > max(counted, SMALL_BODY_BYTES):
                if service.body_bytes + size - counted > BODIES_AT_ONCE * limit:
                    raise Refusal(503, "the server holds too many large requests; try again later")
                service.body_bytes += size - counted
                counted = size

        def release() -> None:
            service.body_bytes -= counted

        call.cleanup.callback(release)
        body = bytearray()
        end = loop.time() + service.options.timeout
        try:
            async with asyncio.timeout(min(SILENCE_SECONDS, service.options.timeout)) as silence:
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    count(len(body))
                    if not message.get("more_body"):
                        break
                    silence.reschedule(min(loop.time() + SILENCE_SECONDS, end))
                else:
                    raise Refusal(CLIENT_LEFT, "the client left")
        except TimeoutError:
            raise Refusal(408, "the body did not arrive in time") from None
        call.body = _decompressed(body, call.headers.get(b"content-encoding", b"identity").lower(), limit + 1)
        count(len(call.body))

    async def _fail(self, call: Call, scope: Scope, receive: Receive, reply: "_Reply", error: Exception) -> None:
        refusal = _as_refusal(error)
        self._service.metrics.failures(call.model, self._name, str(refusal.status)).inc()
        # As JSON, a client's text cannot start a line of its own.
        cause = repr(error) if refusal.status == 500 else str(refusal)
        _log.warning(
            "%d %s %s", refusal.status, json.dumps(f"{scope['method']} {scope['path']:.200}"), json.dumps(cause[:1000])
        )
        if refusal.status == CLIENT_LEFT or reply.is_complete:
            return
        form = error_form(scope["path"].removeprefix(scope.get("root_path", "")), refusal)
        if reply.has_started:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SILENCE_SECONDS):
                    await reply.send({"type": "http.response.body", "body": event(json_bytes(form))})
            return
        headers = {
            401: {"www-authenticate": "Bearer"},
            405: {"allow": self._method},
            408: {"connection": "close"},
            503: {"retry-after": "1"},
        }
        await json_response(form, refusal.status, headers.get(refusal.status))(scope, receive, reply.send)


class _Reply:
    """Passes a response on, and knows how far it has come."""

    has_started = False
    is_complete = False

    def __init__(self, send: Send) -> None:
        self._send = send

    async def send(self, message: Message) -> None:
        await self._send(message)
        self.has_started = True
        self.is_complete = message["type"] == "http.response.body" and not message.get("more_body")


def error_form(path: str, refusal: Refusal) -> dict[str, object]:
    """OpenAI's form under /v1, and that of the Open Inference Protocol elsewhere."""
    if not path.startswith("/v1/"):
        return {"error": str(refusal)}
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, MemoryError) or (isinstance(error, Error) and error.code == ErrorCode.OUT_OF_MEMORY):
        return Refusal(503, "the server is out of memory")
    if isinstance(error, Error):
        return Refusal(413 if isinstance(error, LimitError) else 400, str(error)[:2000], error.code.name.lower())
    return Refusal(500, "the server failed; its log says why")


async def _end_when_client_leaves(receive: Receive, deadline: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    if not deadline.expired():
        deadline.reschedule(0)


def _decompressed(body: bytearray, encoding: bytes, max_bytes: int) -> bytes:
    if encoding == b"identity":
        return bytes(body)
    if encoding not in (b"gzip", b"deflate"):
        raise Refusal(415, "the Content-Encoding must be gzip or deflate")
    try:
        # With 32 added, zlib takes the header of either.
        return zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(body, max_bytes)
    except zlib.error as error:
        raise Refusal(400, f"the body cannot be decompressed: {error}") from None
