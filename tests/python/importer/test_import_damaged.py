"""Files that are not ONNX models, or are no longer."""

import contextlib

import numpy as np
import pytest

import treadle
from support import parse_model

MODEL = parse_model("""g (float[n,2] x, int64 trips) => (float[n,2] y)
    <float[2,2] w = {1.0, 2.0, 3.0, 4.0}, int64[1] axes = {0}> {
    a = custom.Scale<by = 2.0>(x)
    y, all = Loop(trips, "", a) <body = b (int64 i, bool go, float[n,2] v) => (bool go, float[n,2] r, float[1,2] s) {
        r = MatMul(v, w)
        s = ReduceSum(r, axes)
    }>
}
<domain: "custom", opset_import: ["": 11]>
Scale <by> (v) => (r) { k = Constant<value_float: float = @by>() m = Mul(v, k) r = Softmax<axis = 1>(m) }
""").SerializeToString()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"\x14\x00\x00\x00ORTM" + bytes(32), r"\.ort format"),
        (b'\x0a\x00\x00\x00\x00\x00\x00\x00{"w":{}}  ', "safetensors"),
        (b"PK\x03\x04" + bytes(32), "torch.onnx.export"),
        (b"just some text", "not an ONNX model"),
        (MODEL[:100], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_says_what_the_file_is(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(treadle.ModelError, match=f'(?s)model.onnx" .*{message}'):
        treadle.compile(tmp_path / "model.onnx")


def test_a_compiled_model_is_told_from_an_onnx_file(tmp_path):
    treadle.compile(MODEL).save(tmp_path / "model.trdl")
    with pytest.raises(treadle.ModelError, match="compiled Treadle model"):
        treadle.compile(tmp_path / "model.trdl")


def test_a_file_cut_anywhere_is_refused():
    for length in range(len(MODEL)):
        with pytest.raises(treadle.ModelError):
            treadle.compile(MODEL[:length])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_changed_bytes_give_a_model_or_an_error():
    random = np.random.default_rng(0)
    for _ in range(3000):
        damaged = bytearray(MODEL)
        for position in random.integers(len(MODEL), size=random.integers(1, 3)):
            damaged[position] = random.choice([0, 1, 2, 0x7F, 0xFF, damaged[position] ^ 1, random.integers(256)])
        with contextlib.suppress(treadle.Error):
            treadle.compile(damaged)
