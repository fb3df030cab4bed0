"""Moves that add what the compiler's rewrites look for, and now and then miss it by an axis, a constant or a shape."""

import math

import numpy as np
from drawing import require
from plain_moves import activation, partner, size_list


def either_way(g, op, a, b):
    return g(op, *g.one_of((a, b), (b, a)))


def near(g, number):
    return g.usually(number, number * 1.25, [number], [[[[number]]]])


def rows(g):
    """Something with a last axis of one size."""
    x = g.pick(ranks=range(1, 5)) if g.chance(0.5) else g.input([*g.one_of(["n"], ["n", "m"]), g.one_of(4, 16, 19, 40)])
    require(x.size(-1))
    return x


def per_column(g, x):
    return g.weights(*g.usually([x.size(-1)], [1], [1, 1, 1, x.size(-1)], [x.size(0) or 1] + [1] * (x.rank - 1)))


def gelu(g):
    x = g.pick()
    if g.chance(0.5):
        curve = g("Erf", g("Div", x, near(g, math.sqrt(2))))
    else:
        cube = g("Pow", x, g.usually(3.0, 2.0)) if g.chance(0.5) else g("Mul", x, g("Mul", x, x))
        inner = either_way(g, "Add", x, either_way(g, "Mul", cube, g.usually(0.044715, 0.09)))
        curve = g("Tanh", either_way(g, "Mul", inner, near(g, math.sqrt(2 / math.pi))))
    factors = [x if g.chance(0.9) else g.pick(), near(g, 0.5), either_way(g, "Add", curve, near(g, 1.0))]
    g.random.shuffle(factors)
    either_way(g, "Mul", g("Mul", *factors[:2]), factors[2])


def swish(g):
    x = g.pick()
    gate = g("Sigmoid", x if g.chance(0.6) else g("Mul", x, near(g, 1.702)))
    either_way(g, "Mul", x if g.chance(0.9) else g.pick(), gate)


def normalization(g):
    x = rows(g)
    require(not x.is_ever_empty)
    if g.chance(0.3):
        x = g("Add", x, partner(g, x))
        require(x.rank and x.size(-1) and not x.is_ever_empty)
    if g.chance(0.25):
        y = g("LayerNormalization", x, g.constant(np.ones(x.size(-1), np.float32)), axis=-1, epsilon=0.01)
    else:

        def mean(value):
            return g("ReduceMean", value, g.usually(g.one_of([-1], [x.rank - 1]), [0], None), keepdims=g.usually(1, 0))

        centered = g("Sub", x, mean(x)) if g.chance(0.6) else x
        squares = g("Pow", centered, g.usually(2.0, 4.0)) if g.chance(0.5) else g("Mul", centered, centered)
        deviation = g("Sqrt", either_way(g, "Add", mean(squares), near(g, 0.01)))
        y = g("Div", centered, deviation) if g.chance(0.5) else g("Mul", centered, g("Reciprocal", deviation))
    for op in g.usually(["Mul", "Add"], ["Add", "Mul"], ["Mul"], ["Mul", "Mul"], ["Add", "Add"]):
        y = either_way(g, op, y, per_column(g, x))


def attention(g):
    heads, width = g.one_of(1, 2, 3), g.one_of(2, 8, 16)
    queries = g.input(["n", "m", heads * width])
    memory = queries if g.chance(0.6) else g.input([g.usually("n", 1), g.one_of("m", 5), heads * width])
    require(not queries.is_ever_empty)
    has_heads = g.chance(0.8)

    def project(x, perm):
        if g.chance(0.7):
            x = g("Add", g("MatMul", x, g.weights(heads * width, heads * width, scale=0.2)), g.weights(heads * width))
        if not has_heads:
            return g("Transpose", x, perm=[0, 2, 1]) if perm[-1] == 1 else x
        sizes = g("Concat", size_list(g, x, 0), size_list(g, x, 1), [heads, width], axis=0)
        x = g("Transpose", g("Reshape", x, g.one_of(sizes, [0, 0, heads, width], [0, 0, -1, width])), perm=perm)
        return g("Mul", x, 0.7) if g.chance(0.2) else x

    scores = g("MatMul", project(queries, [0, 2, 1, 3]), project(memory, [0, 2, 3, 1]))
    if g.chance(0.8):
        scores = g(g.one_of("Mul", "Div"), scores, g.usually(1.5, -2.0, [[2.0]]))
    keys = "m" if memory.size(1) is None else memory.size(1)
    mask_shape = g.one_of(["m", keys], [keys], ["m", 1], ["n", *[1] * (scores.rank - 2), keys], [heads, "m", keys])
    masking = g.random.randrange(4)
    if masking == 1:
        scores = either_way(g, "Add", scores, g.input(mask_shape))
    elif masking > 1:
        shown, hidden = g.one_of((scores, -200.0), (-200.0, scores), (scores, 0.5))
        scores = g("Where", g.input(mask_shape, np.bool_), shown, hidden)
    y = g("MatMul", g("Softmax", scores, axis=g.usually(-1, -2, 1)), project(memory, [0, 2, 1, 3]))
    if has_heads and g.chance(0.8):
        g("Reshape", g("Transpose", y, perm=g.usually([0, 2, 1, 3], [2, 0, 1, 3], [0, 2, 3, 1])), [0, 0, -1])


