"""The forms in which values go into a run and come out of it."""

import enum
import gc
import sys
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import treadle
from support import assert_close, make_model, parse_model, single_node_model

NUMBERS = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.longlong]
NUMBERS += [np.float16, np.float32, np.float64, np.complex64, np.complex128]
NUMBERS += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint4]
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        """As PyTorch does, it gives the type as a member of an enumeration."""
        return enum.IntEnum("DeviceType", {"cpu": 1}).cpu, 0


def transposer(dtype, shape=("rows", "columns")):
    return treadle.compile(single_node_model("Transpose", {"x": (dtype, shape)}, opset=24))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("dtype", NUMBERS, ids=lambda dtype: dtype.__name__)
def test_each_element_type_goes_in_and_out(dtype):
    x = (MATRIX % 5).astype(dtype)
    model = transposer(np.dtype(np.dtype(dtype).name))
    assert model.inputs[0].dtype == x.dtype
    assert_close(model.run({"x": x})["y"], x.T, 0)
    assert_close(model.run({"x": x.T})["y"], x, 0)


@pytest.mark.parametrize(
    "x",
    [MATRIX[::2, ::-1], np.asfortranarray(MATRIX), MATRIX.astype(">f4"), unaligned(MATRIX), MATRIX[:0]]
    + [np.broadcast_to(MATRIX[0], (2, 4)), np.frombuffer(MATRIX.tobytes(), np.float32).reshape(3, 4)],
    ids=["strided", "fortran", "big-endian", "unaligned", "empty", "broadcast", "read-only"],
)
def test_any_layout_is_read(x):
    assert_close(transposer(np.float32).run({"x": x})["y"], x.T.astype(np.float32), 0)


@pytest.mark.parametrize("x", [MATRIX, MATRIX[:, ::2], MATRIX[:0], MATRIX.astype(np.int64), MATRIX > 5])
def test_dlpack_is_read(x):
    assert_close(transposer(x.dtype).run({"x": OnlyDLPack(x)})["y"], x.T, 0)


def test_python_values_take_the_declared_type_unless_that_loses_something():
    assert_close(transposer(np.float32).run({"x": [[1, 2.5]]})["y"], np.array([[1], [2.5]], np.float32))
    assert_close(transposer(np.uint8, ()).run({"x": 7})["y"], np.uint8(7))
    assert_close(transposer(np.int64, ()).run({"x": np.int64(7)})["y"], np.int64(7))
    for value in ([[1.5]], [[300]], [[1], [2, 3]], None, [["1"]], {}):
        with pytest.raises(treadle.InputError, match='input "x"'):
            transposer(np.uint8).run({"x": value})


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()], ids=["object", "unicode", "string"])
def test_strings_go_in_and_out(dtype):
    words = [["warp", ""], ["trame é", "織"]]
    y = transposer(object).run({"x": np.array(words, dtype)})["y"]
    assert y.dtype == object
    assert y.T.tolist() == words


def test_strings_that_are_not_utf8_keep_their_bytes():
    y = transposer(object).run({"x": np.array([[b"\xff\xfe"]])})["y"]
    assert y.item().encode(errors="surrogateescape") == b"\xff\xfe"


def test_a_sequence_is_a_list():
    model = treadle.compile(parse_model("g (seq(float[n]) s, float[m] x) => (t) { t = SequenceInsert(s, x) }"))
    assert model.inputs[0].kind == model.outputs[0].kind == "sequence"
    assert_close(model.run({"s": [MATRIX[0], MATRIX[:, 0]], "x": MATRIX[1]})["t"], [MATRIX[0], MATRIX[:, 0], MATRIX[1]])
    assert_close(model.run({"s": [], "x": MATRIX[1]})["t"], [MATRIX[1]])
    with pytest.raises(treadle.InputError, match="list of arrays"):
        model.run({"s": MATRIX, "x": MATRIX[1]})


def test_an_empty_optional_is_none():
    model = treadle.compile(parse_model("g (optional(float[n]) x) => (y) { y = Identity(x) }"))
    assert model.run({"x": None})["y"] is None
    assert_close(model.run({"x": MATRIX[0]})["y"], MATRIX[0])


