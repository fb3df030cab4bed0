"""Fuzzes the server's /infer in process: the parser, the run and the reply. It must never answer 500.

An input is a byte that picks the model, and the request's JSON. A zero byte and binary tensors may follow.
"""

import asyncio
import contextlib
import copy
import json
import logging
import random
import sys
from typing import Any

import atheris
import numpy as np

with atheris.instrument_imports(include=["treadle"]):
    import treadle
    from support import parse_model
    from treadle.serve import create_app, tensors


def echo(kind: str, value: Any) -> tuple[str, dict[str, Any]]:
    return f"g ({kind} x) => (y) {{ y = Identity(x) }}", {"x": value}


# Each graph, with a request that it takes. A graph with an input named "past" has state.
MODELS = [
    echo("string[n]", np.array(["é", ""], object)),
    echo("bool[n, m]", np.array([[True, False]])),
    echo("uint64[n]", np.uint64([2**64 - 1])),
    echo("float16[n]", np.float16([0.5, -2])),
    echo("bfloat16[n]", np.ones(2, tensors.DTYPES["BF16"])),
    echo("float8e4m3fn[n]", np.float32([1, 448])),
    echo("int4[n]", np.int8([-8, 7])),
    echo("complex64[n]", np.float32([[1, 2]])),
    echo("double[]", np.float64([[[1]]])),
    echo("optional(float[n])", np.float32([1])),
    ("g (seq(float[n]) x) => (y) { y = Identity(x) }", {"x.0": np.float32([1]), "x.1": np.float32([2, 3])}),
    ("g (int64[n, m] x) => (y) <float[3] t = {1, 2, 3}> { y = Gather(t, x) }", {"x": np.int64([[2, 0]])}),
    ("g (int64[n] x) => (y) { y = ConstantOfShape(x) }", {"x": np.int64([2, 3])}),
    (
        'g (float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x) }',
        {"x": np.float32([[1, 2]])},
    ),
    (
        'g (map(string, float) x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }',
        {"x": np.float32([1]), "x.keys": np.array(["b"], object)},
    ),
    (
        "g (map(int64, string) x) => (y) { y = ai.onnx.ml.CastMap(x) }",
        {"x": np.array(["1.5"], object), "x.keys": np.int64([3])},
    ),
    (
        "g (float[n] x, float[m] past) => (y, present) { present = Concat<axis = 0>(past, x) y = ReduceSum(present) }",
        {"x": np.float32([1]), "past": np.float32([2, 3])},
    ),
]


NUMBERS = [0, 1, 2, 3, 4, 8, -1, 255, 2**20, 2**31 - 1, 2**31, 2**63, 2**64, 10**400, 0.5, 1e39, np.inf, np.nan]
NAMES = ["x", "x.0", "x.1", "x.keys", "past", "y", "", "\0", "\ud800", "\udc80", *tensors.DTYPES]
OTHERS = [
    None,
    True,
    [],
    [[]],
    [0],
    [0, 2**30],
    [2**30] * 3 + [0],
    [1] * 25,
    {},
    {"binary_data": True},
    {"binary_data_size": 0},
]


def changed(value: Any, choice: random.Random) -> Any:
    """Replaces, repeats or drops one part of a JSON value."""
    if not isinstance(value, dict | list) or not value or choice.random() < 0.1:
        alike = NAMES if isinstance(value, str) else NUMBERS if isinstance(value, int | float) else OTHERS
        return copy.deepcopy(choice.choice(alike if choice.random() < 0.8 else NUMBERS + NAMES + OTHERS))
    key, move = choice.choice(list(value) if isinstance(value, dict) else range(len(value))), choice.random()
    if move < 0.05:
        del value[key]
    elif move < 0.15 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = changed(value[key], choice)
    return value


def mutate(data: bytes, capacity: int, seed: int) -> bytes:
    """Few changes of bytes leave JSON whole, so most changes are made to its values or to the tensors behind it."""
    choice = random.Random(seed)
    header, separator, blocks = data[1:].partition(b"\0")
    move = choice.random()
    if move < 0.1:
        return choice.randbytes(1) + data[1:]
    if move < 0.3 and blocks:
        return data[: -len(blocks)] + atheris.Mutate(blocks, len(blocks))
    with contextlib.suppress(ValueError, RecursionError):
        if move < 0.8:
            return (data[:1] + json.dumps(changed(json.loads(header), choice)).encode() + separator + blocks)[:capacity]
    return atheris.Mutate(data, capacity)


async def post(app: Any, data: bytes) -> tuple[int, bytes]:
    """Gives the status, and the reply's JSON."""
    header, separator, blocks = data[1:].partition(b"\0")
    length = b"inference-header-content-length"
    headers = [(b"host", b"localhost")] + [(length, b"%d" % len(header))] * len(separator)
    path = f"/v2/models/{sum(data[:1]) % len(MODELS)}/infer"
    received, sent = asyncio.Queue[Any](), asyncio.Queue[Any]()
    received.put_nowait({"type": "http.request", "body": header + blocks})
    await app({"type": "http", "method": "POST", "path": path, "headers": headers}, received.get, sent.put)
    start, body = sent.get_nowait(), sent.get_nowait()["body"]
    return start["status"], body[: int(dict(start["headers"]).get(length, len(body)))]


def main() -> None:
    models = {
        str(number): treadle.compile(parse_model(graph), state="auto" if "past" in arrays else None)
        for number, (graph, arrays) in enumerate(MODELS)
    }
    app, loop = create_app(models, workers=1, threads=1, memory_limit="1MiB"), asyncio.new_event_loop()
    # Each refusal is a line of the log. Those of a 500 name the fault.
    logging.getLogger("treadle.serve").addFilter(lambda record: record.getMessage().startswith("500"))

    def check(data: bytes) -> None:
        status, reply = loop.run_until_complete(post(app, data))
        assert status in (200, 400, 413), reply
        assert ("outputs" if status == 200 else "error") in json.loads(reply)

    atheris.Setup(sys.argv, check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
