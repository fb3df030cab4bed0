"""Convolutions that the cpu engine computes in another form than they are written in."""

import numpy as np
import onnx
import pytest
from product_checks import check_against_reference, integers, layers_of, normal, uses_winograd

import treadle
from support import single_node_model


def convolution(shape, weights, op="Conv", **attributes):
    filters = weights[1] * attributes.get("group", 1) if op == "ConvTranspose" else weights[0]
    inputs = {"x": normal(*shape), "w": normal(*weights), "b": normal(filters)}
    return single_node_model(op, inputs, constants=["w", "b"], **attributes), {"x": inputs["x"]}


WINOGRAD = {
    "volume": ((2, 32, 5, 17, 22), (32, 32, 3, 3, 3), {"pads": [1, 1, 1, 1, 0, 1]}),
    "dilated image": ((1, 64, 41, 38), (64, 64, 3, 3), {"dilations": [2, 2], "pads": [2, 2, 2, 2]}),
    "long filter": ((1, 64, 701), (64, 64, 11), {"pads": [10, 0]}),
    "dilated filter": ((2, 64, 650), (64, 64, 7), {"dilations": [3], "pads": [9, 9]}),
}


@pytest.mark.parametrize(("shape", "weights", "attributes"), WINOGRAD.values(), ids=WINOGRAD)
def test_winograd_on_more_axes_and_with_dilations(cpu_registry, shape, weights, attributes):
    source, feed = convolution(shape, weights, **attributes)
    model = check_against_reference(source, [feed], cpu_registry, tolerance=3e-5)
    assert uses_winograd(model)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, -3.4e38, 1e7])