def test_maps_are_dicts():
    map_type = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    nodes = [
        helper.make_node("DictVectorizer", ["x"], ["row"], domain="ai.onnx.ml", string_vocabulary=["a", "b"]),
        helper.make_node("ZipMap", ["row"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[7, 9]),
    ]
    model = treadle.compile(make_model(nodes, [helper.make_value_info("x", map_type)], ["y"]))
    assert model.run({"x": {"b": 2.5}})["y"] == [{7: 0.0, 9: 2.5}]


@pytest.mark.parametrize("size", [1, 100_000])
def test_outputs_belong_to_the_caller(size):
    session = treadle.Session(
        treadle.compile(parse_model("g (float[n] x) => (x, y, z) { y = Neg(x) z = Identity(y) }"))
    )
    x = np.ones(size, np.float32)
    first = session.run({"x": x})
    session.run({"x": x * 2})
    del session
    gc.collect()
    first["x"] += 1
    first["z"] += 1
    assert [array[-1] for array in (x, first["x"], first["y"], first["z"])] == [1, 2, -1, 0]


def test_outputs_can_be_chosen_and_written_in_place(dense):
    inputs = MappingProxyType({"x": np.ones((2, 3), np.float32), "b": np.ones((2, 2), np.float32)})
    assert list(dense.run(inputs)) == ["y", "product"]
    assert list(dense.run(inputs, outputs=["product"])) == ["product"]
    target = np.zeros((2, 2), np.float32)
    outputs = dense.run(inputs, out={"y": target})
    assert outputs["y"] is target
    assert target.tolist() == [[3, 3], [3, 3]]
    assert outputs["product"].tolist() == [[2, 2], [2, 2]]


def test_an_output_is_written_into_a_dlpack_tensor_unless_that_is_read_only(dense):
    inputs = {"x": np.ones((4, 3), np.float32), "b": np.ones((4, 2), np.float32)}
    target = OnlyDLPack(np.zeros((4, 2), np.float32))
    assert dense.run(inputs, out={"y": target})["y"] is target
    assert target.array.tolist() == [[3, 3]] * 4
    target.array.flags.writeable = False
    with pytest.raises(treadle.InputError, match="'y'.*writable"):
        dense.run(inputs, out={"y": target})


def test_dlpack_crosses_without_a_copy():
    model = treadle.compile(single_node_model("Neg", {"x": (np.float32, ["n"])}))
    x = np.ones(1 << 20, np.float32)
    session = treadle.Session(model)
    # The trace is called once the run has taken its inputs, so a copy would not show the change.
    y = session.run({"x": OnlyDLPack(x)}, trace=lambda line: x.fill(2))["y"]
    session.run({"x": x})
    assert np.all(y == -2)
    assert np.shares_memory(np.from_dlpack(y), y)


def test_runs_leak_no_references(dense):
    x, b = np.ones((2, 3), np.float32), np.ones((2, 2), np.float32).T
    before = sys.getrefcount(x), sys.getrefcount(b), sys.getrefcount(x.dtype)
    for options in [{}, {"outputs": ["y"]}] * 20:
        dense.run({"x": x, "b": b}, **options)
    assert (sys.getrefcount(x), sys.getrefcount(b), sys.getrefcount(x.dtype)) == before


def test_names_that_are_not_utf8_survive():
    source = parse_model("g (float[dimQ] inQ) => (outQ) { [nodeQ] outQ = Neg(inQ) }").SerializeToString()
    for name in (b"dimQ", b"inQ", b"outQ", b"nodeQ"):
        source = source.replace(name, name[:-1] + b"\xff")
    model = treadle.compile(source, ranges={"dim\udcff": (1, 4)})
    assert model.inputs[0].shape == ("dim\udcff",)
    assert model.report()["nodes"][0]["names"] == ["node\udcff"]
    assert_close(model.run({"in\udcff": MATRIX[0]}), {"out\udcff": -MATRIX[0]})
    with pytest.raises(treadle.InputError) as error:
        model.run({"in\udcff": MATRIX})
    assert error.value.input == "in\udcff"
