"""Moves that add one common operator, or a little arithmetic on shapes."""

import numpy as np
from drawing import require, tensor_of
from onnx import TensorProto

INT64_MAX = 2**63 - 1
ANY_RANK = (*range(6), None)
SOME_AXES = range(1, 6)


def new_input(g):
    shape = [g.one_of("n", "n", "m", "m", 1, 2, 3, 4, 17) for _ in range(g.one_of(0, 1, 2, 2, 3, 3, 4))]
    g.own.append(g.input(shape, g.one_of(*[np.float32] * 6, np.int64, np.int32, np.bool_)))


def pick_number(g, ranks=range(6)):
    return g.pick(g.one_of(*[np.float32] * 5, np.int64, np.int32), ranks)


def partner(g, x):
    """Something of the type of `x` that is likely to broadcast with it."""
    if x.rank is None or g.chance(0.5):
        return g.pick(x.dtype, ANY_RANK)
    shape = [g.one_of(1, x.size(axis) or 1, x.size(axis) or 1) for axis in range(g.random.randint(0, x.rank), x.rank)]
    if g.chance(0.2):
        return g.constant(np.full(g.usually(shape, [1, *shape], [2, *shape]), g.one_of(0, 1), x.dtype))
    return g.constant(g.drawing.array(shape, x.dtype)) if g.chance(0.6) else g.input(shape, x.dtype)


def either_way(g, op, a, b):
    return g(op, *g.one_of((a, b), (b, a)))


