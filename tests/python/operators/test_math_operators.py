"""What ONNX's node tests leave out of the computing operators: all types, edge values, empty tensors and bad input."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from operator_cases import INT64_MAX, INT64_MIN, check, check_refused, counting, ints, noise

import treadle
from support import single_node_model

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Mod": np.mod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
}


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, 1, 7, limits.max - 1, limits.max], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(dtype):
    a = extremes(dtype)[:, None]
    b = extremes(dtype)[1:]
    for op, function in (BINARY | {"BitwiseXor": np.bitwise_xor}).items():
        check(op, [a, b], function(a, b))
    check("Abs", [a], np.abs(a))
    check("Sign", [a], np.sign(a))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic_propagates_nan_and_infinity(dtype):
    a = np.array([[np.nan], [np.inf], [-2.5], [0], [3]], dtype)
    b = np.array([-np.inf, 2, -0.75, np.nan], dtype)
    with np.errstate(all="ignore"):
        for op, function in (BINARY | {"Div": np.divide}).items():
            check(op, [a, b], function(a, b))


@pytest.mark.parametrize(("a", "b"), [((0, 3), (1, 3)), ((2, 1), (0,)), ((), ()), ((2, 1, 3), (4, 1))])
def test_broadcasting(a, b):
    check("Sub", [noise(*a), counting(*b)], noise(*a) - counting(*b))
    check("Where", [noise(*a) > 0, counting(*b), noise(*a)], np.where(noise(*a) > 0, counting(*b), noise(*a)))


def test_shapes_that_do_not_broadcast_are_refused():
    check_refused("Add", [noise(2, 3), noise(2)], "cannot broadcast")


def test_integer_division_truncates():
    check("Div", [ints(7, -7, 7, -7), ints(2, 2, -2, -2)], ints(3, -3, -3, 3))
    check("Mod", [ints(7, -7, INT64_MIN), ints(-2, 2, -1)], ints(1, -1, 0), fmod=1)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_by_zero_and_its_overflow_are_errors(dtype):
    for op in ("Div", "Mod"):
        check_refused(op, [np.array([4, 5], dtype), np.array([2, 0], dtype)], "by zero", treadle.KernelError)
    check_refused("Div", [extremes(dtype), np.array(-1, dtype)], "overflow", treadle.KernelError)


def test_integer_powers_are_exact():
    check("Pow", [ints(3, 2, -1, 5), ints(39, -1, -3, 0)], ints(3**39, 0, -1, 1))


@pytest.mark.parametrize(
    ("op", "expected"),
    [("Sigmoid", [0, 1]), ("Softplus", [0, 1000]), ("Mish", [0, 1000]), ("Gelu", [0, 1000]), ("Elu", [-1, 1000])],
)
def test_activations_do_not_overflow(op, expected):
    check(op, [np.float32([-1000, 1000, np.nan])], np.float32([*expected, np.nan]))


def test_clip_gives_the_maximum_where_the_limits_cross():
    check("Clip", [np.float32([-3, 9, np.nan]), np.float32(2), np.float32(1)], np.float32([1, 1, np.nan]))


def test_casts_between_numbers_and_strings():
    texts = np.array(["0.1", "-INF", "NaN", "1e+20"], object)
    numbers = np.float32([0.1, -np.inf, np.nan, 1e20])
    check("Cast", [numbers], texts, to=onnx.TensorProto.STRING)
    check("Cast", [texts], numbers, to=onnx.TensorProto.FLOAT)
    check("Cast", [np.array([str(INT64_MAX), " +7 ", "100.5"], object)], ints(INT64_MAX, 7, 100), to=7)
    check_refused("Cast", [np.array(["seven"], object)], "seven", treadle.KernelError, to=1)


def test_narrowing_casts_of_integers_wrap():
    check("Cast", [ints(2**32 + 5, -1)], np.int32([5, -1]), to=onnx.TensorProto.INT32)
    check("Cast", [ints(256, 0)], np.array([True, False]), to=onnx.TensorProto.BOOL)


def test_bit_cast_needs_equal_widths():
    check_refused("BitCast", [noise(2)], "bits", to=onnx.TensorProto.INT64)


@pytest.mark.parametrize("axes", [(0,), (-1,), (0, 2), (2, 1, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_reductions(axes, dtype):
    x = counting(2, 3, 2, dtype=dtype)
    for op, function in {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min, "Mean": np.mean}.items():
        check(f"Reduce{op}", [x, ints(*axes)], function(x, axes).astype(dtype), keepdims=0)


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [
        ("ReduceMax", np.int32, -(2**31)),
        ("ReduceMin", np.uint8, 255),
        ("ReduceMax", np.bool_, False),
        ("ReduceMin", np.bool_, True),
        ("ReduceProd", np.int64, 1),
        ("ReduceMean", np.float32, np.nan),
    ],
)
def test_reducing_nothing_gives_the_identity(op, dtype, identity):
    check(op, [np.zeros((2, 0), dtype), ints(-1)], np.full((2, 1), identity, dtype))


def test_log_sum_exp_does_not_overflow():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf]])
    check("ReduceLogSumExp", [x, ints(1)], np.float32([1000 + np.log(2), -np.inf]), keepdims=0)


@pytest.mark.parametrize(("op", "function"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_extreme_positions(op, function):
    for x in (
        np.float32([[1, np.nan, 3], [0, -0.0, 0], [-1, -2, 5]]),
        extremes(np.uint64)[None],
        extremes(np.int64)[None],
    ):
        check(op, [x], function(x, 1), axis=1, keepdims=0)
    check_refused(op, [noise(2, 0)], "no element", axis=1)


def test_top_k_keeps_the_order_of_equals():
    x = np.int32([[3, 5, 5, 1], [2, 2, 2, 2]])
    check("TopK", [x, ints(2)], [np.int32([[5, 5], [2, 2]]), np.int64([[1, 2], [0, 1]])])
    check("TopK", [x, ints(0)], [x[:, :0], np.zeros((2, 0), np.int64)])
    check_refused("TopK", [x, ints(5)], "k is 5", outputs=2)


def test_cumulative_axis_is_checked():
    check_refused("CumSum", [noise(3), np.int64(1)], "out of range")


def test_determinants():
    x = np.concatenate([noise(2, 5, 5, dtype=np.float64), np.ones((1, 5, 5))])
    check("Det", [x], np.linalg.det(x))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abc,cbd->da", [(2, 3, 4), (4, 3, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...j -> ...i", [(2, 1, 3, 4), (5, 4)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ij,ji->i", [(2, 3), (3, 2)]),
        ("bij,bij->b", [(2, 1, 3), (1, 4, 3)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ij,k->", [(2, 3), (4,)]),
        ("i,i", [(3,), (3,)]),
        ("iij,jk->ik", [(2, 2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("ij->ij", [(2, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_einsum(equation, shapes, dtype):
    operands = [counting(*shape, dtype=dtype) for shape in shapes]
    check("Einsum", operands, np.einsum(equation, *operands).astype(dtype), equation=equation)


@pytest.mark.parametrize("equation", ["ij", "ij,j->k", "ijk,j", "i.j,j", "ij,j->ii"])
def test_bad_equations_are_refused(equation):
    check_refused("Einsum", [noise(2, 3), noise(3)], "equation", equation=equation)


@pytest.mark.parametrize("length", [1, 2, 7, 12, 16, 25, 31, 37, 74, 400, 512])
def test_fourier_transforms(length):
    def parts(z):
        return np.stack([z.real, z.imag], -1)

    x = noise(2, 12, 2, dtype=np.float64)
    z = x[..., 0] + 1j * x[..., 1]
    check("DFT", [x, np.int64(length)], parts(np.fft.fft(z, length)))
    check("DFT", [x, np.int64(length), np.int64(0)], parts(np.fft.ifft(z, length, 0)), inverse=1)
    check("DFT", [x[..., :1], np.int64(length)], parts(np.fft.rfft(z.real, length)), onesided=1)
    check("DFT", [x, np.int64(length)], np.fft.irfft(z, length)[..., None], onesided=1, inverse=1)


def draw(op, inputs, **attributes):
    model = treadle.compile(single_node_model(op, inputs, constants=list(inputs), **attributes))
    return treadle.Session(model).run({})["y"], treadle.Session(model).run({})["y"]


def test_random_numbers_follow_their_distributions():
    count = 20_000
    normal, _ = draw("RandomNormal", {}, shape=[count], mean=3.0, scale=2.0, seed=1.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    uniform, _ = draw("RandomUniformLike", {"x": np.zeros(count)}, low=-1.0, high=3.0, seed=2.0)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.05)
    flips, _ = draw("Bernoulli", {"p": np.full(count, 0.2)}, seed=3.0)
    assert flips.mean() == pytest.approx(0.2, abs=0.02)
    classes, _ = draw("Multinomial", {"x": np.float32([[0, -np.inf, np.log(3)]])}, sample_size=count, seed=4.0)
    assert np.bincount(classes[0]) / count == pytest.approx([0.25, 0, 0.75], abs=0.02)


def test_only_a_seed_makes_draws_repeat():
    assert np.array_equal(*draw("RandomUniform", {}, shape=[16], seed=0.5))
    assert not np.array_equal(*draw("RandomUniform", {}, shape=[16]))


def test_hardmax_marks_the_first_largest_of_a_long_line():
    x = noise(5, 101)
    x[1, [40, 70]], x[2, 100], x[3, [33, 90]], x[4, 0] = 9, 9, np.nan, np.nan
    check("Hardmax", [x], np.eye(101, dtype=np.float32)[x.argmax(axis=1)])
