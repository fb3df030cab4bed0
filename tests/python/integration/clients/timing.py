"""Times the clients on ONNX Runtime and under `treadle substitute`: timing.py [ROUNDS [CLIENT...]].

The tests beside this file compare the results. Each runtime has its own processes, with the client's own choice of
threads. The first rounds, which fill the compile cache and warm up, are not counted.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from client_files import (
    HERE,
    SUBSTITUTE,
    java_command,
    program_command,
    speech_command,
    vad_command,
    write_minilm,
    write_voice,
)
from programs import seconds_of

from bench.tables import seconds_text, table_text
from zoo.genai import folders_of, genai_python

MODELS = Path(os.environ.get("TREADLE_SHARED", HERE.parents[4] / "shared")) / "models"
WARM_UP_ROUNDS = 2
# ONNX Runtime's idle threads spin for a while, which would slow whoever comes next.
PAUSE_SECONDS = 0.1


@contextlib.contextmanager
def whole_program(command):
    """Gives a function that times one round, in which the program starts afresh."""
    yield lambda: {"the whole program": seconds_of(lambda: subprocess.run(command, capture_output=True, check=True))}


@contextlib.contextmanager
def warm_calls(command):
    """The same for a program that stays, and times itself for each line of input."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def time_round():
            time.sleep(PAUSE_SECONDS)
            print(file=process.stdin, flush=True)
            return json.loads(next(line for line in process.stdout if line.startswith("{")))

        yield time_round
        process.communicate()


def clients(folder):
    """For each, how it is timed, and a function that makes its command."""
    voice, minilm = write_voice(folder / "voice"), write_minilm(folder / "minilm")
    detector, recording = MODELS / "silero_vad.onnx", MODELS / "silero_test.wav"

    def program(name, *arguments, **options):
        return program_command(name, folder / "result.npz", *arguments, **options)

    def genai():
        return program("genai", *folders_of("smollm2-int4"), "64", "4096", python=genai_python())

    return {
        "sherpa-onnx-vad": (whole_program, lambda: vad_command(MODELS, folder / "result.wav")),
        "sherpa-onnx-offline-tts": (whole_program, lambda: speech_command(voice, folder / "result.wav")),
        "sherpa_onnx": (warm_calls, lambda: program("sherpa", detector, recording, voice)),
        "Java": (warm_calls, lambda: java_command(folder, minilm / "model.onnx")),
        "GenAI": (warm_calls, genai),
        "piper-tts": (warm_calls, lambda: program("piper", voice)),
        "rapidocr": (warm_calls, lambda: program("rapidocr")),
        "faster-whisper": (warm_calls, lambda: program("faster_whisper", recording)),
        "sentence-transformers": (warm_calls, lambda: program("sentence_transformers", minilm)),
    }


def rows_for(name, start, command, rounds):
    with start([*SUBSTITUTE, *command]) as on_treadle, start(command) as on_peer:
        pairs = [(on_treadle(), on_peer()) for _ in range(WARM_UP_ROUNDS + rounds)][WARM_UP_ROUNDS:]
    for label in pairs[0][0]:
        ours, theirs = ([each[label] for each in side] for side in zip(*pairs, strict=True))
        ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
        times = (seconds_text(statistics.median(side)) for side in (ours, theirs))
        yield [name, label, *times, f"{median:.2f} ({low:.2f} to {high:.2f})"]


def main(rounds="10", *names):
    rows = [["client", "work", "Treadle", "ONNX Runtime", "times as fast (quartiles)"]]
    with tempfile.TemporaryDirectory() as folder:
        # As by default, a model that is given as bytes is compiled at every start.
        os.environ.pop("TREADLE_CACHE", None)
        for name, (start, make_command) in clients(Path(folder)).items():
            if name in names or not names:
                rows += rows_for(name, start, make_command(), int(rounds))
    print(table_text(f"The median of {rounds} alternating rounds.", rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
