"""OpenAI's /v1/chat/completions."""

import asyncio
import contextlib
import secrets
import threading
import time
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import Response

from treadle.serve.limits import MAX_STOP_CHARACTERS, MAX_STOPS, MAX_TEXT_CHARACTERS, MAX_TEXTS
from treadle.serve.messages import (
    Call,
    EventStream,
    Refusal,
    json_bytes,
    json_response,
    number_within,
    objects_in,
    optional,
    read_object,
    required,
    shown,
)
from treadle.serve.service import ChatModel, Service
from treadle.text.chat_template import Message
from treadle.text.language_model import Answer, Sampling

# To ignore one of these would change the answer. Each has the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "logprobs": (False,),
    "logit_bias": ({},),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
}


async def complete(service: Service, call: Call) -> Response:
    request = read_object(call.body)
    model = service.find(call, optional(request, "model", str), lambda each: isinstance(each, ChatModel))
    if not isinstance(model, ChatModel):
        raise Refusal(
            400, f"this path needs a decoder with a tokenizer and a chat template, unlike {shown(model.name)}"
        )
    service.require_room(call)
    is_streamed = optional(request, "stream", bool)
    shows_usage = optional(optional(request, "stream_options", dict) or {}, "include_usage", bool)
    chat = _Chat(service, model, _read_messages(request), _read_sampling(request), call.cleanup)
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model.name}
    # A request that the model refuses fails here, while the status can still say so.
    first = await chat.next_piece()

    if not is_streamed:
        pieces, piece = [], first
        while piece is not None:
            pieces.append(piece)
            piece = await chat.next_piece()
        message = {"role": "assistant", "content": "".join(pieces)}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": chat.finish_reason()}
        return json_response(head | {"object": "chat.completion", "choices": [choice], "usage": chat.usage()})

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return json_bytes(head | {"object": "chat.completion.chunk", "choices": [choice]})

    async def chunks() -> AsyncIterator[bytes]:
        yield chunk({"role": "assistant", "content": ""})
        piece = first
        while piece is not None:
            if piece:
                yield chunk({"content": piece})
            piece = await chat.next_piece()
        yield chunk({}, chat.finish_reason())
        if shows_usage:
            yield json_bytes(head | {"object": "chat.completion.chunk", "choices": [], "usage": chat.usage()})

    return EventStream(chunks())


class _Chat:
    """Writes an answer on a thread, at the model's own pace, so that a slow reader holds no place in the batch."""

    def __init__(
        self,
        service: Service,
        model: ChatModel,
        messages: list[Message],
        sampling: Sampling,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._metrics, self._model = service.metrics, model
        self._answer = Answer(0)
        self._loop = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[str | Exception | None] = asyncio.Queue()
        self._is_abandoned = threading.Event()
        self._start = time.perf_counter()
        self._first_token: float | None = None
        self._writing = model.threads.submit(self._write, messages, sampling)
        model.chats += 1
        cleanup.callback(self._end)

    async def next_piece(self) -> str | None:
        piece = await self._pieces.get()
        if isinstance(piece, Exception):
            raise piece
        self._first_token = self._first_token or time.perf_counter()
        return piece

    def finish_reason(self) -> str:
        return "length" if self._answer.is_cut_short else "stop"

    def usage(self) -> dict[str, int]:
        read, written = self._answer.prompt_tokens, self._answer.tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _write(self, messages: list[Message], sampling: Sampling) -> None:
        language_model = self._model.language_model
        last = None
        try:
            assert language_model.template is not None
            prompt = language_model.template.encode(messages)
            self._answer.prompt_tokens = len(prompt)
            with contextlib.closing(language_model.write(prompt, sampling, self._answer)) as pieces:
                for piece in pieces:
                    if self._is_abandoned.is_set():
                        return
                    self._loop.call_soon_threadsafe(self._pieces.put_nowait, piece)
        except Exception as error:
            last = error
        self._loop.call_soon_threadsafe(self._pieces.put_nowait, last)

    def _end(self) -> None:
        self._is_abandoned.set()
        self._writing.cancel()
        self._answer.cancel()
        self._model.chats -= 1
        if self._first_token is not None:
            metrics, name = self._metrics, self._model.name
            metrics.queue_seconds.labels(name).observe(self._first_token - self._start)
            metrics.compute_seconds.labels(name).observe(time.perf_counter() - self._first_token)
            metrics.tokens(name, "prompt").inc(self._answer.prompt_tokens)
            metrics.tokens(name, "completion").inc(self._answer.tokens)


def _read_messages(request: dict[str, Any]) -> list[Message]:
    messages: list[Message] = []
    for message in objects_in(required(request, "messages", list), "messages"):
        role, parts = required(message, "role", str), message.get("content")
        if isinstance(parts, list):
            if any(part.get("type") != "text" for part in objects_in(parts, "content")):
                raise Refusal(400, "a message can hold only text")
            content = "".join(required(part, "text", str) for part in parts)
        else:
            content = required(message, "content", str)
        messages.append({"role": "system" if role == "developer" else role, "content": content})
    if not 0 < len(messages) <= MAX_TEXTS:
        raise Refusal(400, f'"messages" must have 1 to {MAX_TEXTS} items')
    if sum(len(message["content"]) for message in messages) > MAX_TEXT_CHARACTERS:
        raise Refusal(413, f"the messages may have {MAX_TEXT_CHARACTERS} characters together")
    return messages


def _read_sampling(request: dict[str, Any]) -> Sampling:
    for name, harmless in _UNSUPPORTED.items():
        if request.get(name) not in (None, *harmless):
            raise Refusal(400, f'this server does not support "{name}"', "unsupported_parameter")
    stops = [request["stop"]] if isinstance(request.get("stop"), str) else optional(request, "stop", list) or []
    if len(stops) > MAX_STOPS or not all(
        isinstance(stop, str) and 0 < len(stop) <= MAX_STOP_CHARACTERS for stop in stops
    ):
        raise Refusal(400, f'"stop" must be up to {MAX_STOPS} strings of 1 to {MAX_STOP_CHARACTERS} characters')
    limits = (number_within(request, name, int, 1, 2**31) for name in ("max_completion_tokens", "max_tokens"))
    return Sampling(
        max_tokens=next(filter(None, limits), None),
        temperature=number_within(request, "temperature", float, 0, 2),
        top_k=number_within(request, "top_k", int, 1, 2**31 - 1),
        top_p=number_within(request, "top_p", float, 0, 1),
        seed=optional(request, "seed", int),
        stop=stops,
    )
