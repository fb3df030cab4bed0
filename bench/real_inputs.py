"""Real text, photographs and speech, for measuring the error of lower precision."""

import re
import wave
from collections.abc import Sequence
from importlib import import_module
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from bench.runtimes import Feed
from bench.workloads import shared_file


def sentences(count: int) -> list[str]:
    """From Python's manual, in a seeded order."""
    text = " ".join(" ".join(topics.values()).split())
    plain = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{90,200}\.", text)))
    return [plain[index] for index in np.random.default_rng(0).permutation(len(plain))[:count]]


def token_ids(repository: str, texts: Sequence[Any]) -> list[Any]:
    tokenizer = import_module("tokenizers").Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    return [tokenizer.encode(text, padding=None) for text in texts]


def encoder_feeds(repository: str, texts: Sequence[Any]) -> list[Feed]:
    """A text may be a pair."""
    feeds: list[Feed] = []
    for encoding in token_ids(repository, texts):
        ids, types = np.array([encoding.ids], np.int64), np.array([encoding.type_ids], np.int64)
        feeds.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types})
    return feeds


PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
OTHER_PHOTOGRAPHS = ("camera", "coins", "hubble_deep_field", "immunohistochemistry")


def photographs(mean: Sequence[float], deviation: Sequence[float], names: Sequence[str] = PHOTOGRAPHS) -> list[Feed]:
    """Two crops of each of some photographs that come with scikit-image."""
    data, transform = import_module("skimage.data"), import_module("skimage.transform")
    feeds: list[Feed] = []
    for image in (np.atleast_3d(getattr(data, name)()) for name in names):
        side = min(image.shape[:2]) * 7 // 8
        for crop in image[:side, :side], image[-side:, -side:]:
            pixels = (transform.resize(crop, (224, 224)) - mean) / deviation
            feeds.append({"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return feeds


def speech(start: float = 0, seconds: float = 30) -> list[Feed]:
    """Whisper's features for speech that is padded to 30 s: 80 bands on Slaney's mel scale, from frames of 25 ms."""
    with wave.open(str(shared_file("silero_test.wav")), "rb") as sound:
        sound.setpos(round(start * 16_000))
        samples = np.frombuffer(sound.readframes(round(seconds * 16_000)), "<i2") / 32768
    samples = np.pad(samples, (0, 480_000 - len(samples)))
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, 200, "reflect"), 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:400])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bands = [np.interp(np.arange(201) * 40, edges[band : band + 3], [0, 1, 0]) for band in range(80)]
    levels = np.log10(np.maximum((np.array(bands) * 2 / (edges[2:] - edges[:-2])[:, None]) @ power.T, 1e-10))
    return [{"input_features": ((np.maximum(levels, levels.max() - 8) + 4) / 4)[None].astype(np.float32)}]
