"""The models behind the stored files, and what a peer makes of them."""

import dataclasses
import re
from collections.abc import Callable

import fixture_fusions as fusions
import fixture_operators as operators
import numpy as np
import onnx
from onnx import TensorProto, helper

import treadle
from support import assert_close, make_model, run_onnxruntime, value_info
from support.encoders import encoder, sentences
from support.oracles import run_onnx_reference

_random = np.random.default_rng(0)


def _floats(*shape):
    return _random.uniform(-0.9, 0.9, shape).astype(np.float32)


def _codes(dtype, *shape):
    return _random.integers(0, 60, shape).astype(dtype)


# Each with the shape that the model declares, if that is not simply its own.
FED = {
    "x": (np.array([[0.3, -0.6, 0.8], [-0.2, 0.7, -0.4]], np.float32), None),
    "bytes": (_codes(np.uint8, 2, 3), None),
    "cube": (_floats(1, 2, 3, 3, 3), None),
    "features": ({1: 0.5, 3: 2.0}, None),
    "heads": (_floats(1, 2, 3, 8), [1, 2, "new", 8]),
    "image": (_floats(1, 4, 4, 4), None),
    "mask": (np.array([[True, False, True], [False, False, True]]), None),
    "past_key": (_floats(1, 2, 0, 8), [1, 2, "past", 8]),
    "past_value": (_floats(1, 2, 0, 8), [1, 2, "past", 8]),
    "picture": (_floats(1, 1, 48, 48), None),
    "series": (_floats(1, 2, 200), None),
    "tokens": (_floats(1, 2, 4), [1, "length", 4]),
    "wide": (_floats(3, 32), ["batch", 32]),
    "words": (np.array(["a b", "c d"], object), None),
    "yes": (np.array(True), None),
    "deep_rows": (_floats(2, 64), ["batch", 64]),
    "deep_image": (_floats(1, 32, 3, 3), None),
}
_RANDOM_SHAPES = {
    "affine": (1, 2, 3), "angles": (1, 2, 1), "depthwise": (16, 1, 3, 3), "experts": (2, 2, 3), "filters": (4, 4, 2, 2),
    "filters_1d_back": (2, 16, 1), "filters_2x1": (16, 16, 2, 1), "filters_3d": (16, 2, 2, 2, 2),
    "filters_3d_back": (16, 16, 1, 1, 1), "filters_3x3": (16, 16, 3, 3), "filters_back": (2, 32, 1), "gains": (4,),
    "grid": (1, 2, 2, 2), "gru": (1, 3, 4), "gru_loop": (1, 3, 1), "lstm": (1, 4, 4), "lstm_loop": (1, 4, 1),
    "matrix": (32, 5), "offsets": (1, 8, 3, 3), "rnn": (1, 1, 4), "rnn_loop": (1, 1, 1), "row_scales": (2, 1),
    "scores": (1, 1, 2), "signal": (1, 4, 1), "stem": (16, 1, 3, 3), "step": (1, 1, 1), "taps": (2, 1, 3),
    "turned_matrix": (5, 32), "filters_5": (32, 32, 5), "filters_1": (32, 2, 1),
    "filters_wide": (64, 4, 1, 1), "filters_narrow": (11, 68, 3, 3), "deep_matrix": (64, 32),
    "deep_filters": (16, 32, 3, 3),
}  # fmt: skip
_INTEGERS = {
    "one": 1, "two": 2, "three": 3, "eight": 8, "zeros": [0], "ones": [1], "twos": [2], "sizes": [3, 2],
    "lengths": [2, 1], "positions": [[1, 0], [0, 1]], "margins": [1, 0, 0, 1], "image_size": [1, 1, 2, 3],
    "fourfold_count": [1, 1, 4, 4],
}  # fmt: skip
_FLOATS = {
    "half": 0.5, "two_float": 2, "off_on": [-1, 4], "thirds": [0.3, 0.6], "square": [[2, 0], [1, 3]],
    "large": [[1.5, 2, 3], [4, 1.25, 2.5]], "region": [[0, 0, 3, 2]], "numbered_region": [[0, 0, 0, 3, 2]],
    "boxes": [[[0, 0, 1, 1], [0, 0.1, 1, 1]]], "fourfold": [1, 1, 4, 4],
}  # fmt: skip
OPERANDS = {
    **{name: _floats(*shape) for name, shape in _RANDOM_SHAPES.items()},
    **{name: np.array(value, np.int64) for name, value in _INTEGERS.items()},
    **{name: np.array(value, np.float32) for name, value in _FLOATS.items()},
    "byte_depthwise": _codes(np.uint8, 4, 1, 2, 2),
    "byte_filters": _codes(np.uint8, 3, 4, 2, 2),
    "byte_image": _codes(np.uint8, 1, 1, 2, 2),
    "byte_matrix": _codes(np.int8, 32, 5),
    "code_rows": _codes(np.uint8, 2, 16),
    "flags": np.array([True, False, True]),
    "key_count": np.array([1], np.int32),
    "nibbles": _codes(np.uint8, 2, 2, 8),
    "q8_block": _codes(np.uint8, 34),
    "byte_zero": np.array(0, np.uint8),
    "byte_columns": _codes(np.int8, 3, 2),
    "byte_gates": _codes(np.int8, 1, 4, 4),
    "byte_loop": _codes(np.int8, 1, 1, 4),
    "gate_scale": np.array([0.01], np.float32),
    "gate_zero": np.array([0], np.int8),
    "shifts": np.array([1, 2, 7], np.uint8),
    "expert_matrices": _floats(2, 32, 32),
    "expert_nibbles": _codes(np.uint8, 2, 32, 16),
    "expert_scales": _floats(2, 32, 2),
    "routes": _floats(3, 2),
    "window_buffer": _floats(1, 1, 2, 8),
    "last_key": np.array([2], np.int32),
    "key_total": np.array(3, np.int32),
}


