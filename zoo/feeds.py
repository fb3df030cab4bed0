"""Seeded inputs for each model of the zoo, at three shapes or more."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]
# Takes an ONNX Runtime session of the model, which gives the inputs' names and a decoder's cache.
Scenario = Callable[[Any, np.random.Generator], Iterator[Feed]]


def run_by_name(session: Any, feed: Feed) -> Feed:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def _wanted_by(session: Any, feed: Feed) -> Feed:
    return {value.name: feed[value.name] for value in session.get_inputs()}


def _tokens(random: np.random.Generator, batch: int, length: int) -> NDArray[np.int64]:
    return random.integers(1000, 20000, (batch, length))


def _padded_mask(batch: int, length: int) -> NDArray[np.int64]:
    """Each row is one token shorter than the one before."""
    return (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


def sentences(session: Any, random: np.random.Generator) -> Iterator[Feed]:
    for batch, length in [(1, 7), (3, 20), (1, 1), (2, 67)]:
        tokens = _tokens(random, batch, length)
        feed = {"input_ids": tokens, "attention_mask": _padded_mask(batch, length), "token_type_ids": 0 * tokens}
        yield _wanted_by(session, feed)


def signals(shapes: list[tuple[int, ...]], session: Any, random: np.random.Generator) -> Iterator[Feed]:
    for shape in shapes:
        yield {session.get_inputs()[0].name: random.standard_normal(shape, np.float32)}


def decoding(session: Any, random: np.random.Generator) -> Iterator[Feed]:
    """A prompt with an empty cache, then single tokens with the cache that ONNX Runtime made."""
    shapes = {value.name: value.shape for value in session.get_inputs()}
    for batch, prompt, source_length in [(1, 5, 9), (2, 12, 30)]:
        feed: Feed = {"encoder_attention_mask": _padded_mask(batch, source_length)}
        for name, shape in shapes.items():
            if name == "encoder_hidden_states":
                feed[name] = random.standard_normal((batch, source_length, shape[2]), np.float32)
            elif name.startswith("past_key_values"):
                length = source_length if ".encoder." in name else 0
                feed[name] = np.zeros((batch, shape[1], length, shape[3]), np.float32)
        for seen, fresh in [(0, prompt), (prompt, 1), (prompt + 1, 1)]:
            feed["input_ids"] = _tokens(random, batch, fresh)
            feed["attention_mask"] = np.ones((batch, seen + fresh), np.int64)
            feed["position_ids"] = np.tile(np.arange(seen, seen + fresh), (batch, 1))
            feed["use_cache_branch"] = np.array([seen > 0])
            yield _wanted_by(session, feed)
            for name, present in run_by_name(session, _wanted_by(session, feed)).items():
                # Once it has a cache, a merged decoder gives empty placeholders for the encoder's part of it.
                if present.size > 0:
                    feed[name.replace("present", "past_key_values")] = present


_photographs = partial(signals, [(batch, 3, 224, 224) for batch in (1, 3, 2)])

SCENARIOS: dict[str, Scenario] = {
    "minilm": sentences,
    "minilm-fp16": sentences,
    "minilm-int8": sentences,
    "minilm-quantized": sentences,
    "minilm-q4": sentences,
    "bert": sentences,
    "distilbert": sentences,
    "roberta": sentences,
    "gpt2": decoding,
    "smollm2": decoding,
    "smollm2-q4": decoding,
    "t5-encoder": sentences,
    "t5-decoder": decoding,
    "whisper-encoder": partial(signals, [(batch, 80, 3000) for batch in (1, 3, 2)]),
    "whisper-decoder": decoding,
    "resnet50": _photographs,
    "vit": _photographs,
    "detr": partial(signals, [(1, 3, 128, 160), (2, 3, 97, 75), (1, 3, 240, 201)]),
    "wav2vec2": partial(signals, [(1, 8000), (2, 3211), (1, 16000)]),
}
