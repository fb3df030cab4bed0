"""Resize, GridSample, the region pools and NonMaxSuppression, where ONNX's node tests leave gaps."""

import numpy as np
import pytest

import treadle
from support import single_node_model
from support.oracles import check_operator, refusal_of, run_onnx_reference

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(
    "attributes",
    [
        *({"nearest_mode": mode} for mode in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        {"mode": "linear"},
        {"mode": "cubic", "exclude_outside": 1},
    ],
)
def test_resize(array, coordinates, attributes):
    image = {"x": array(1, 2, 10, 6), "roi": None}
    attributes = attributes | {"coordinate_transformation_mode": coordinates}
    check_operator("Resize", image | {"scales": np.float32([1, 1, 0.7, 2])}, constants=["scales"], **attributes)
    check_operator("Resize", image | {"scales": None, "sizes": np.int64([1, 2, 4, 15])}, **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias_shrinks_one_axis_and_grows_another(array, mode):
    inputs = {"x": array(9, 2, 4), "roi": None, "scales": np.float32([1.5, 0.25])}
    check_operator("Resize", inputs, mode=mode, antialias=1, axes=[2, 0], oracle=run_onnx_reference)


@pytest.mark.parametrize("x", [np.int64([2**62 + 1, 3]), np.array(["a", "bc"], object), np.array([True, False])])
def test_nearest_resize_copies_any_element_exactly(x):
    inputs = {"x": x, "roi": None, "scales": np.float32([2])}
    check_operator("Resize", inputs, oracle=lambda *_: {"y": x.repeat(2)})


@pytest.mark.parametrize("scale", [2, 0.5, 0.7])
def test_resize_by_constant_scales_has_a_memory_bound(scale):
    model = single_node_model("Resize", {"x": (np.float32, ["n"]), "roi": None}, constants={"s": np.float32([scale])})
    assert treadle.compile(model, ranges={"n": (1, 100)}).memory_bound() is not None


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_far_outside_the_image(array, mode, padding_mode, align_corners):
    inputs = {"x": array(2, 3, 4, 5), "grid": array(2, 6, 7, 2) * 2}
    check_operator("GridSample", inputs, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_across_the_border(array, mode, sampling_ratio, coordinates):
    boxes = np.float32([[-3, -4, 9, 7], [2.2, 3.1, 19, 22], [4, 4, 4.5, 4.2]])
    inputs = {"x": array(2, 3, 8, 7), "rois": boxes, "images": np.int64([1, 0, 1])}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    check_operator("RoiAlign", inputs, mode=mode, coordinate_transformation_mode=coordinates, opset=16, **attributes)


def test_max_roi_pool(array):
    boxes = np.float32([[1, -3, -4, 9, 7], [0, 2.2, 3.1, 19, 22], [1, 4, 4, 4.5, 4.2], [0, 30, 30, 40, 40]])
    check_operator(
        "MaxRoiPool", {"x": array(2, 3, 8, 7), "rois": boxes}, pooled_shape=[2, 3], spatial_scale=0.5, opset=17
    )


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize("limit", [0, 3, 2**62])
def test_non_max_suppression(array, center_point_box, limit):
    inputs = {"boxes": array.between(0, 4, 2, 30, 4), "scores": array(2, 3, 30), "limit": np.int64([limit])}
    inputs |= {"overlap": np.float32([0.3]), "score": np.float32([-0.5])}
    check_operator("NonMaxSuppression", inputs, center_point_box=center_point_box, constants=["limit"])


def test_a_region_of_a_missing_image_is_refused(array):
    inputs = {"x": array(2, 1, 4, 4), "rois": np.float32([[0, 0, 1, 1]]), "images": np.int64([2])}
    assert "names image 2, but the batch has 2" in refusal_of("RoiAlign", inputs)


@pytest.mark.parametrize(
    ("scales", "message"),
    [([2], "scales has the shape [1], but needs [2]"), ([1, -2], "must be positive"), ([], "either scales or sizes")],
)
def test_bad_scales_are_refused(array, scales, message):
    assert message in refusal_of("Resize", {"x": array(2, 2), "roi": None, "scales": np.float32(scales)})
