"""Silero VAD: an LSTM and convolutions inside nested Ifs of differing rank."""

import wave

import numpy as np
import onnxruntime
import pytest

import treadle
from support import assert_close, nodes_of


@pytest.fixture(scope="module")
def model(shared):
    return treadle.compile(shared / "models" / "silero_vad.onnx")


@pytest.fixture(scope="module")
def samples(shared):
    with wave.open(str(shared / "models" / "silero_test.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768


def stream(run, audio, rate):
    """The probability of speech in each frame of each row of `audio`."""
    frame, context = (512, 64) if rate == 16000 else (256, 32)
    audio = np.pad(audio, [(0, 0), (context, 0)])
    state = np.zeros((2, len(audio), 128), np.float32)
    probabilities = []
    for start in range(0, audio.shape[1] - context - frame + 1, frame):
        window = np.ascontiguousarray(audio[:, start : start + context + frame])
        probability, state = run({"input": window, "state": state, "sr": np.array(rate)})
        probabilities.append(probability)
    return np.concatenate(probabilities, axis=1)


def runner(model):
    session = treadle.Session(model, threads=1)
    return lambda inputs: session.run(inputs).values()


def test_a_recording_gives_the_published_figures(model, samples):
    (probabilities,) = stream(runner(model), samples[None], 16000)
    assert len(probabilities) == 1875
    assert (probabilities > 0.5).sum() == 1452
    assert probabilities.mean() == pytest.approx(0.778331, abs=1e-5)
    assert probabilities[:3] == pytest.approx([0.208342, 0.817943, 0.891196], abs=1e-5)


@pytest.mark.parametrize(("rate", "batch"), [(8000, 1), (8000, 3), (16000, 5)])
def test_other_rates_and_batches_match_onnxruntime(shared, model, samples, rate, batch):
    audio = samples[:: 16000 // rate][: batch * rate].reshape(batch, rate)
    peer = onnxruntime.InferenceSession(str(shared / "models" / "silero_vad.onnx"))
    assert_close(stream(runner(model), audio, rate), stream(lambda inputs: peer.run(None, inputs), audio, rate))


def test_the_recurrent_layers_are_tuned_and_packed(model):
    layers = [node for node in nodes_of(model) if node["op"] == "LSTM"]
    assert layers
    for layer in layers:
        assert layer["engine"] == "cpu"
        assert "plain" not in {weights["format"] for weights in layer["inputs"][1:3]}


@pytest.mark.parametrize("batch", [1, 3])
def test_the_session_can_carry_the_state(shared, model, samples, batch):
    session = treadle.Session(treadle.compile(shared / "models" / "silero_vad.onnx", state={"state": "stateN"}))

    def run(inputs):
        return session.run({"input": inputs["input"], "sr": inputs["sr"]})["output"], None

    audio = samples[: batch * 16000].reshape(batch, 16000)
    assert_close(stream(run, audio, 16000), stream(runner(model), audio, 16000), 0)
