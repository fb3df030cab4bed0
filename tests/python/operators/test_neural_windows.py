"""Products, convolutions and pools, where ONNX's node tests leave gaps."""

import numpy as np
import pytest

import treadle
from support import single_node_model
from support.oracles import check_operator, refusal_of, run_onnx_reference

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
@pytest.mark.parametrize("shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 5, 40), (3, 40, 260)), ((2, 0), (0, 3))])
def test_matmul_broadcasts_and_wraps_as_numpy_does(array, shapes, dtype):
    a, b = (array(*shape, dtype=dtype) for shape in shapes)
    check_operator("MatMul", {"a": a, "b": b}, oracle=lambda *_: {"y": np.matmul(a, b)})


def test_gemm_scales_integers_by_fractions():
    a, b, c = np.int32([[4, 8]]), np.int32([[1, 2], [3, 4]]), np.int32([2, 4])
    expected = {"y": np.int32([[15, 22]])}
    check_operator("Gemm", {"a": a, "b": b, "c": c}, alpha=0.5, beta=0.5, oracle=lambda *_: expected)


WINDOWS = [
    ((11,), (3,), {"strides": [2], "pads": [2, 1]}),
    ((7, 8), (3, 2), {"dilations": [2, 3], "pads": [1, 0, 2, 1]}),
    ((7, 8), (2, 3), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ((7, 8), (4, 3), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}),
    ((5, 4, 6), (2, 3, 2), {"strides": [2, 1, 2], "auto_pad": "VALID"}),
]


@pytest.mark.parametrize(("size", "kernel", "attributes"), WINDOWS)
@pytest.mark.parametrize("group", [1, 2])
def test_convolutions(array, size, kernel, attributes, group):
    inputs = {"x": array(2, 4, *size), "w": array(6, 4 // group, *kernel), "b": array(6)}
    check_operator("Conv", inputs, group=group, **attributes)
    inputs["w"] = array(4, 6 // group, *kernel)
    check_operator("ConvTranspose", inputs, group=group, constants=["w", "b"], **attributes)


@pytest.mark.parametrize("output_shape", [[8, 9], [9, 8], [10, 12]])
def test_transposed_convolution_crops_or_extends_to_output_shape(array, output_shape):
    inputs = {"x": array(1, 2, 4, 5), "w": array(2, 3, 3, 3)}
    check_operator("ConvTranspose", inputs, strides=[2, 2], output_shape=output_shape)


@pytest.mark.parametrize(("size", "kernel", "attributes"), WINDOWS)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools(array, size, kernel, attributes, op, options):
    check_operator(op, {"x": array(2, 3, *size)}, kernel_shape=kernel, **attributes, **options)


@pytest.mark.parametrize("length", range(2, 9))
@pytest.mark.parametrize(("op", "options"), [("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})])
def test_ceil_mode_starts_no_window_in_the_padding(array, length, op, options):
    check_operator(op, {"x": array(1, 2, length)}, kernel_shape=[3], strides=[3], pads=[1, 2], ceil_mode=1, **options)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(array, p):
    check_operator("GlobalLpPool", {"x": array(2, 3, 4, 5)}, p=p, opset=17)


def test_deformable_convolution_with_both_kinds_of_group(array):
    inputs = {"x": array(2, 4, 5, 6), "w": array(6, 2, 2, 3), "offset": array(2, 24, 3, 4) * 2, "b": array(6)}
    inputs["mask"] = array(2, 12, 3, 4)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0], "kernel_shape": [2, 3]}
    check_operator("DeformConv", inputs, **attributes)


def test_col2im_sums_integers(array):
    inputs = {"x": array(2, 12, 6, dtype=np.int8), "image": np.int64([4, 5]), "block": np.int64([2, 3])}
    check_operator("Col2Im", inputs, strides=[2, 1], oracle=run_onnx_reference)


def test_convolution_keeps_the_rank_of_its_weights(array):
    model = single_node_model("Conv", {"x": (np.float32, None)}, constants={"w": array(6, 4, 3)})
    shape = treadle.compile(model).outputs[0].shape
    assert len(shape) == 3
    assert shape[1] == 6


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("MatMul", [(2, 7, 4), (5, 4)], {}, "cannot multiply [2, 7, 4] by [5, 4]: inner dimensions 4 and 5 differ"),
        ("Conv", [(1, 3, 8), (2, 4, 3)], {}, "has 3 channels"),
        ("Conv", [(1, 3, 2), (2, 3, 7)], {}, "a window of 7 does not fit into 2 elements"),
        ("Conv", [(1, 3, 8), (2, 3, 3), (3,)], {}, "has the shape [3], but needs [2]"),
        ("Conv", [(1, 3, 8), (2, 3, 3)], {"strides": [0]}, "strides [0] must lie between 1"),
        ("Conv", [(1, 3, 8), (2, 3, 3)], {"auto_pad": "SAME"}, 'auto_pad is "SAME"'),
        ("MaxPool", [(1, 3, 8)], {"kernel_shape": [2, 2]}, "the input has 1 spatial axes, but the kernel has 2"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_bad_shapes_are_refused_with_their_cause(array, op, shapes, attributes, message, dynamic):
    inputs = {f"x{index}": array(*shape) for index, shape in enumerate(shapes)}
    assert message in refusal_of(op, inputs, dynamic=dynamic, **attributes)


def test_unpooling_refuses_an_index_outside_the_output(array):
    inputs = {"x": array(1, 1, 2), "places": np.int64([[[0, 4]]])}
    assert "index 4 lies outside" in refusal_of("MaxUnpool", inputs, kernel_shape=[2], strides=[2])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    "attributes", [{"group": -(2**63) + 1}, {"group": 2**62}, {"strides": [0]}, {"dilations": [2**62]}, {"pads": [1]}]
)
def test_a_convolution_of_an_input_of_unknown_rank_has_its_attributes_checked(op, attributes):
    inputs = {"x": (np.float32, None), "w": np.ones((2, 2, 3), np.float32)}
    with pytest.raises(treadle.ModelError, match=next(iter(attributes))):
        treadle.compile(single_node_model(op, inputs, constants=["w"], **attributes))