@dataclasses.dataclass
class Source:
    model: object
    feed: dict
    options: dict
    # Gives the outputs of each run in turn on one session.
    expect: Callable[[], list[dict]]

    def compile(self):
        return treadle.compile(self.model, **self.options)


def model_of(lines, opset, ml_opset=3):
    """An ONNX model of lines as in `fixture_operators`, and its inputs."""
    nodes, outputs = [], []
    for line in lines:
        call, count = re.fullmatch(r"(.*?)(?: -> (\d))?", line, re.DOTALL).groups("1")
        if not re.match(r"[\w, ]+ = ", call):
            op = re.match(r"[\w.]+", call)[0].split(".")[-1]
            names = [f"{op}_{len(outputs) + index}" for index in range(int(count))]
            outputs += names
            call = f"{', '.join(names)} = {call}"
        nodes.append(onnx.parser.parse_node(call))
    words = set(re.findall(r"\w+", re.sub(r"\w+ = (?=[\d\[\"-])", "", " ".join(lines))))
    feed = {name: example for name, (example, _) in FED.items() if name in words}
    constants = {name: array for name, array in OPERANDS.items() if name in words}
    model = make_model(nodes, [_declaration(name) for name in feed], outputs, constants, opset=opset)
    for entry in model.opset_import:
        entry.version = ml_opset if entry.domain == "ai.onnx.ml" else entry.version
    return model, feed


def _declaration(name):
    example, shape = FED[name]
    if isinstance(example, dict):
        values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        return helper.make_value_info(name, helper.make_map_type_proto(TensorProto.INT64, values))
    return value_info(name, (example.dtype, shape or example.shape))


def _source(lines, oracle, *, opset=23, ml_opset=3, **options):
    model, feed = model_of(lines, 29 if oracle is run_onnx_reference else opset, ml_opset)
    return Source(model, feed, options, lambda: [oracle(model, feed)])


