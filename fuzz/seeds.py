"""Writes each fuzzer's first inputs into a folder of its name in the given folder.

They come from ONNX's backend suite, the random graphs, and the models and stored files of the compatibility tests.
"""

import contextlib
import io
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import fixture_fusions as fusions
import inference_request
import numpy as np
import onnx
from fixture_models import model_of, sources
from onnx_cases import Case, node_cases
from stored_files import STORED
from test_random_graphs import FAMILIES, draw
from test_upgrade import array, winograd_dump, write_dump

import treadle
from treadle.serve import tensors

LARGEST_SEED = 80_000
ARGS_FORMATS = [
    "",
    "{i0}{i1}{i2*}{o0}{ws*}{t}",
    "{i*}{o*}{ws0}{ws1}",
    "{i_instance0}{i_instance1*}{o_instance*}{i_desc2}{o_desc0}{i2}",
    "{}{.32b}{#7}{#.32b9}{hi.hcom0*}{ffts_addr}",
]


def examples(cases: list[Case]) -> Iterator[Case]:
    """A few for each operator, since a fuzzer runs every seed each time that it starts."""
    counts: dict[tuple[str, ...], int] = {}
    for case in cases:
        key = tuple(node.op_type for node in onnx.load_from_string(case.model).graph.node)
        counts[key] = counts.get(key, 0) + 1
        if len(key) == 1 and counts[key] in (1, 3, 9):
            yield case


def own_models() -> Iterator[onnx.ModelProto]:
    for source in sources().values():
        if isinstance(source.model, onnx.ModelProto):
            yield source.model
    # Each beginning of a graph is a smaller one.
    for lines in (fusions.IMAGES, fusions.ENLARGED, fusions.LINES, fusions.PRODUCTS, fusions.ROWS):
        for count in range(1, len(lines) + 1):
            model, _ = model_of(lines[:count], 23)
            del model.graph.output[:]
            model.graph.output.add(name=model.graph.node[-1].output[0])
            yield model
    for family in FAMILIES:
        yield from (draw(family, seed)[0] for seed in range(12))


def model_file(model: treadle.Model, folder: Path) -> bytes:
    model.save(folder / "model.trdl")
    return (folder / "model.trdl").read_bytes()


def dump_of(case: Case, folder: Path) -> Iterator[bytes]:
    """The dump that large indices lead to, if they do."""
    model = treadle.compile(case.model)
    wrong = [array + 99 if getattr(array, "dtype", None) == np.int64 else array for array in case.inputs]
    with contextlib.suppress(treadle.Error):
        session = treadle.Session(model, exception_dump=folder / case.name, memory_limit=2**22)
        session.run({info.name: array for info, array in zip(model.inputs, wrong, strict=True)})
    yield from (joined_dump(manifest.parent) for manifest in (folder / case.name).glob("*/dump.json"))


def joined_dump(folder: Path) -> bytes:
    """In the form that targets/dump.cc takes."""
    text, files = json.dumps(json.loads((folder / "dump.json").read_text())), sorted(folder.glob("*.npy"))
    for index, file in enumerate(files):
        text = text.replace(json.dumps(file.name), f'"{index}.npy"')
    return text.encode() + b"".join(file.read_bytes() for file in files)


def format_1_seeds(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Treadle no longer writes this format, so nothing else leads a fuzzer into its upgrade."""

    def fresh() -> Path:
        return Path(tempfile.mkdtemp(dir=folder))

    files = (path.read_bytes() for path in sorted(STORED.glob("*.trdl")))
    yield from (("model_file", file) for file in files if int.from_bytes(file[8:16], "little") == 1)
    x, columns = array(1, 2, 6, 6), np.ones((3, 8), np.int8)
    integers = [columns.view(np.uint32).T.copy(), None, None, array(3), np.int32([0, 5, -7]), np.int32([8, 8, 8])]
    dumps = [
        STORED / "dump-1",
        winograd_dump(fresh(), x, array(2, 2, 3, 3)),
        winograd_dump(fresh(), array(1, 2, 20), array(2, 2, 3)),
        write_dump(fresh(), "FusedConv", [x, array(3, 2, 2, 2), array(3), array(1, 3, 5, 5)], activation="tanh"),
        write_dump(fresh(), "ByteLinear", [array(2, 8), *integers], input_scale=1.0, input_zero_point=128),
    ]
    yield from (("dump", joined_dump(dump)) for dump in dumps)


def inference_requests() -> Iterator[bytes]:
    """In the form that targets/inference_request.py takes: each input as JSON, and as bytes."""
    for number, (_, arrays) in enumerate(inference_request.MODELS):
        for is_binary in (False, True):
            inputs, blocks = [], []
            for name, value in arrays.items():
                inputs.append({"name": name, "datatype": tensors.datatype_of(value.dtype), "shape": value.shape})
                blocks += [tensors.to_bytes(value)] * is_binary
                inputs[-1] |= (
                    {"parameters": {"binary_data_size": len(blocks[-1])}}
                    if is_binary
                    else {"data": tensors.to_json(name, value)}
                )
            for more in ({"outputs": [{"name": "y"}], "id": "1"}, {"parameters": {"binary_data_output": True}}):
                yield (
                    bytes([number])
                    + json.dumps({"inputs": inputs} | more).encode()
                    + b"\0" * is_binary
                    + b"".join(blocks)
                )


def npy_files() -> Iterator[bytes]:
    for code in ("<f4", ">f8", ">c8", "?", "<i2", "<U3", ">U2", "S2", "V1", "V2"):
        for version, shape in enumerate([(), (2, 3, 2), (0, 2)], 1):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.zeros(shape, code, order="F"), (version, 0))
            yield file.getvalue()


def seeds(cache: Path, folder: Path) -> Iterator[tuple[str, bytes]]:
    cases = list(examples(node_cases(cache)))
    for onnx_bytes in [case.model for case in cases] + [model.SerializeToString() for model in own_models()]:
        yield "onnx", onnx_bytes
        yield "graphs", onnx_bytes
        with contextlib.suppress(treadle.ModelError):
            yield "model_file", model_file(treadle.compile(onnx_bytes), folder)
    yield from (("model_file", model_file(source.compile(), folder)) for source in sources().values())
    for case in cases:
        with contextlib.suppress(treadle.ModelError):
            yield from (("dump", dump) for dump in dump_of(case, folder))
    yield from format_1_seeds(folder)
    yield from (("inference_request", request) for request in inference_requests())
    yield from (("npy", file) for file in npy_files())
    yield from (("args_format", text.encode()) for text in ARGS_FORMATS)


def main(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for number, (fuzzer, seed) in enumerate(seeds(corpus, Path(folder))):
            (corpus / fuzzer).mkdir(exist_ok=True)
            if len(seed) <= LARGEST_SEED:
                (corpus / fuzzer / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
