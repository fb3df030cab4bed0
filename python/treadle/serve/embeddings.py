"""OpenAI's /v1/embeddings, and /v1/rerank."""

import asyncio
import base64
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.responses import Response

from treadle.serve.limits import MAX_TEXT_CHARACTERS, MAX_TEXTS
from treadle.serve.messages import Call, Refusal, json_response, number_within, optional, read_object, required, shown
from treadle.serve.service import ServedModel, Service, TensorModel
from treadle.text.encoder import Encoder, unit_vector
from treadle.values import Array

T = TypeVar("T")
# Text up to this length is tokenised in less time than a hand-over to a thread takes.
_SHORT_TEXT = 2048


async def embed(service: Service, call: Call) -> Response:
    request = read_object(call.body)
    model, encoder = _find_encoder(service, call, request, "embeds")
    inputs = _read_inputs(request.get("input"))
    form = optional(request, "encoding_format", str) or "float"
    if form not in ("float", "base64"):
        raise Refusal(400, '"encoding_format" must be "float" or "base64"')
    dimensions = number_within(request, "dimensions", int, 1, 2**31)
    truncates = bool(optional(request, "truncate", bool))

    def feed(each: str | list[int]) -> dict[str, Array]:
        return encoder.feed([each], truncates) if isinstance(each, str) else encoder.feed_tokens(each)

    feeds = await _prepare(sum(map(len, inputs)), lambda: list(map(feed, inputs)))
    vectors = await _run_all(service, model, feeds, encoder.embedding)
    if dimensions is not None and dimensions != len(vectors[0]):
        if dimensions > len(vectors[0]):
            raise Refusal(400, f'"dimensions" must be at most the model\'s {len(vectors[0])}')
        vectors = [unit_vector(vector[:dimensions]) for vector in vectors]
    written = (
        vector.tolist() if form == "float" else base64.b64encode(vector.tobytes()).decode() for vector in vectors
    )
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
    return json_response({"object": "list", "data": data, "model": model.name, "usage": _usage(service, model, feeds)})


async def rerank(service: Service, call: Call) -> Response:
    request = read_object(call.body)
    model, encoder = _find_encoder(service, call, request, "ranks")
    query = required(request, "query", str)
    texts = [each.get("text") if isinstance(each, dict) else each for each in required(request, "documents", list)]
    if not 0 < len(texts) <= MAX_TEXTS or not all(isinstance(text, str) for text in texts):
        raise Refusal(400, f'"documents" must be a list of 1 to {MAX_TEXTS} strings')
    top_n = number_within(request, "top_n", int, 1, 2**31)
    shows_documents = optional(request, "return_documents", bool)
    truncates = bool(optional(request, "truncate", bool))

    characters = sum(len(query) + len(text or "") for text in texts)
    feeds = await _prepare(characters, lambda: [encoder.feed([query, str(text)], truncates) for text in texts])
    scores = await _run_all(service, model, feeds, encoder.score)
    results = [
        {"index": index, "relevance_score": scores[index]}
        | ({"document": {"text": texts[index]}} if shows_documents else {})
        for index in sorted(range(len(texts)), key=lambda index: -scores[index])[:top_n]
    ]
    return json_response({"model": model.name, "results": results, "usage": _usage(service, model, feeds)})


def _find_encoder(service: Service, call: Call, request: dict[str, Any], ability: str) -> tuple[TensorModel, Encoder]:
    def is_able(model: ServedModel) -> bool:
        return isinstance(model, TensorModel) and getattr(model.encoder, ability, False)

    model = service.find(call, optional(request, "model", str), is_able)
    if not isinstance(model, TensorModel) or model.encoder is None or not is_able(model):
        needs = "a vector for each token or text" if ability == "embeds" else "one logit for a pair of texts"
        raise Refusal(
            400, f"this path needs a model that has a tokenizer and gives {needs}, unlike {shown(model.name)}"
        )
    service.require_room(call)
    return model, model.encoder


def _read_inputs(given: object) -> list[Any]:
    def is_tokens(each: object) -> bool:
        return isinstance(each, list) and all(type(token) is int and 0 <= token < 2**31 for token in each)

    inputs = [given] if isinstance(given, str) or (given and is_tokens(given)) else given
    if not isinstance(inputs, list) or not 0 < len(inputs) <= MAX_TEXTS:
        raise Refusal(400, f'"input" must be a string, or a list of 1 to {MAX_TEXTS} strings or lists of tokens')
    if not all(isinstance(each, str) or is_tokens(each) for each in inputs):
        raise Refusal(400, 'each of "input" must be a string or a list of tokens')
    return inputs


async def _prepare(characters: int, tokenize: Callable[[], T]) -> T:
    if characters > MAX_TEXT_CHARACTERS:
        raise Refusal(413, f"the texts may have {MAX_TEXT_CHARACTERS} characters together")
    return tokenize() if characters <= _SHORT_TEXT else await asyncio.to_thread(tokenize)


async def _run_all(
    service: Service, model: TensorModel, feeds: list[dict[str, Array]], finish: Callable[[dict[str, Array]], T]
) -> list[T]:
    """Runs the feeds a batch at a time, so that a long request takes turns with others. Like lengths go together."""
    order = sorted(range(len(feeds)), key=lambda index: feeds[index]["input_ids"].size)
    step = min(service.options.max_batch, service.options.max_queue)
    results: dict[int, T] = {}
    for start in range(0, len(order), step):
        indices = order[start : start + step]
        results.update(zip(indices, map(finish, await model.run([feeds[index] for index in indices])), strict=True))
    return [results[index] for index in range(len(feeds))]


def _usage(service: Service, model: TensorModel, feeds: list[dict[str, Array]]) -> dict[str, int]:
    tokens = sum(feed["input_ids"].size for feed in feeds)
    service.metrics.tokens(model.name, "prompt").inc(tokens)
    return {"prompt_tokens": tokens, "total_tokens": tokens}
