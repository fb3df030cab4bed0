"""Requests and responses as handlers see them, and reading JSON that cannot be trusted."""

import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar

import numpy as np
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from treadle.serve.limits import MAX_JSON_CONTAINERS, MAX_JSON_DEPTH, MAX_JSON_VALUES

T = TypeVar("T")
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string", list: "a list"}
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class Refusal(Exception):
    """Ends a request with this status. `code` is for OpenAI's form of an error."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@dataclasses.dataclass
class Call:
    """One request."""

    headers: Mapping[bytes, bytes]
    parameters: Mapping[str, str]
    body: bytes = b""
    model: str = ""
    """The name of the model, once it is known to be one that is served."""
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    """Closed when the request ends, in whatever way."""


def shown(value: object) -> str:
    """A client's text or number, short and escaped, for a message."""
    return json.dumps(value[:100] if isinstance(value, str) else value)[:200]


def json_bytes(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_bytes(value), status, headers, "application/json")


class EventStream(Response):
    """Server-sent events, each one line of data."""

    def __init__(self, events: AsyncIterator[bytes]) -> None:
        self.status_code, self._events = 200, events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        async for data in self._events:
            await send({"type": "http.response.body", "body": event(data), "more_body": True})
        await send({"type": "http.response.body", "body": event(b"[DONE]")})


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def read_object(text: bytes) -> dict[str, Any]:
    """Refuses what is past the limits before it builds anything."""
    containers = text.count(b"[") + text.count(b"{")
    if containers > MAX_JSON_CONTAINERS or text.count(b",") > MAX_JSON_VALUES:
        raise Refusal(413, f"JSON may hold {MAX_JSON_VALUES} values, in {MAX_JSON_CONTAINERS} lists and objects")
    if containers > MAX_JSON_DEPTH and _depth(text) > MAX_JSON_DEPTH:
        raise Refusal(400, f"JSON may nest {MAX_JSON_DEPTH} deep")
    try:
        value = json.loads(text.decode())
    except ValueError as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "the body must be a JSON object")
    return value


def _depth(text: bytes) -> int:
    # Removing empty pairs of quotes leaves each other mark on its side of the strings.
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    codes = np.frombuffer(marks, np.uint8)
    is_quote = codes == ord('"')
    brackets = codes[~np.logical_xor.accumulate(is_quote) & ~is_quote]
    return int(np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0))


def optional(fields: Mapping[str, Any], name: str, kind: type[T]) -> T | None:
    """A field of this type, or None if it is absent or null. A whole number counts as a float."""
    value = fields.get(name)
    if kind is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    if value is None or type(value) is kind:
        return value
    raise Refusal(400, f'"{name}" must be {_KIND_NAMES.get(kind, "an object")}')


def required(fields: Mapping[str, Any], name: str, kind: type[T]) -> T:
    value = optional(fields, name, kind)
    if value is None:
        raise Refusal(400, f'"{name}" is missing')
    return value


def number_within(fields: Mapping[str, Any], name: str, kind: type[T], low: float, high: float) -> T | None:
    value: Any = optional(fields, name, kind)
    if value is None or low <= value <= high:
        return value  # type: ignore[no-any-return]
    raise Refusal(400, f'"{name}" must be from {low} to {high}')


def objects_in(items: list[Any], name: str) -> list[dict[str, Any]]:
    if not all(type(item) is dict for item in items):
        raise Refusal(400, f'"{name}" must be a list of objects')
    return items
