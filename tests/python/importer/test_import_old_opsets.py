"""Older forms of operators give what ONNX Runtime makes of them, or else what NumPy does."""

import numpy as np
import pytest
from onnx import helper

import treadle
from support import assert_close, assert_outputs_close, make_model, operators_of, parse_model, single_node_model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


IMAGE = normal(2, 4, 5, 6)
STATISTICS = ("scale", "bias", "mean", "variance")
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

# The operator, the opset, inputs after IMAGE, and attributes.
FORMS = [
    *((f"Reduce{kind}", 11, {}, {"axes": [1, -1], "keepdims": 0}) for kind in REDUCTIONS),
    ("ReduceMax", 13, {}, {}),
    *((op, 11, {}, axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in ({}, {"axis": -2}, {"axis": 0})),
    ("Softmax", 9, {}, {"axis": 3}),
    ("Unsqueeze", 11, {}, {"axes": [0, -1]}),
    ("Clip", 7, {}, {"min": -0.5, "max": 0.25}),
    ("Clip", 7, {}, {"max": 0.25}),
    ("Pad", 7, {}, {"pads": [0, 0, 1, 2, 0, 0, 3, -1], "value": 1.5}),
    ("Pad", 7, {}, {"pads": [0, 0, 1, 2, 0, 0, 3, 1], "mode": "reflect"}),
    ("Slice", 9, {}, {"starts": [1, -3], "ends": [100, -1], "axes": [1, 3]}),
    ("Slice", 9, {}, {"starts": [1], "ends": [2]}),
    ("Split", 11, {}, {"axis": 2, "split": [2, 3], "outputs": 2}),
    ("Split", 13, {}, {"axis": 3, "outputs": 3}),
    ("TopK", 9, {}, {"k": 2, "outputs": 2}),
    ("Dropout", 7, {}, {"ratio": 0.3}),
    ("Upsample", 7, {}, {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, {"scales": floats(1, 1, 2, 3)}, {"mode": "linear"}),
    ("Resize", 10, {"scales": floats(1, 1, 2.5, 2)}, {}),
    ("Resize", 10, {"scales": floats(1, 1, 0.6, 1.7)}, {}),
    ("Resize", 10, {"scales": floats(1, 1, 0.6, 1.7)}, {"mode": "linear"}),
    ("GridSample", 16, {"grid": normal(2, 3, 3, 2)}, {}),
    ("GridSample", 16, {"grid": normal(2, 3, 3, 2)}, {"mode": "bicubic"}),
    ("RoiAlign", 10, {"boxes": floats([0, 1, 4, 3]), "images": np.array([1])}, {"output_width": 2}),
    ("Scatter", 9, {"indices": np.ones((1, 2, 2, 2), np.int64), "updates": normal(1, 2, 2, 2)}, {}),
    ("BatchNormalization", 7, {name: np.abs(normal(4)) for name in STATISTICS}, {"spatial": 1}),
    ("BatchNormalization", 7, {name: np.abs(normal(4, 5, 6)) for name in STATISTICS}, {"spatial": 0}),
]


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize(("op", "opset", "others", "attributes"), FORMS, ids=[f"{op}-{n}" for op, n, _, _ in FORMS])
def test_an_old_form_matches_onnx_runtime(op, opset, others, attributes, constant):
    inputs = {"x": IMAGE} if constant else {"x": IMAGE} | others
    source = single_node_model(
        op, inputs, constants=others if constant else (), opset=opset, dynamic=True, **attributes
    )
    assert_outputs_close(treadle.compile(source), source, inputs)


@pytest.mark.parametrize(
    ("op", "opset", "x", "attributes"),
    [
        ("Squeeze", 11, normal(1, 3, 1), {"axes": [2]}),
        ("DFT", 17, normal(1, 4, 3, 1), {}),
        ("HammingWindow", 17, np.array(9), {}),
        ("Softmax", 11, normal(0, 3, 2), {}),
    ],
)
def test_an_old_default_is_kept(op, opset, x, attributes):
    source = single_node_model(op, {"x": x}, opset=opset, **attributes)
    assert_outputs_close(treadle.compile(source), source, {"x": x})


def test_an_old_softmax_over_the_last_axis_is_one_node():
    source = single_node_model("Softmax", {"x": IMAGE}, opset=11, dynamic=True, axis=3)
    assert operators_of(treadle.compile(source)) == ["Softmax"]


@pytest.mark.parametrize(
    ("op", "other", "attributes", "expected"),
    [
        ("Add", normal(4, 5), {"broadcast": 1, "axis": 1}, IMAGE + normal(4, 5)[..., None]),
        ("Mul", normal(5, 6), {"broadcast": 1}, IMAGE * normal(5, 6)),
        ("PRelu", normal(4), {}, np.where(IMAGE > 0, IMAGE, IMAGE * normal(4)[:, None, None])),
    ],
    ids=["Add", "Mul", "PRelu"],
)
def test_broadcasts_before_opset_7(op, other, attributes, expected):
    inputs = {"x": IMAGE, "other": other}
    source = single_node_model(op, inputs, opset=6, dynamic=True, **attributes)
    assert_close(treadle.compile(source).run(inputs)["y"], expected)


def test_group_normalization_18_scales_each_group():
    inputs = {"x": IMAGE, "scale": floats(2, 3), "bias": floats(-1, 1)}
    groups = IMAGE.reshape(2, 2, -1)
    normalized = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + np.float32(1e-5))
    expected = (normalized * inputs["scale"][:, None] + inputs["bias"][:, None]).reshape(IMAGE.shape)
    source = single_node_model("GroupNormalization", inputs, opset=18, dynamic=True, num_groups=2)
    assert_close(treadle.compile(source).run(inputs)["y"], expected)


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_8_runs_over_a_batch(lengths, direction):
    source = parse_model(
        f"""g (int64[2] lengths, float[2,3] start, float[2,4,3] x) => (float[2,3] total, float[2,4,3] running) {{
            total, running = Scan({lengths}, start, x) <num_scan_inputs = 1, directions = [{direction}],
                body = b (float[3] sum, float[3] item) => (float[3] next, float[3] shown) {{
                    next = Add(sum, item)
                    shown = Identity(next)
                }}>
        }}""",
        opset=8,
    )
    inputs = {"lengths": np.array([4, 2]), "start": normal(2, 3), "x": normal(2, 4, 3)}
    assert_outputs_close(treadle.compile(source), source, inputs)


def test_an_output_that_only_training_has_cannot_be_read():
    node = helper.make_node("SimplifiedLayerNormalization", ["x", "scale"], ["y", "inverse_deviation"])
    inputs = {"x": IMAGE, "scale": normal(6)}
    treadle.compile(make_model([node], inputs, ["y"]))
    with pytest.raises(treadle.ModelError, match="does not compute"):
        treadle.compile(make_model([node], inputs, ["inverse_deviation"]))