def epilogue(g, y, bias):
    """What follows a product: a bias, an activation and a residual, in any order."""
    for step in g.random.choices(["bias", "scale", "activation", "activation", "residual"], k=g.random.randrange(4)):
        if step == "activation":
            y = activation(g, y)
        elif step == "residual":
            y = either_way(g, g.usually("Add", "Sub"), y, partner(g, y))
        else:
            y = either_way(g, "Mul" if step == "scale" else "Add", y, bias())
    return y


def linear(g):
    x = rows(g)
    for _ in range(g.one_of(1, 1, 2, 3)):
        width = g.one_of(x.size(-1), 1, 5, 16, 33)
        if x.rank == 2 and g.chance(0.4):
            turned = g.one_of(0, 1)
            weights = g.weights(*((width, x.size(-1)) if turned else (x.size(-1), width)), scale=0.3)
            bias = g.one_of(None, g.weights(width), g.weights(1, width), g.weights())
            y = g("Gemm", x, weights, bias, transB=turned, alpha=g.usually(1.0, 0.5), beta=g.usually(1.0, 2.0, 0.0))
        else:
            y = g("MatMul", x, g.weights(*g.usually([], [1], [2, 1]), x.size(-1), width, scale=0.3))
        epilogue(g, y, lambda y=y: per_column(g, y))


def product_of_values(g):
    x = g.pick(ranks=range(2, 5))
    require(not x.is_ever_empty)
    turned = g("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    if g.chance(0.3):
        g("Einsum", x, turned, equation=g.one_of("...ij,...jk->...ik", "...ij,...ji->...", "...ij,...jk->...kji"))
    else:
        y = either_way(g, "MatMul", x, turned)
        epilogue(g, y, lambda: g.weights())


def image(g):
    if g.chance(0.5):
        x = g.pick(ranks=(3, 4))
    else:
        x = g.input(["n", g.one_of(1, 3, 8, 16, 20, 32), *g.one_of(["m", 6], [7, "m"], [8, 8], ["m"])])
    require(x.size(1) and not x.is_ever_empty)
    return x


def window(g, x):
    spatial = x.rank - 2
    size = g.one_of(1, 1, 2, 3, 3, 3)
    pads = [g.usually(size // 2, 0, size - 1) for _ in range(2 * spatial)]
    # ONNX Runtime rounds a window that overhangs the padded input up to one that fits.
    for array in x.samples.values():
        require(all(array.shape[2 + axis] + pads[axis] + pads[spatial + axis] >= size for axis in range(spatial)))
    return {"kernel_shape": [size] * spatial, "pads": pads, "strides": [g.one_of(1, 1, 1, 2)] * spatial}


def convolution(g, x=None):
    x = x or image(g)
    channels = x.size(1)
    require(channels)
    group = g.one_of(1, 1, 1, channels, 2 - channels % 2)
    maps = group * g.one_of(1, 2) if group > 2 else g.one_of(channels, 4, 16, 18, 32)
    attributes = window(g, x)
    op = g.usually("Conv", "ConvTranspose")
    shape = (maps, channels // group) if op == "Conv" else (channels, maps // group)
    weights = g.weights(*shape, *attributes["kernel_shape"], scale=0.15)
    y = g(op, x, weights, g.one_of(None, g.weights(maps)), group=group, **attributes)
    if g.chance(0.4):
        variance = g.constant(np.linspace(0.5, 2, maps, dtype=np.float32))
        y = g("BatchNormalization", y, g.weights(maps), g.weights(maps), g.weights(maps), variance)
    ones = [1] * (x.rank - 2)
    y = epilogue(g, y, lambda: g.weights(*g.usually([maps, *ones], [y.size(-1) or 1], [], [1, 1, maps, *ones])))
    if y.rank == x.rank and g.chance(0.5):
        g.one_of(convolution, convolution, pool)(g, y)


def pool(g, x=None):
    x = x or image(g)
    op = g.one_of("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize")
    if op == "Resize":
        g(op, x, None, [1.0, 1.0] + [2.0] * (x.rank - 2), mode=g.one_of("nearest", "linear"))
    else:
        g(op, x) if op.startswith("Global") else g(op, x, **window(g, x))


PATTERN_MOVES = [
    gelu,
    swish,
    normalization,
    attention,
    linear,
    linear,
    product_of_values,
    convolution,
    convolution,
    pool,
]
