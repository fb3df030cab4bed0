"""The ways in which a file holds tensors."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import treadle
from support import assert_close, make_model, operators_of

NUMERIC = [number for number in helper.get_all_tensor_dtypes() if number != TensorProto.STRING]
W = np.arange(6, dtype=np.float32).reshape(2, 3)


def model_of(*tensors, sparse=()):
    source = make_model([], [], ["w"])
    source.graph.initializer.extend(tensors)
    source.graph.sparse_initializer.extend(sparse)
    return source


def value_of(source):
    return treadle.compile(source).run({})["w"]


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("number", NUMERIC, ids=TensorProto.DataType.Name)
def test_every_element_type_is_read(number, raw):
    # An odd count leaves packed types with a partial last byte.
    array = np.array([1, -2, 3, 0, -1, 2, 1]).astype(helper.tensor_dtype_to_np_dtype(number))
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", number, array.shape, array)
    value = value_of(model_of(tensor))
    assert (value.dtype, value.tobytes()) == (array.dtype, numpy_helper.to_array(tensor).tobytes())


def test_strings_are_read():
    assert value_of(model_of(numpy_helper.from_array(np.array(["é", ""], object), "w"))).tolist() == ["é", ""]


def test_any_byte_but_zero_is_true():
    tensor = helper.make_tensor("w", TensorProto.BOOL, [3], b"\x00\x01\xff", raw=True)
    assert value_of(model_of(tensor)).tobytes() == b"\x00\x01\x01"


@pytest.mark.parametrize(
    ("number", "fields", "expected"),
    [
        (TensorProto.FLOAT, b"\x25\x00\x00\x80\x3f\x25\x00\x00\x00\x40", np.array([1, 2], np.float32)),
        (TensorProto.INT64, b"\x38\x05\x38\x81\x01", np.array([5, 129], np.int64)),
    ],
)
def test_fields_that_are_not_packed_are_read(number, fields, expected):
    # The `onnx` package always packs, so a doc string of the same length is swapped for the fields.
    filler = "#" * (len(fields) - 2)
    contents = model_of(TensorProto(name="w", dims=[2], data_type=number, doc_string=filler)).SerializeToString()
    assert_close(value_of(contents.replace(bytes([0x62, len(filler)]) + filler.encode(), fields)), expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"raw_data": bytes(7)}, r"7 bytes of data, but float32\[2\] needs 8"),
        ({"float_data": [1, 2, 3]}, "12 bytes of data"),
        ({}, "0 bytes of data"),
        ({"int64_data": [1, 2]}, "list of integers"),
        ({"dims": [-2]}, "negative dimension"),
        ({"dims": [2**40, 2**40]}, "more than 2\\^58 elements"),
        ({"dims": [1] * 26}, "rank 26"),
        ({"data_type": 60}, "number 60, is unknown"),
        ({"data_type": TensorProto.STRING}, "has 0 strings"),
    ],
)
def test_a_damaged_tensor_is_refused_by_name(fields, message):
    tensor = TensorProto(**{"name": "w", "dims": [2], "data_type": TensorProto.FLOAT} | fields)
    with pytest.raises(treadle.Error, match=f'initialiser "w":\n.*{message}'):
        value_of(model_of(tensor))


def sparse_tensor(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_are_made_dense(indices):
    dense = np.array([[0, 5, 0], [0, 0, 7]], np.float32)
    assert_close(value_of(model_of(sparse=[sparse_tensor(indices)])), dense)
    node = helper.make_node("Constant", [], ["w"], sparse_value=sparse_tensor(indices))
    assert_close(value_of(make_model([node], [], ["w"])), dense)


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1, 2, 3]])
def test_wrong_sparse_indices_are_refused(indices):
    with pytest.raises(treadle.ModelError, match="sparse ind"):
        value_of(model_of(sparse=[sparse_tensor(indices)]))


def test_sparse_tensors_have_a_limit():
    with pytest.raises(treadle.LimitError, match="made dense"):
        value_of(model_of(sparse=[sparse_tensor([0, 1], [2**29 + 1])]))


def test_a_constant_node_is_a_constant_even_unoptimized():
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W)),
        helper.make_node("Add", ["x", "w"], ["y"]),
    ]
    model = treadle.compile(make_model(nodes, {"x": W}, ["y"]), optimize=False)
    assert operators_of(model) == ["Add"]
    assert_close(model.run({"x": W})["y"], W * 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("int", 3), ("ints", [1, 2]), ("float", 0.5), ("floats", [0.5]), ("string", "a"), ("strings", ["a", "b"])],
)
def test_a_constant_node_takes_each_kind_of_attribute(name, value):
    node = helper.make_node("Constant", [], ["w"], **{f"value_{name}": value})
    assert value_of(make_model([node], [], ["w"])).tolist() == value


def save_external(path, **entries):
    tensor = TensorProto(name="w", dims=W.shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model_of(tensor).SerializeToString())
    return path


@pytest.mark.parametrize("entries", [{}, {"offset": 3}, {"offset": 3, "length": 24}, {"offset": 2**32 + 1}], ids=str)
def test_external_data_is_read_at_any_offset(tmp_path, entries):
    with (tmp_path / "weights").open("wb") as file:
        file.seek(entries.get("offset", 0))
        file.write(W.tobytes() + b"other tensors")
    assert_close(value_of(save_external(tmp_path / "model.onnx", location="weights", **entries)), W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "not a relative path inside"),
        ({"location": "inner/../../outside"}, "not a relative path inside"),
        ({"location": "{folder}/outside"}, "not a relative path inside"),
        ({"location": "link"}, "leaves the model's folder"),
        ({"location": "absent"}, "keep that file beside the model"),
        ({"location": "weights", "offset": "1"}, "may be cut short"),
        ({"location": "weights", "offset": "-1"}, "not a number of bytes"),
        ({"location": "weights", "length": "8"}, "8 bytes of data"),
    ],
)
def test_wrong_external_data_is_refused(tmp_path, entries, message):
    entries = {key: value.format(folder=tmp_path) for key, value in entries.items()}
    path = save_external(tmp_path / "model" / "model.onnx", **entries)
    (tmp_path / "outside").write_bytes(W.tobytes())
    (path.parent / "weights").write_bytes(W.tobytes())
    (path.parent / "link").symlink_to("../outside")
    with pytest.raises(treadle.ModelError, match=message):
        value_of(path)


def test_model_and_data_may_be_links_into_one_folder(tmp_path):
    save_external(tmp_path / "blobs" / "1f3a", location="weights")
    (tmp_path / "blobs" / "9c2e").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to("../blobs/1f3a")
    (tmp_path / "snapshot" / "weights").symlink_to("../blobs/9c2e")
    assert_close(value_of(tmp_path / "snapshot" / "model.onnx"), W)


def test_external_data_needs_the_models_path(tmp_path):
    with pytest.raises(treadle.ModelError, match="give the model's path"):
        value_of(save_external(tmp_path / "model.onnx", location="weights").read_bytes())
