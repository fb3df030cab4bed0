import numpy as np
import pytest
from onnx.helper import make_node
from product_checks import check_against_reference, computing_operators, normal, uses_winograd

from support import make_model, single_node_model

CONVOLUTIONS = [
    ("Conv", (1, 1, 640), (19, 1, 256), {"strides": [128]}),
    ("Conv", (2, 129, 1), (17, 129, 3), {"pads": [1, 1]}),
    ("Conv", (0, 3, 5, 5), (4, 3, 3, 3), {}),
    ("Conv", (1, 3, 23, 19), (67, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ("Conv", (2, 37, 11, 13), (131, 37, 1, 1), {}),
    ("Conv", (2, 5, 11, 13), (7, 5, 1, 1), {"strides": [2, 3], "pads": [2, 0, 0, 3]}),
    ("Conv", (1, 181, 5, 7), (19, 181, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("Conv", (1, 67, 9, 9), (5, 67, 3, 3), {"dilations": [2, 3], "pads": [0, 7, 1, 2]}),
    ("Conv", (1, 2, 1, 1), (3, 2, 1, 1), {"strides": [4, 4], "pads": [2, 2, 2, 2]}),
    ("Conv", (2, 6, 7, 7), (32, 3, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    ("Conv", (2, 24, 17, 17), (40, 3, 2, 3), {"group": 8, "auto_pad": "SAME_UPPER"}),
    ("Conv", (1, 5, 7, 7), (10, 1, 3, 3), {"group": 5}),
    ("Conv", (2, 37, 19, 23), (37, 1, 3, 3), {"group": 37, "pads": [1, 1, 1, 1]}),
    ("Conv", (1, 16, 9, 31), (16, 1, 5, 5), {"group": 16, "strides": [2, 2], "pads": [2, 1, 0, 6]}),
    ("Conv", (2, 3, 29), (3, 1, 4), {"group": 3, "dilations": [3], "pads": [9, 0]}),
    ("Conv", (1, 3, 4, 5, 9), (3, 1, 2, 3, 2), {"group": 3, "pads": [1, 0, 1, 1, 2, 0]}),
    ("Conv", (2, 3, 4, 5, 6), (5, 3, 2, 3, 2), {"pads": [1, 0, 1, 1, 2, 0], "strides": [1, 2, 1]}),
    ("ConvTranspose", (2, 24, 13, 11), (24, 24, 2, 2), {"strides": [2, 2]}),
    ("ConvTranspose", (1, 24, 37, 41), (24, 1, 2, 2), {"strides": [2, 2]}),
    ("ConvTranspose", (1, 7, 5, 6), (7, 19, 3, 4), {"strides": [2, 2], "pads": [1, 1, 1, 2], "output_padding": [1, 0]}),
    ("ConvTranspose", (1, 3, 5, 6), (3, 2, 2, 3), {"strides": [3, 4], "dilations": [1, 2]}),
    ("ConvTranspose", (1, 3, 5, 6), (3, 2, 3, 3), {"strides": [2, 1], "auto_pad": "SAME_UPPER"}),
    ("ConvTranspose", (1, 3, 3), (3, 2, 3), {"strides": [3], "output_shape": [11]}),
    ("ConvTranspose", (2, 6, 17), (6, 5, 16), {"strides": [8], "pads": [4, 4], "group": 3}),
    ("ConvTranspose", (1, 2, 3, 2, 4), (2, 3, 2, 3, 2), {"strides": [2, 2, 1]}),
]


def convolution_inputs(op, image, weights, attributes):
    filters = weights[0] if op == "Conv" else weights[1] * attributes.get("group", 1)
    return {"x": normal(*image), "w": normal(*weights), "b": normal(filters)}


@pytest.mark.parametrize(("op", "image", "weights", "attributes"), CONVOLUTIONS)
def test_convolution_with_constant_weights(cpu_registry, op, image, weights, attributes):
    inputs = convolution_inputs(op, image, weights, attributes)
    source = single_node_model(op, inputs, constants=("w", "b"), **attributes)
    check_against_reference(source, [{"x": inputs["x"]}], cpu_registry)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("op", "image", "weights", "attributes"), CONVOLUTIONS)
def test_convolution_with_variable_weights(op, image, weights, attributes, optimize):
    inputs = convolution_inputs(op, image, weights, attributes)
    check_against_reference(single_node_model(op, inputs, dynamic=True, **attributes), [inputs], optimize=optimize)


@pytest.mark.parametrize("group", [1, 6])
def test_convolution_on_an_input_of_unknown_rank(group):
    constants = {"w": normal(6, 6 // group, 3)}
    source = single_node_model("Conv", {"x": (np.float32, None)}, constants=constants, pads=[1, 1], group=group)
    check_against_reference(source, [{"x": normal(1, 6, 4)}, {"x": normal(3, 6, 1)}])


@pytest.mark.parametrize("channels", [8, 40])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
def test_depthwise_convolution_at_the_edges_of_any_image(cpu_registry, taps, stride, channels):
    constants = {"w": normal(channels, 1, 3, taps), "b": normal(channels)}
    attributes = {"group": channels, "strides": [2, stride], "dilations": [2, 1], "pads": [5, taps + 9, 2, taps // 2]}
    inputs = {"x": (np.float32, ["batch", channels, "height", "width"])}
    source = single_node_model("Conv", inputs, constants=constants, **attributes)
    sizes = [(1, 1, 1), (2, 3, 7), (1, 5, 8), (2, 17, 41)]
    check_against_reference(source, [{"x": normal(n, channels, h, w)} for n, h, w in sizes], cpu_registry)


def residual_block(channels, group, activation, pads=(1, 1, 1, 1)):
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["product"], pads=pads, group=group),
        make_node("Add", ["product", "x"], ["sum"]),
        make_node(activation, ["sum"], ["y"]),
    ]
    constants = {"w": normal(channels, channels // group, 3, 3) / channels, "b": normal(channels)}
    return make_model(nodes, {"x": (np.float32, ["batch", channels, "height", "width"])}, ["y"], constants)


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Sigmoid"])
@pytest.mark.parametrize(
    ("channels", "group", "is_winograd"), [(5, 1, False), (19, 19, False), (24, 24, False), (71, 1, True)]
)
def test_convolution_with_its_whole_epilogue(cpu_registry, channels, group, is_winograd, activation):
    sizes = [(1, 1, 1), (0, 4, 4), (2, 3, 5), (1, 23, 22)]
    feeds = [{"x": normal(batch, channels, height, width)} for batch, height, width in sizes]
    model = check_against_reference(residual_block(channels, group, activation, (2, 1, 0, 1)), feeds, cpu_registry)
    assert computing_operators(model) == ["FusedConvolution"]
    assert uses_winograd(model) == is_winograd


@pytest.mark.parametrize("attributes", [{}, {"auto_pad": "SAME_UPPER"}, {"pads": [7, 0, 0, 9]}])
def test_winograd_with_any_padding(attributes):
    x = normal(2, 48, 17, 19)
    source = single_node_model("Conv", {"x": x}, constants={"w": normal(24, 48, 3, 3)}, **attributes)
    assert uses_winograd(check_against_reference(source, [{"x": x}]))


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((1, 32, 20, 20), (32, 32, 3, 3), {"strides": [1, 2]}),
        ((1, 32, 20, 20), (32, 32, 3, 3), {"dilations": [9, 9]}),
        ((1, 64, 20, 20), (64, 32, 3, 3), {"group": 2}),
        ((1, 32, 20, 20), (32, 32, 3, 2), {}),
        ((1, 3, 20, 20), (32, 3, 3, 3), {}),
        ((1, 64, 7, 7), (64, 64, 3, 3), {}),
    ],
)
def test_winograd_is_not_used_where_it_does_not_fit_or_pay(image, weights, attributes):
    source = single_node_model("Conv", {"x": normal(*image)}, constants={"w": normal(*weights)}, **attributes)
    assert not uses_winograd(check_against_reference(source, [{"x": normal(*image)}]))


POOLS = [
    ((2, 37, 23, 29), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 16, 7, 17), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "pads": [0, 1, 0, 0]}),
    ((1, 1, 31), {"kernel_shape": [3], "dilations": [2], "pads": [2, 1]}),
    ((1, 3, 4, 5, 9), {"kernel_shape": [2, 3, 2], "auto_pad": "SAME_LOWER"}),
    ((0, 3, 4, 4), {"kernel_shape": [2, 2]}),
]


@pytest.mark.parametrize(
    ("op", "extra"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize(("image", "attributes"), POOLS)
def test_pool(cpu_registry, op, extra, image, attributes):
    x = normal(*image) - 3
    x.flat[5:6] = np.nan
    source = single_node_model(op, {"x": x}, **attributes, **extra)
    for optimize in (False, True):
        check_against_reference(source, [{"x": x}], cpu_registry, optimize=optimize)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("channels", [1, 19, 263])
def test_global_pool_in_both_formats(cpu_registry, op, channels):
    nodes = [
        make_node(op, ["x"], ["plain"]),
        make_node("MaxPool", ["x"], ["same"], kernel_shape=[1, 1]),
        make_node(op, ["same"], ["channels_last"]),
    ]
    source = make_model(nodes, {"x": (np.float32, ["batch", channels, "height", "width"])}, ["plain", "channels_last"])
    feeds = [{"x": normal(batch, channels, side, side) - 5} for batch, side in [(1, 1), (3, 7), (2, 37)]]
    feeds[1]["x"].flat[3] = np.nan
    feeds[1]["x"][2, 0] = -np.inf
    check_against_reference(source, feeds, cpu_registry)


@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (1, 2), (2, 2), (3, 4), (4, 4), (1, 8), (8, 8), (5, 24)])
@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [((3, 3), 1, 1), ((3, 3), 2, 1), ((2, 5), 1, 3), ((9,), 3, 2), ((2, 3, 3), 1, 1)]
)
def test_narrow_groups_with_any_window(cpu_registry, channels, filters, taps, stride, dilation):
    rank = len(taps)
    for groups, given in [(2, ["w", "b"]), (19, ["w", "b"]), (5, ["b"])]:
        inputs = {
            "x": normal(2, groups * channels, *[3, 4, 21][-rank:]),
            "w": normal(groups * filters, channels, *taps),
        }
        window = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [2] * rank + [1] * rank}
        source = single_node_model(
            "Conv", inputs | {"b": normal(groups * filters)}, constants=given, group=groups, **window
        )
        feed = {name: value for name, value in inputs.items() if name not in given}
        check_against_reference(source, [feed], cpu_registry)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_pooling_one_wide_channel(cpu_registry, op, stride):
    feed = {"x": normal(2, 1, 5, 191)}
    source = single_node_model(op, feed, kernel_shape=[3, 3], strides=[1, stride], pads=[1, 1, 1, 1])
    check_against_reference(source, [feed], cpu_registry)
