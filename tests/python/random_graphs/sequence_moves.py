"""Moves that add attention, in the ways that exporters write it, and recurrent layers."""

import numpy as np
from drawing import require
from plain_moves import either_way, size_list

SPLIT_HEADS = [0, 2, 1, 3]


def tokens(g, width):
    x = g.input(["n", "m", width])
    require(not x.is_ever_empty)
    return x


def project(g, x, width):
    return g("Add", g("MatMul", x, g.weights(x.size(-1), width, scale=0.2)), g.weights(width))


def split_heads(g, x, heads, perm):
    width = x.size(-1) // heads
    sizes = g.one_of(None, [0, 0, heads, width], [0, 0, -1, width])
    sizes = sizes or g("Concat", size_list(g, x, 0), size_list(g, x, 1), [heads, width], axis=0)
    x = g("Transpose", g("Reshape", x, sizes), perm=perm)
    return g("Mul", x, 0.7) if g.chance(0.2) else x


def repeat_heads(g, x, times):
    """Along axis 1 instead, the copies lie in another order."""
    axis = g.usually(2, 1)
    repeated = g("Expand", g("Unsqueeze", x, [axis]), [times if place == axis else 1 for place in range(5)])
    return g("Reshape", repeated, g("Concat", [0, x.size(1) * times], g("Shape", x, start=2), axis=0))


def weigh(g, scores, keys, heads):
    """Scales and masks the scores, and takes their softmax."""
    if g.chance(0.8):
        scores = g(g.one_of("Mul", "Div"), scores, g.usually(1.5, -2.0, [[2.0]]))
    mask_shape = g.one_of(["m", keys], [keys], ["m", 1], ["n", *[1] * (scores.rank - 2), keys], [heads, "m", keys])
    masking = g.random.randrange(5)
    shown, hidden = g.one_of((scores, -200.0), (scores, -200.0), (-200.0, scores), (scores, 0.5))
    if masking == 1:
        scores = either_way(g, "Add", scores, g.input(mask_shape))
    elif masking == 2:
        scores = g("Where", g.input(mask_shape, np.bool_), shown, hidden)
    elif masking == 3:
        everywhere = g("Expand", True, g("Shape", scores, start=-2))
        scores = g("Where", g("Trilu", everywhere, g.usually(None, 1, -1), upper=g.usually(0, 1)), shown, hidden)
    weights = g("Softmax", scores, axis=g.usually(-1, -2, 1))
    return g("Where", g("IsNaN", weights), g.usually(0.0, 1.0), weights) if g.chance(0.2) else weights


def attention(g):
    shared_heads, times, width = g.one_of(1, 2, 3), g.one_of(1, 1, 2), g.one_of(2, 8, 16, 20)
    heads = shared_heads * times
    x = tokens(g, heads * width)
    memory = x if g.chance(0.6) else g.input([g.usually("n", 1), g.one_of("m", 5, 37), heads * width])
    if memory is x and g.chance(0.4):
        widths = [heads * width, shared_heads * width, shared_heads * width]
        q, k, v = g("Split", project(g, x, sum(widths)), widths, outputs=3, axis=-1)
    else:
        q = project(g, x, heads * width) if g.chance(0.7) else x
        k, v = project(g, memory, shared_heads * width), project(g, memory, shared_heads * width)
    keys = memory.size(1) or "m"
    if times == 1 and g.chance(0.2):
        return g("MatMul", weigh(g, g("MatMul", q, g("Transpose", k, perm=[0, 2, 1])), keys, 1), v)
    q, v = split_heads(g, q, heads, SPLIT_HEADS), split_heads(g, v, shared_heads, SPLIT_HEADS)
    if times == 1:
        k = split_heads(g, k, heads, [0, 2, 3, 1])
    else:
        k = repeat_heads(g, split_heads(g, k, shared_heads, SPLIT_HEADS), times)
        k, v = g("Transpose", k, perm=[0, 1, 3, 2]), repeat_heads(g, v, times)
    y = g("MatMul", weigh(g, g("MatMul", q, k), keys, heads), v)
    return g("Reshape", g("Transpose", y, perm=g.usually(SPLIT_HEADS, [2, 0, 1, 3], [0, 2, 3, 1])), [0, 0, -1])


