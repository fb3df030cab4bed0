"""Moves on images, which the `cpu` engine keeps channels last for as long as it can."""

import numpy as np
from drawing import require
from pattern_moves import epilogue
from plain_moves import binary, concat, pad, reduction, slice_axes, split, transpose


def image(g):
    if g.chance(0.6):
        x = g.pick(ranks=(3, 4, 5))
    else:
        sides = g.one_of(["m", 6], [7, "m"], [8, 8], ["m"], [13, 12], [40], ["m", 1], [3, "m", 2])
        x = g.input(["n", g.one_of(1, 3, 8, 16, 20, 32, 48), *sides])
    require(x.size(1) and not x.is_ever_empty)
    return x


def window(g, x):
    spatial = x.rank - 2
    kernel = (
        [g.one_of(1, 1, 2, 3, 3, 3, 5)] * spatial if g.chance(0.8) else g.random.choices([1, 1, 3, 4, 7], k=spatial)
    )
    strides = [g.one_of(1, 1, 1, 2)] * spatial if g.chance(0.9) else g.random.choices([1, 2, 3], k=spatial)
    # ONNX Runtime makes the negative padding of a stride beyond the kernel into a shift.
    if g.chance(0.1) and min(kernel) >= max(strides):
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER")}
    dilations = [g.usually(1, 2) for _ in kernel]
    pads = [g.usually(size // 2, 0, size - 1) for size in kernel * 2]
    # ONNX Runtime rounds a window that overhangs the padded input up to one that fits.
    for array in x.samples.values():
        room = np.add(array.shape[2:], np.add(pads[:spatial], pads[spatial:]))
        require((room > np.multiply(np.subtract(kernel, 1), dilations)).all())
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "dilations": dilations}


def convolution(g, x=None):
    x = x or image(g)
    channels = x.size(1)
    require(channels)
    group = g.one_of(1, 1, 1, channels, 2 - channels % 2)
    maps = group * g.one_of(1, 1, 2) if group > 2 else g.one_of(channels, 4, 16, 18, 32, 70)
    attributes = window(g, x)
    op = "Conv" if g.chance(0.85) else "ConvTranspose"
    shape = (maps, channels // group) if op == "Conv" else (channels, maps // group)
    weights = g.weights(*shape, *attributes["kernel_shape"], scale=0.1, may_be_fed=True)
    y = g(op, x, weights, g.one_of(None, g.weights(maps)), group=group, **attributes)
    if g.chance(0.4):
        y = batch_normalization(g, y)
    ones = [1] * (x.rank - 2)
    y = epilogue(g, y, lambda: g.weights(*g.usually([maps, *ones], [y.size(-1) or 1], [], [1, 1, maps, *ones])))
    if y.rank == x.rank and g.chance(0.5):
        g.one_of(convolution, convolution, pool, resize, per_channel)(g, y)


def wide_convolution(g):
    """With enough channels and pixels for Winograd's transforms to pay."""
    sides, kernel = g.one_of(([12, 14], [3, 3]), (["m", 12], [3, 3]), ([90], [5]), ([90], [3]), (["m", 30], [1, 5]))
    x = g.input(["n", 64, *sides])
    require(not x.is_ever_empty)
    pads = [g.usually(size // 2, size - 1) for size in kernel * 2]
    y = g("Conv", x, g.weights(g.one_of(64, 64, 72), 64, *kernel, scale=0.05), pads=pads)
    epilogue(g, g("Add", y, x) if y.size(1) == 64 and g.chance(0.3) else y, lambda: g.weights())


def batch_normalization(g, x):
    channels = x.size(1)
    variance = np.linspace(0.5, 2, channels, dtype=np.float32)
    return g("BatchNormalization", x, g.weights(channels), g.weights(channels), g.weights(channels), variance)


def pool(g, x=None):
    x = x or image(g)
    op = g.one_of("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    if op.startswith("Global"):
        return g(op, x)
    attributes = window(g, x)
    if "pads" in attributes and g.chance(0.3):
        attributes["ceil_mode"] = 1
    if op == "AveragePool":
        attributes["count_include_pad"] = g.one_of(0, 1)
    return g(op, x, **attributes)


def resize(g, x=None):
    x = x or image(g)
    mode = g.one_of("nearest", "nearest", "linear", "linear", "cubic")
    place = g.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    # With other factors, rounding decides which neighbour is the nearest.
    require(mode != "nearest" or place != "align_corners")
    scales = [1.0, 1.0] + [g.one_of(2.0, 2.0, 1.0, 4.0) for _ in range(x.rank - 2)]
    rounding = g.one_of("floor", "round_prefer_floor")
    g("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=place, nearest_mode=rounding)


def per_channel(g, x=None):
    x = x or image(g)
    channels = x.size(1)
    require(channels)
    scale, shift = g.weights(channels), g.weights(channels)
    g.one_of(
        lambda: batch_normalization(g, x),
        lambda: g("InstanceNormalization", x, scale, shift, epsilon=0.01),
        lambda: g("GroupNormalization", x, scale, shift, num_groups=g.one_of(1, 2, 4), epsilon=0.01),
        lambda: g("PRelu", x, g.weights(channels, *[1] * (x.rank - 2))),
        lambda: g("Mul", x, g("Sigmoid", g("GlobalAveragePool", x))),
        lambda: g("Softmax", x, axis=1),
        lambda: g("DepthToSpace", x, blocksize=2, mode=g.one_of("DCR", "CRD")),
        lambda: g("SpaceToDepth", x, blocksize=2),
    )()


def grouped_normalization(g):
    """As PyTorch exports it."""
    x, groups = image(g), g.one_of(1, 2, 4)
    ones = np.ones(groups, np.float32)
    y = g("Reshape", x, [0, groups, -1])
    y = g("InstanceNormalization", y, g.usually(ones, 2 * ones), g.usually(0 * ones, ones), epsilon=0.01)
    y = g("Reshape", y, g.usually(g("Shape", x), [0, -1, x.size(1)]))
    for op in g.usually(["Mul", "Add"], ["Add"], ["Add", "Mul"]):
        y = g(op, y, g.weights(*g.usually([x.size(1), *[1] * (x.rank - 2)], [y.size(-1) or 1])))
    epilogue(g, y, lambda: g.weights())


def inverted_residual(g):
    """The block of mobile networks: widen, filter each channel, weigh the channels, narrow."""
    x = g.input(["n", g.one_of(8, 16, 24), *g.one_of(["m", 7], [14, 14], [5, "m"])])
    require(not x.is_ever_empty)
    wide, side = x.size(1) * g.one_of(1, 3), g.one_of(3, 5)
    y = epilogue(g, g("Conv", x, g.weights(wide, x.size(1), 1, 1, scale=0.2)), lambda: g.weights(wide, 1, 1))
    window = {"group": wide, "pads": [side // 2] * 4, "strides": [g.one_of(1, 1, 2)] * 2}
    y = g("HardSwish", g("Conv", y, g.weights(wide, 1, side, side, scale=0.2), g.weights(wide), **window))
    means = g("GlobalAveragePool", y) if g.chance(0.5) else g("ReduceMean", y, [2, 3])
    y = g("Mul", y, g("HardSigmoid", g("Conv", means, g.weights(wide, wide, 1, 1))))
    g("Add", g("Conv", y, g.weights(x.size(1), wide, 1, 1, scale=0.2)), x)


IMAGE_MOVES = [convolution] * 5 + [wide_convolution, pool, pool, resize, per_channel, per_channel]
IMAGE_MOVES += [binary, binary, concat, concat, pad, reduction, slice_axes, split, transpose]
IMAGE_MOVES += [grouped_normalization, inverted_residual]