def activation(g, x=None):
    x = x or g.pick(ranks=ANY_RANK)
    op = g.one_of(*["Relu"] * 4, "Sigmoid", "Tanh", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Clip")
    return g(op, x, g.one_of(0.0, -0.5, None), g.one_of(6.0, 0.5, None)) if op == "Clip" else g(op, x)


def unary(g):
    x = g.pick(ranks=ANY_RANK)
    op = g.one_of(
        "Neg", "Abs", "Exp", "Erf", "Softplus", "Softsign", "Mish", "Sin", "Identity", "Dropout", "Sqrt", "Log"
    )
    g(op, g("Add", g("Abs", x), 0.5) if op in ("Sqrt", "Log") else x)


def binary(g):
    x = pick_number(g, ANY_RANK)
    y = partner(g, x)
    op = g.one_of("Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max", "Sum" if x.dtype == np.float32 else "Mod")
    if op in ("Div", "Mod"):
        g(op, x, g("Add", g("Abs", y), g.constant(1, x.dtype)))
    else:
        either_way(g, op, x, y)


def power(g):
    g("Pow", g.pick(), g.one_of(2.0, 3.0, 1.0, 0.0, [2.0]))


def compare(g):
    """Floats must be clearly apart, so that rounding cannot change the answer."""
    x = pick_number(g)
    if x.dtype != np.float32:
        return g(g.one_of("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), x, partner(g, x))
    threshold = g.random.uniform(-1, 1)
    require(all((np.abs(array - threshold) > 1e-3).all() for array in x.samples.values()))
    return g(g.one_of("Less", "Greater"), x, threshold)


def logic(g):
    x = g.pick(np.bool_)
    g("Not", x) if g.chance(0.3) else g(g.one_of("And", "Or", "Xor"), x, partner(g, x))


def where(g):
    condition = compare(g) if g.chance(0.6) else g.pick(np.bool_)
    x = pick_number(g)
    g("Where", condition, x, partner(g, x))


def cast(g):
    x = g.pick(g.one_of(np.int64, np.int32, np.bool_), ANY_RANK)
    g(
        "Cast",
        x,
        to=g.one_of(TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL),
    )


def some_axes(g, x):
    return [axis - g.one_of(0, x.rank) for axis in g.random.sample(range(x.rank), g.random.randint(1, x.rank))]


def reduction(g):
    x = pick_number(g, SOME_AXES)
    # ONNX Runtime ignores a negative axis of an empty input.
    axes = [axis % x.rank if x.is_ever_empty else axis for axis in some_axes(g, x)]
    op = g.one_of("ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare")
    require(op == "ReduceSum" or not x.is_ever_empty)
    g(op, x, g.usually(axes, None), keepdims=g.one_of(0, 1))


def ranking(g):
    x = g.pick(g.one_of(np.float32, np.int32), SOME_AXES)
    axis = g.axis(x)
    require(not x.is_ever_empty)
    require(x.dtype == np.int32 or all((np.diff(np.sort(a, axis), axis=axis) > 1e-3).all() for a in x.samples.values()))
    if g.chance(0.5):
        g("TopK", x, g.one_of([1], [2], g("Shape", x, start=axis, end=axis + 1 or None)), outputs=2, axis=axis)
    else:
        g(g.one_of("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.one_of(0, 1), select_last_index=g.one_of(0, 1))


def along_axis(g):
    x = g.pick(ranks=SOME_AXES)
    g("CumSum", x, g.axis(x)) if g.chance(0.3) else g(g.one_of("Softmax", "LogSoftmax"), x, axis=g.axis(x))


def transpose(g):
    x = g.pick(None, range(2, 6))
    for _ in range(g.one_of(1, 1, 2)):
        x = g("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def size_list(g, x=None, axis=None):
    """One size, as a list of one, in any of the ways that exporters write it."""
    x = x or g.pick(None, SOME_AXES)
    axis = g.axis(x) if axis is None else axis
    way = g.random.randrange(4)
    if way == 0:
        return g("Shape", x, start=axis, end=axis + 1 or None)
    if way == 1:
        return g("Slice", g("Shape", x), [axis], [axis + 1 or INT64_MAX])
    return g("Gather", g("Shape", x), [axis]) if way == 2 else g("Unsqueeze", g("Gather", g("Shape", x), axis), [0])


def size_formula(g):
    size = size_list(g)
    for _ in range(g.random.randrange(3)):
        op = g.one_of("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg")
        if op == "Neg":
            size = g(op, size)
        else:
            size = g(op, size, size_list(g) if op not in ("Div", "Mod") and g.chance(0.4) else [g.one_of(1, 2, 3)])
    if g.chance(0.1):
        size = g("Cast", g("Cast", size, to=TensorProto.INT32), to=TensorProto.INT64)
    return size


def reshape(g):
    x = g.pick(None, ANY_RANK)
    if not x.rank or g.chance(0.4):
        require(not x.is_ever_empty)
        return g("Reshape", x, g.one_of([-1], [0, -1], [-1, 2], [1, -1, 1], [0, 0, -1], [0, -1, 2]))
    sizes = [size_list(g, x, axis) for axis in g.random.sample(range(x.rank), x.rank)]
    if len(sizes) > 1 and g.chance(0.5):
        sizes[:2] = [g("Mul", *sizes[:2])]
    if not x.is_ever_empty and g.chance(0.5):
        sizes[g.random.randrange(len(sizes))] = [-1]
    return g("Reshape", x, g("Concat", *sizes, axis=0), allowzero=int(x.is_ever_empty or g.chance(0.2)))


def view(g):
    x = g.pick(None)
    op = g.one_of("Unsqueeze", "Unsqueeze", "Squeeze", "Flatten")
    if op == "Unsqueeze":
        g(op, x, [g.random.randint(-x.rank - 1, x.rank)])
    else:
        g(op, x, axis=g.axis(x)) if op == "Flatten" else g(op, x, g.one_of([g.axis(x)], None))


def slice_axes(g):
    x = g.pick(None, SOME_AXES)
    if g.chance(0.4):
        ends = [g.one_of([0], [INT64_MAX], [-1], None) or size_formula(g), size_formula(g)]
        g.random.shuffle(ends)
        step = g.one_of(1, 1, 2, -1)
        # ONNX Runtime reads the largest end of a backward slice as the start of the axis.
        require(step > 0 or ends[1] != [INT64_MAX])
        return g("Slice", x, *ends, [g.axis(x)], [step])
    axes = some_axes(g, x)
    steps = [g.one_of(1, 1, 1, 2, -1, -2) for _ in axes]
    starts = [g.one_of(0, 0, 1, -1, -2) if step > 0 else g.one_of(-1, 2, INT64_MAX) for step in steps]
    ends = [g.one_of(INT64_MAX, INT64_MAX, -1, 2, 7) if step > 0 else g.one_of(-INT64_MAX, 0, -3) for step in steps]
    return g("Slice", x, starts, ends, axes, steps)


def concat(g):
    x = g.pick(None, SOME_AXES)
    axis = g.axis(x)

    def fits(other):
        # ONNX Runtime skips empty parts without checking their shapes.
        shapes = [(other.samples[feed].shape, array.shape) for feed, array in x.samples.items()]
        return all(len(a) == len(b) and list(np.delete(a, axis)) == list(np.delete(b, axis)) for a, b in shapes)

    others = [value for value in g.visible() if value.dtype == x.dtype and fits(value)]
    g("Concat", x, *g.random.choices(others, k=g.one_of(0, 1, 1, 1, 2)), axis=axis)


def split(g):
    x = g.pick(None, SOME_AXES)
    axis = g.axis(x)
    if g.chance(0.5):
        g("Split", x, outputs=2, axis=axis, num_outputs=2)
    else:
        require(all(array.shape[axis] > 0 for array in x.samples.values()))
        g("Split", x, g("Concat", [1], g("Sub", size_list(g, x, axis), [1]), axis=0), outputs=2, axis=axis)


def gather(g):
    x = g.pick(None, SOME_AXES)
    axis = g.axis(x)
    g("Gather", x, g.one_of(0, -1, [0], [1, 0], [[0, -1], [-1, 0]], None) or g.pick(np.int64, range(3)), axis=axis)


def indexing(g):
    x = g.pick(g.one_of(np.float32, np.int64), range(1, 5))
    require(not x.is_ever_empty)
    axis, row = g.axis(x), g.one_of(0, -1)
    places = g("Expand", row, g("Shape", g("Slice", x, [0], [1], [axis])))
    g.one_of(
        lambda: g("GatherElements", x, places, axis=axis),
        lambda: g("ScatterElements", x, places, g("Neg", g("Slice", x, [0], [1], [axis])), axis=axis),
        lambda: g("GatherND", x, [[row] * g.random.randint(1, x.rank)] * 2),
        lambda: g("ScatterND", x, [[row]], g("Neg", g("Gather", x, [0])), reduction=g.one_of("none", "add", "max")),
    )()


def repeat(g):
    x = g.pick(None, range(4))
    if x.rank and g.chance(0.4):
        g("Tile", x, [g.one_of(1, 1, 2) for _ in range(x.rank)])
    elif g.chance(0.5):
        g("Expand", x, g("Concat", size_list(g), [1] * x.rank, axis=0))
    else:
        other = g.pick(None)
        # ONNX Runtime stretches a size to 0 even where it is not 1.
        require(not other.is_ever_empty)
        g("Expand", x, g("Shape", other))


def pad(g):
    x = g.pick(ranks=SOME_AXES)
    require(not x.is_ever_empty)
    mode = g.one_of("constant", "constant", "edge", "reflect")
    pads = [g.one_of(0, 0, 1, 2) for _ in range(2 * x.rank)]
    require(mode != "reflect" or all(min(array.shape) > 2 for array in x.samples.values()))
    g("Pad", x, pads, g.one_of(None, 1.5), mode=mode)


def generate(g):
    if g.chance(0.5):
        g("Range", g.one_of(0, 0, 1, -2), g("Squeeze", size_formula(g), [0]), g.one_of(1, 1, 2, -1))
    else:
        g("ConstantOfShape", g("Shape", g.pick(None, ANY_RANK)), value=tensor_of([1], g.one_of(np.float32, np.int64)))


def data_dependent(g):
    condition = compare(g)
    require(condition.rank)
    if g.chance(0.5):
        g("Transpose", g("NonZero", condition))
    else:
        x = g.pick(None, SOME_AXES)
        require(all(condition.samples[feed].size <= array.size for feed, array in x.samples.items()))
        g("Compress", x, g("Reshape", condition, [-1]))


def triangle(g):
    g("Trilu", g.pick(ranks=range(2, 6)), g.one_of(None, 1, -1), upper=g.one_of(0, 1))


PLAIN_MOVES = [
    *[new_input, activation, unary, binary, binary, binary, power, compare, logic, where, cast, reduction, ranking],
    *[along_axis, transpose, size_formula, reshape, reshape, view, slice_axes, slice_axes, concat, split, gather],
    *[indexing, repeat, pad, generate, data_dependent, triangle],
]