def joined_attention(g):
    """With batch and heads as one axis for the products."""
    heads, width = g.one_of(2, 3), g.one_of(4, 16)
    x = tokens(g, heads * width)
    batch, length = size_list(g, x, 0), size_list(g, x, 1)

    def reshape(value, *sizes):
        return g("Reshape", value, g("Concat", *sizes, axis=0))

    joined = g("Mul", batch, [heads])
    parts = [split_heads(g, project(g, x, heads * width), heads, SPLIT_HEADS) for _ in range(3)]
    q, k, v = (reshape(part, joined, [-1, width]) for part in parts)
    scores = g("MatMul", q, g("Transpose", k, perm=[0, 2, 1]))
    if g.chance(0.6):
        apart = reshape(scores, *g.usually((batch, [heads]), ([heads], batch)), length, length)
        scores = reshape(g("Add", apart, g.input(g.one_of(["n", 1, "m", "m"], ["m"]))), joined, length, length)
    y = g("MatMul", g("Softmax", scores, axis=-1), v)
    reshape(y, *g.usually((batch, [heads]), ([heads], batch)), length, [width])


def rotate(g, x):
    """A rotary embedding over [batch, heads, length, size]."""
    half = x.size(-1) // 2
    cosines, sines = (g.input(g.one_of(["m", 2 * half], ["n", 1, "m", 2 * half])) for _ in range(2))
    cut = g.usually(half, half - 1)
    first, second = g("Slice", x, [0], [cut], [3]), g("Slice", x, [cut], [2 * half], [3])
    turned = g("Concat", *g.usually((g("Neg", second), first), (first, second), (second, first)), axis=-1)
    return either_way(g, "Add", g("Mul", x, cosines), g("Mul", turned, sines))


def attention_with_cache(g):
    shared_heads, times, width = g.one_of(1, 2), g.one_of(1, 2, 3), g.one_of(4, 16)
    x = tokens(g, 8)
    counts = (shared_heads * times, shared_heads, shared_heads)
    q, k, v = (split_heads(g, project(g, x, count * width), count, SPLIT_HEADS) for count in counts)
    if g.chance(0.5):
        q, k = rotate(g, q), rotate(g, k)
    past_shape = ["n", shared_heads, g.one_of("n", 3, 20), width]
    past = g.input(past_shape), g.input(past_shape)
    if g.chance(0.5):
        return g("Attention", q, k, v, None, *past, outputs=3, is_causal=g.one_of(0, 1), softcap=g.usually(0.0, 2.0))
    k, v = (repeat_heads(g, g("Concat", old, new, axis=2), times) for old, new in zip(past, (k, v), strict=True))
    return g("MatMul", g("Softmax", g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2])), axis=-1), v)


def recurrent(g):
    op, gates = g.one_of(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    width, hidden = g.one_of(3, 16), g.one_of(1, 5, 16, 35)
    x = g.input(["m", "n", width])
    require(not x.is_ever_empty)
    direction = g.one_of("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    weights = [g.weights(ways, gates * hidden, size, scale=0.15, may_be_fed=True) for size in (width, hidden)]
    bias = g.one_of(None, g.weights(ways, 2 * gates * hidden))
    states = [g.input([ways, "n", hidden]) if g.chance(0.5) else None for _ in range(2 if op == "LSTM" else 1)]
    options = {"linear_before_reset": g.one_of(0, 1)} if op == "GRU" else {}
    g(op, x, *weights, bias, None, *states, outputs=1 + len(states), hidden_size=hidden, direction=direction, **options)


SEQUENCE_MOVES = [attention, attention, attention, joined_attention, attention_with_cache, recurrent]
