"""Streams a WAV file through Silero VAD and prints when someone speaks.

python voice_activity.py speech.wav

The sound must be 16-bit mono, at 8 or 16 kHz. The model is fetched from its makers' Python package.
"""

import argparse
import subprocess
import sys
import tempfile
import wave
import zipfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

import treadle

FRAME_SECONDS = 0.032
CONTEXT_SECONDS = 0.004


def fetch_model() -> bytes:
    """Installing the package would bring PyTorch, so this only downloads it, through pip and its cache."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "silero-vad==6.2.3"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as package:
            return package.read("silero_vad/data/silero_vad.onnx")


def speech_probabilities(session: treadle.Session, sound: wave.Wave_read) -> Iterator[float]:
    """One for each frame, as soon as it has been read."""
    rate = sound.getframerate()
    frame, context = round(FRAME_SECONDS * rate), round(CONTEXT_SECONDS * rate)
    window = np.zeros((1, context + frame), np.float32)
    inputs = {"input": window, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate, np.int64)}
    while len(samples := np.frombuffer(sound.readframes(frame), "<i2")) == frame:
        window[0, :context] = window[0, -context:]
        window[0, context:] = samples / 32768
        outputs = session.run(inputs)
        inputs["state"] = outputs["stateN"]
        yield outputs["output"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints when someone speaks in a WAV file.")
    parser.add_argument("model", nargs="?", help="a silero_vad.onnx of your own")
    parser.add_argument("sound")
    arguments = parser.parse_args()

    session = treadle.Session(treadle.compile(arguments.model or fetch_model()), threads=1)
    with wave.open(arguments.sound, "rb") as sound:
        if sound.getnchannels() != 1 or sound.getsampwidth() != 2 or sound.getframerate() not in (8000, 16000):
            parser.error("the sound must be 16-bit mono, at 8 or 16 kHz")
        frames = spoken = 0
        for is_speech, stretch in groupby(speech_probabilities(session, sound), lambda chance: chance > 0.5):
            length = sum(1 for _ in stretch)
            if is_speech:
                print(f"speech from {frames * FRAME_SECONDS:6.2f} s to {(frames + length) * FRAME_SECONDS:6.2f} s")
                spoken += length
            frames += length
    print(f"{spoken} of {frames} frames hold speech")


if __name__ == "__main__":
    main()
