"""The workloads that decode. Every runtime is fed the same tokens, so that their logits can be compared."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.decoding import Caches, Decoder, open_decoder
from bench.runtimes import Feed, FixedSizes, Run, Runtime
from bench.workload import Work, Workload
from zoo.models import path_of

SMOLLM = Caches(layers=30, heads=3, size=64)
SMOLLM_PROMPT = SMOLLM_TOKENS = 128
SMOLLM_WIDTH = 576
# In each layer: q and o, k and v, and the three of the gated unit. Then the logits.
SMOLLM_WEIGHTS = SMOLLM_WIDTH * (SMOLLM.layers * (2 * SMOLLM_WIDTH + 2 * SMOLLM.heads * SMOLLM.size + 3 * 1536) + 49152)
# With a float32 scale for each block of 32.
FOUR_BIT_BYTES = 0.5 + 4 / 32

WHISPER = Caches(layers=4, heads=6, size=64, has_encoder=True)
# Start, English, transcribe, no timestamps.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]
WHISPER_TOKENS = 32
WHISPER_FEATURES = (1, 80, 3000)
WHISPER_WIDTH = 384


def _last_logits(decoder: Decoder, feeds: Iterable[Feed]) -> list[Any]:
    """Those of the last position of each call, which is what choosing a token needs."""
    decoder.reset()
    return [decoder.logits(feed)[0, -1].copy() for feed in feeds]


def text_feeds(ids: Any, prompt: int = SMOLLM_PROMPT) -> list[Feed]:
    """For the prompt, and then for each later token."""
    ends = range(prompt, ids.shape[1] + 1)
    return [
        {
            "input_ids": ids[:, begin:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(begin, end)[None],
        }
        for begin, end in zip([0, *ends], ends, strict=False)
    ]


def generate_text(runtime: Runtime, files: Sequence[Path], threads: int) -> Run:
    decoder = open_decoder(runtime, files[0], threads, SMOLLM)
    return lambda feed: _last_logits(decoder, text_feeds(feed["ids"]))


def transcribe(runtime: Runtime, files: Sequence[Path], threads: int) -> Run:
    runtime.fixed = FixedSizes({"input_features": WHISPER_FEATURES}, {"batch_size": 1})
    encode = runtime.open(files[0], threads)
    decoder = open_decoder(runtime, files[1], threads, WHISPER)

    def run(feed: Feed) -> list[Any]:
        outputs = encode({"input_features": feed["input_features"]})
        (hidden,) = outputs if isinstance(outputs, list) else outputs.values()
        calls = [np.array([WHISPER_PROMPT]), *np.split(feed["ids"], WHISPER_TOKENS - 1, axis=1)]
        return _last_logits(decoder, ({"input_ids": ids, "encoder_hidden_states": hidden} for ids in calls))

    return run


def random_tokens(count: int) -> Any:
    return np.random.default_rng(count).integers(1000, 30000, (1, count))


def text() -> list[Feed]:
    return [{"ids": random_tokens(SMOLLM_PROMPT + SMOLLM_TOKENS)}]


def sound() -> list[Feed]:
    """The prompt gives the first token, and each of those fed gives the next."""
    features = np.random.default_rng(0).uniform(-1, 1, WHISPER_FEATURES).astype(np.float32)
    return [{"input_features": features, "ids": random_tokens(WHISPER_TOKENS - 1)}]


def token_bytes(weight_bytes: float) -> int:
    """What SmolLM2 reads for a mean token: its weights and its cache."""
    cache = 2 * SMOLLM.layers * SMOLLM.heads * SMOLLM.size * (SMOLLM_PROMPT + SMOLLM_TOKENS // 2)
    return math.ceil(SMOLLM_WEIGHTS * weight_bytes) + 4 * cache


def text_work(weight_bytes: float, multiplications_at_once: int) -> list[Work]:
    operations = 2 * SMOLLM_WEIGHTS / multiplications_at_once
    size = token_bytes(weight_bytes)
    return [Work(SMOLLM_PROMPT * operations, size, size), Work(SMOLLM_TOKENS * operations, SMOLLM_TOKENS * size, size)]


def whisper_work(_: Sequence[Path]) -> list[Work]:
    width, layers, frames = WHISPER_WIDTH, WHISPER.layers, WHISPER_FEATURES[2] // 2
    # For each frame: two convolutions, the encoder's layers with their attention, and the decoder's keys and values.
    encoder = 2 * 3 * 80 * width + 3 * width**2 + layers * (12 * width**2 + 2 * frames * width) + layers * 2 * width**2
    token = layers * (14 * width**2 + 2 * frames * width) + 51865 * width
    return [
        Work(2 * frames * encoder, 4 * encoder, 4 * encoder),
        Work(2 * WHISPER_TOKENS * token, 4 * WHISPER_TOKENS * token, 4 * token),
    ]


def _smollm(name: str, precision: str, work: list[Work], tolerance: float = 1e-4) -> Workload:
    return Workload(
        name,
        f"SmolLM2-135M {precision}, {SMOLLM_PROMPT} + {SMOLLM_TOKENS} tokens",
        lambda _: [path_of(name)],
        text,
        generate_text,
        [{"state": "auto"}],
        lambda _: work,
        tolerance,
        is_long=True,
    )


TEXT_DECODERS = [
    _smollm("smollm2", "float32", text_work(4, 1)),
    # Activations are rounded to 8 bits, which turns a difference in the last bit into a whole step.
    _smollm("smollm2-q4", "4-bit", text_work(FOUR_BIT_BYTES, 4), tolerance=0.1),
]

DECODERS = [
    Workload(
        "whisper",
        f"Whisper-tiny, 30 s to {WHISPER_TOKENS} tokens",
        lambda _: [path_of("whisper-encoder"), path_of("whisper-decoder")],
        sound,
        transcribe,
        [{}, {"state": "auto"}],
        whisper_work,
        is_long=True,
    ),
    *TEXT_DECODERS,
]