def _lowered(precision):
    """No peer rounds as Treadle does, so its own outputs are stored, if they are near a peer's."""
    model, feed = model_of(fusions.LOWERED, 23)

    def expect():
        outputs = treadle.compile(model, precision=precision).run(feed)
        assert_close(outputs, run_onnxruntime(model, feed), 0.15)
        return [outputs]

    return Source(model, feed, {"precision": precision}, expect)


def _ragged():
    model, feed = encoder(head="first", layers=1, vocabulary=8), sentences(3, 1, vocabulary=8)
    return Source(model, feed, {}, lambda: [run_onnxruntime(model, feed)])


def _decoder():
    model, feed = model_of(fusions.DECODER, 23)
    state = {"past_key": "present_key", "past_value": "present_value"}
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in state.values())

    def expect():
        runs, fed = [], feed
        for _ in range(3):
            runs.append(run_onnx_reference(model, fed))
            fed = fed | {past: runs[-1].pop(present) for past, present in state.items()}
        return runs

    return Source(model, {"heads": feed["heads"]}, {"state": state}, expect)


def _built():
    """What ONNX has no operator for. The value goes through a queue, and is doubled until its sum passes 10."""
    graph = treadle.GraphBuilder()
    graph.add_node("Enqueue", graph.input("x", np.float32, [2]), outputs=0, queue_name="items")
    item = graph.add("Dequeue", queue_name="items", dtypes=[np.float32])
    (grown,) = graph.add_while(
        [item], lambda v: graph.add("Less", graph.add("ReduceSum", v), 10.0), lambda v: graph.add("Add", v, v)
    )
    branches = [lambda: grown, lambda: graph.add("Neg", grown)]
    graph.output("y", graph.add_case(graph.input("branch", np.int64, []), branches)[0])
    feed = {"x": np.array([1, 2], np.float32), "branch": np.array(1)}
    return Source(graph, feed, {}, lambda: [{"y": np.array([-4, -8], np.float32)}])


def sources():
    return {
        "elements": _source(operators.ELEMENTS, run_onnx_reference, optimize=False),
        "mathematics": _source(operators.MATHEMATICS, run_onnx_reference, optimize=False),
        "tensors": _source(operators.TENSORS, run_onnx_reference, optimize=False),
        "layers": _source(operators.LAYERS, run_onnx_reference, optimize=False),
        "quantised": _source(operators.QUANTISED, run_onnx_reference, optimize=False),
        "random": _source(operators.RANDOM, run_onnxruntime, opset=21, optimize=False),
        "collections": _source(operators.COLLECTIONS, run_onnxruntime, opset=21, optimize=False),
        "classical": _source(operators.CLASSICAL, run_onnxruntime, optimize=False),
        "trees": _source(operators.TREES, run_onnx_reference, ml_opset=5),
        "microsoft": _source(operators.MICROSOFT, run_onnxruntime, optimize=False),
        "window": _source(operators.WINDOW_CACHE, run_onnxruntime),
        "experts": _source(operators.EXPERTS, run_onnxruntime),
        "branches": _source(operators.BRANCHES, run_onnx_reference),
        "loops": _source(operators.LOOPS, run_onnxruntime, keep=["kept"]),
        "built": _built(),
        "images": _source(fusions.IMAGES, run_onnxruntime),
        "enlarged": _source(fusions.ENLARGED, run_onnxruntime),
        "indices": _source(fusions.INDICES, run_onnxruntime),
        "lines": _source(fusions.LINES, run_onnxruntime),
        "products": _source(fusions.PRODUCTS, run_onnxruntime),
        "rows": _source(fusions.ROWS, run_onnxruntime),
        "decoder": _decoder(),
        "integers": _source(fusions.INTEGERS, run_onnxruntime, opset=21),
        "ragged": _ragged(),
        **{precision: _lowered(precision) for precision in ("int16", "int8", "int4")},
    }
