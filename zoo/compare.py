"""Whether Treadle matches ONNX Runtime on a model of the zoo."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

import treadle
from zoo.feeds import SCENARIOS, Feed, run_by_name
from zoo.models import ORIGINALS, path_of
from zoo.timing import Timing, measure

# For float32: of the largest output.
LARGEST_DIFFERENCE = 1e-4
# For narrower forms: our RMS error against the float32 original, over ONNX Runtime's.
LARGEST_ERROR_RATIO = 1.25


@dataclass
class Comparison:
    runs: int
    measure: str
    figure: float
    limit: float
    timing: Timing | None

    @property
    def matches(self) -> bool:
        return self.figure <= self.limit


def compare(name: str, rounds: int) -> Comparison:
    """With no `rounds`, nothing is timed."""
    peer = _peer_session(name)
    with warnings.catch_warnings():
        # The timing tells what is left on the reference engine.
        warnings.simplefilter("ignore")
        session = treadle.Session(treadle.compile(path_of(name)), threads=1)
    feeds = list(SCENARIOS[name](peer, np.random.default_rng(0)))
    ours = [session.run(feed) for feed in feeds]
    theirs = [run_by_name(peer, feed) for feed in feeds]
    timing = measure(session, peer, feeds, rounds) if rounds else None
    if name not in ORIGINALS:
        return Comparison(len(feeds), "difference", _largest_difference(ours, theirs), LARGEST_DIFFERENCE, timing)
    original = _peer_session(ORIGINALS[name])
    exact = [run_by_name(original, feed) for feed in feeds]
    ratio = _rms_error(ours, exact) / _rms_error(theirs, exact)
    return Comparison(len(feeds), "error ratio", ratio, LARGEST_ERROR_RATIO, timing)


def _peer_session(name: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path_of(name), options, providers=["CPUExecutionProvider"])


def _differences(actual: list[Feed], expected: list[Feed]) -> Iterator[tuple[Any, Any]]:
    """The difference from each expected output, and that output."""
    for results, outputs in zip(actual, expected, strict=True):
        for name, output in outputs.items():
            result = results[name]
            if (result.dtype, result.shape) != (output.dtype, output.shape):
                raise ValueError(f"{name} is {result.dtype}{result.shape}, not {output.dtype}{output.shape}")
            if output.size > 0:
                yield result.astype(np.float64) - output, output


def _largest_difference(actual: list[Feed], expected: list[Feed]) -> float:
    shares = [np.abs(difference).max() / np.abs(output).max() for difference, output in _differences(actual, expected)]
    return float(np.max(shares))


def _rms_error(actual: list[Feed], expected: list[Feed]) -> float:
    errors = np.concatenate([difference.ravel() for difference, _ in _differences(actual, expected)])
    return float(np.sqrt(np.mean(errors**2)))