@pytest.mark.parametrize(("shape", "weights", "attributes"), WINOGRAD.values(), ids=WINOGRAD)
def test_an_outlier_stays_in_its_window(shape, weights, attributes, outlier):
    source, feed = convolution(shape, weights, **attributes)
    model = treadle.compile(source)

    def with_middle(value):
        x = feed["x"].copy()
        x[(0, 1, *(size // 2 for size in shape[2:]))] = value
        return {"x": x}

    outside = ~np.isnan(treadle.compile(source, engines=["reference"]).run(with_middle(np.nan))["y"])
    clean = model.run(feed)["y"][outside]
    np.testing.assert_allclose(model.run(with_middle(outlier))["y"][outside], clean, atol=1e-4 * np.abs(clean).max())


@pytest.mark.parametrize("dilation", [5, 12, 36])
def test_taps_that_read_only_padding(cpu_registry, dilation):
    source, feed = convolution((2, 96, 13, 20), (40, 96, 3, 3), dilations=[dilation] * 2, pads=[dilation] * 4)
    check_against_reference(source, [feed], cpu_registry)


@pytest.mark.parametrize(("results", "taps", "pads"), [(1, 64, [0, 0]), (3, 32, [5, 11]), (2, 16, [0, 3])])
def test_an_inverse_stft_is_one_wide_convolution(cpu_registry, results, taps, pads):
    source, feed = convolution((2, 34, 9), (34, results, taps), "ConvTranspose", strides=[16], pads=pads)
    (layer,) = layers_of(check_against_reference(source, [feed], cpu_registry))
    assert f"[{16 * results}," in layer["inputs"][1]["type"].replace(" ", "")


@pytest.mark.parametrize(
    ("image", "weights", "group", "strides", "pads"),
    [
        ((2, 19, 7, 10), (19, 1, 4, 4), 19, [2, 2], [1, 1, 1, 1]),
        ((1, 8, 5, 6), (8, 2, 2, 6), 4, [1, 2], [0, 3, 1, 0]),
        ((1, 5, 1, 9), (5, 1, 3, 3), 5, [1, 1], [0, 2, 1, 0]),
        ((2, 6, 11), (6, 2, 8), 3, [4], [2, 5]),
        ((1, 3, 3, 4, 5), (3, 1, 2, 4, 2), 3, [2, 2, 2], [0, 1, 1, 1, 0, 0]),
    ],
)
def test_a_transposed_convolution_of_narrow_groups_has_a_filter_for_each_phase(
    cpu_registry, image, weights, group, strides, pads
):
    source, feed = convolution(image, weights, "ConvTranspose", group=group, strides=strides, pads=pads)
    (layer,) = layers_of(check_against_reference(source, [feed], cpu_registry))
    assert f"[{group * weights[1] * np.prod(strides)}," in layer["inputs"][1]["type"].replace(" ", "")


def upsampling_model(nodes):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1, 2, t] x) => (float[1, 2, ?] y)
        <float[2, 1, 2] w = {{1, 2, 3, 4}}, float[2, 1, 3] c = {{1, 2, 3, 4, 5, 6}}> {{ {nodes} }}""")


def test_phases_keep_the_memory_bound_where_a_size_of_the_range_is_too_small():
    source = upsampling_model("a = Conv<group = 2>(x, c)  y = ConvTranspose<group = 2, strides = [2]>(a, w)")
    model = treadle.compile(source, ranges={"t": (1, 100)})
    assert model.outputs[0].shape == (1, 2, "2*t - 4")
    assert model.memory_bound(1) is not None


def test_phases_refuse_more_padding_than_the_result_has():
    model = treadle.compile(upsampling_model("y = ConvTranspose<group = 2, strides = [2], pads = [2, 2]>(x, w)"))
    assert model.run({"x": np.ones((1, 2, 3), np.float32)})["y"].tolist() == [[[1, 2], [3, 4]]]
    with pytest.raises(treadle.Error, match="ConvTranspose"):
        model.run({"x": np.ones((1, 2, 1), np.float32)})


@pytest.mark.parametrize("width", [3, 8, 21, 45])
@pytest.mark.parametrize(("taps", "step", "pad"), [(4, 1, 2), (9, 1, 4), (31, 1, 30), (6, 2, 5), (11, 3, 17)])
def test_a_wide_depthwise_window_gives_the_same_result_at_its_edges(cpu_registry, width, taps, step, pad):
    sizes = {"strides": [1, step], "dilations": [1, step], "pads": [1, pad, 0, pad]}
    source, feed = convolution((2, 19, 4, width), (19, 1, 2, taps), group=19, **sizes)
    check_against_reference(source, [feed], cpu_registry)


@pytest.mark.parametrize("lowest", [-127, -128])
@pytest.mark.parametrize("share", [0.003, 0.01, 1])
@pytest.mark.parametrize("input_range", [(0, 256), (0, 130)], ids=["all bits", "few outliers"])
def test_weights_that_could_saturate_give_exact_sums(cpu_registry, lowest, share, input_range):
    """Each share of large weights takes another way on AVX2."""
    random = np.random.default_rng(0)
    w = integers(np.int8, 70, 24, 3, 3) // 2
    pairs = random.random((70, 12, 3, 3)) < share / 2
    large = np.where(random.random(pairs.shape) < 0.5, lowest, 127)
    w = np.where(pairs.repeat(2, 1), large.repeat(2, 1), w).astype(np.int8)
    x = random.integers(*input_range, (1, 24, 13, 11)).astype(np.uint8)
    source = single_node_model("ConvInteger", {"x": x, "w": w}, constants=["w"], strides=[2, 1], pads=[1] * 4)
    check_against_reference(source, [{"x": x}], cpu_registry, tolerance=0)


@pytest.mark.parametrize("zero_point", [0, 77, 128, 255])
@pytest.mark.parametrize("total", [255, 256, 257, 259])
def test_pairs_of_inputs_at_the_edge_of_saturation_give_exact_sums(cpu_registry, zero_point, total):
    """On AVX2, rows are packed less a base, 76 below the zero point, and a pair may then add up to 256."""
    base = min(max(zero_point - 76, 0), 127)
    w = np.random.default_rng(0).choice(np.int8([-128, 127]), (256, 200))
    x = np.full((30, 256), base + 1, np.uint8)
    for row in range(30):
        first = min(128 + 4 * row, 255 - base)
        x[row, 2 * row : 2 * row + 2] = base + first, min(base + total - first, 255)
    x[::7, 63] = max(base - 1, 0)
    inputs = {"x": x, "w": w, "z": np.array(zero_point, np.uint8)}
    model = treadle.compile(single_node_model("MatMulInteger", inputs, constants=["w", "z"]), registry=cpu_registry)
    np.testing.assert_array_equal(model.run({"x": x})["y"], (x.astype(np.int32) - zero_point) @ w)


@pytest.mark.parametrize(("left", "right"), [((101, 300), (300, 141)), ((2, 1, 5, 7), (3, 7, 9)), ((9,), (9,))])
def test_products_of_doubles(cpu_registry, left, right):
    feed = {"a": normal(*left).astype(np.float64), "b": normal(*right).astype(np.float64) / 3}
    check_against_reference(single_node_model("MatMul", feed), [feed], cpu_registry, tolerance=1e-13)


@pytest.mark.parametrize(("taps", "pads"), [(3, [1, 1]), (7, [6, 0]), (3, [9, 0])])
def test_a_signal_of_free_length_may_be_as_short_as_one_sample(cpu_registry, taps, pads):
    constants = {"w": normal(64, 64, taps), "b": normal(64)}
    source = single_node_model("Conv", {"x": (np.float32, ["batch", 64, "length"])}, constants=constants, pads=pads)
    feeds = [{"x": normal(2, 64, length)} for length in (1, 2, 4, 5, 90)]
    assert uses_winograd(check_against_reference(source, feeds, cpu_registry, tolerance=3e-5))
