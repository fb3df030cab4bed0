"""Each kernel against the reference engine, at the values and sizes where it could go wrong."""

import ml_dtypes
import numpy as np
import pytest
from emulator_controls import Refusal
from onnx import helper

import treadle
from support import assert_close, make_model, operators_of, parse_model, single_node_model

TOLERANCES = {np.float32: 2e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 2e-2}
SPECIAL = [0.0, -0.0, 1e-3, 0.5, -0.5, 1, -1, 1.5, 2, 2.5, -3, 7, -20, 30, 200, -200, np.inf, -np.inf, np.nan]
INTEGER_TYPES = [np.int64, np.int32, np.int8, np.uint8]

each_real_type = pytest.mark.parametrize("dtype", TOLERANCES)


def drawn(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(*values):
    return np.array(values, np.int64)


def both_results(cuda, source, fed):
    expected = treadle.compile(source, engines=["reference"], optimize=False).run(fed)
    session = treadle.Session(cuda.compile_whole(source))
    # The first run launches kernel by kernel, and a GPU's last is the replay of a graph.
    results = []
    for turn in range(2 if cuda.plugin else 3):
        cuda.controls.is_reversed = turn
        results.append(session.run(fed))
    return results, expected


def check(cuda, op, inputs, **options):
    fed = {name: array for name, array in inputs.items() if array is not None}
    results, expected = both_results(cuda, single_node_model(op, inputs, **options), fed)
    for result in results:
        assert_close(result, expected, TOLERANCES.get(next(iter(fed.values())).dtype.type, 0))


def check_each_element(cuda, op, inputs, **options):
    results, expected = both_results(cuda, single_node_model(op, inputs, opset=24, **options), inputs)
    actual, wanted = results[-1]["y"], expected["y"]
    assert actual.dtype == wanted.dtype
    if wanted.dtype.type not in TOLERANCES:
        return np.testing.assert_array_equal(actual, wanted)
    tolerance = TOLERANCES[wanted.dtype.type]
    np.testing.assert_allclose(actual.astype(np.float64), wanted.astype(np.float64), tolerance, tolerance / 100)


def extremes_of(dtype):
    limits = np.iinfo(dtype)
    return np.array([value for value in (limits.min, -7, -2, 0, 1, 3, 100, limits.max) if value >= limits.min], dtype)


@each_real_type
def test_functions_of_one_real_at_special_values(cuda, dtype):
    names = """Neg Abs Sign Relu IsNaN IsInf Reciprocal Sqrt Exp Log Erf Sin Cos Tanh Floor Ceil Round Sigmoid Swish
        HardSigmoid HardSwish LeakyRelu Elu Selu Softplus Softsign Mish Gelu"""
    for op, attributes in [*((name, {}) for name in names.split()), ("Gelu", {"approximate": "tanh"})]:
        print(op)
        check_each_element(cuda, op, {"x": np.array(SPECIAL, dtype)}, **attributes)


@each_real_type
def test_functions_of_two_reals_at_special_values(cuda, dtype):
    values = np.array(SPECIAL, dtype)
    names = "Add Sub Mul Div Max Min Pow PRelu Equal Less LessOrEqual Greater GreaterOrEqual"
    for op, attributes in [*((name, {}) for name in names.split()), ("Mod", {"fmod": 1})]:
        print(op)
        check_each_element(cuda, op, {"a": np.tile(values[:, None], len(values)), "b": values}, **attributes)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_wrap_and_divide_as_in_the_reference(cuda, dtype):
    values = extremes_of(dtype)
    for op in ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        print(op)
        check_each_element(cuda, op, {"a": values[:, None], "b": values[values != 0]})


@pytest.mark.parametrize("source", [*TOLERANCES, *INTEGER_TYPES])
def test_casts(cuda, source):
    values = np.array(SPECIAL, source) if source in TOLERANCES else np.tile(extremes_of(source), 2)
    for target in {*TOLERANCES, *INTEGER_TYPES, np.bool_} - {source}:
        print(target)
        check_each_element(cuda, "Cast", {"x": values}, to=treadle._core.dtype_number(np.dtype(target)))


def test_a_chain_that_reuses_its_steps_is_one_kernel(cuda):
    source = parse_model("""chain (float[n, 5] x, float[5] b, int64[n, 1] k) => (float[n, 5] y) {
        sum = Add(x, b)
        gate = Sigmoid(sum)
        limit = Cast<to = 1>(k)
        is_low = Less(sum, limit)
        gated = Mul(gate, sum)
        y = Where(is_low, gated, gate)
    }""")
    assert operators_of(cuda.compile(source))[-1] == "FusedChain"
    results, expected = both_results(cuda, source, {"x": drawn(3, 5), "b": drawn(5), "k": integers([0], [1], [-1])})
    assert_close(results[-1], expected)


@pytest.mark.parametrize("shape", [(3, 7), (5, 33), (4, 384), (2, 8200), (300, 70)])
@each_real_type
def test_rows_for_each_size_of_team(cuda, shape, dtype):
    x = drawn(*shape, dtype=dtype)
    for axis in (0, 1):
        for op in ("Softmax", "LogSoftmax", "ArgMax"):
            check(cuda, op, {"x": x}, axis=axis)
        for op in ("ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"):
            check(cuda, op, {"x": x}, constants={"axes": integers(axis)})
    check(cuda, "LayerNormalization", {"x": x, "scale": x[0], "bias": x[1]})
    check(cuda, "RMSNormalization", {"x": x, "scale": x[0]})


@pytest.mark.parametrize("axis", [0, 1])
def test_long_lines_with_special_values_in_some_of_their_parts(cuda, axis):
    x = drawn(5, 8300).round(1)
    x[0, :4096] = x[1] = -np.inf
    x[2, 5000] = np.nan
    x[3, -1] = np.inf
    x[4, [7, 4097, 8299]] = 9
    x = x if axis == 1 else x.T.copy()
    for op in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin"):
        check(cuda, op, {"x": x}, axis=axis)
    check(cuda, "ArgMax", {"x": x}, axis=axis, select_last_index=1)
    for op in ("ReduceMean", "ReduceMin", "ReduceL1", "ReduceLogSumExp"):
        check(cuda, op, {"x": x}, constants={"axes": integers(axis)})
    for op in ("ReduceSum", "ReduceProd", "ReduceMax"):
        check(cuda, op, {"x": np.where(x > 0, 1, -1)}, constants={"axes": integers(axis)})


@pytest.mark.parametrize(
    ("op", "min_blocks", "max_blocks"), [("ReduceSum", 64, 999), ("Softmax", 64, 999), ("Tanh", 1, 300)]
)
def test_blocks_share_a_long_line_and_a_thread_of_a_chain_takes_several_elements(emulator, op, min_blocks, max_blocks):
    # So large a tensor is copied without a kernel.
    fed = {"x": np.full(300 << 10, 0.5, np.float32)}
    source = single_node_model(op, fed)
    assert_close(emulator.compile_whole(source).run(fed), treadle.compile(source).run(fed))
    assert min_blocks <= emulator.controls.max_blocks <= max_blocks


@each_real_type
def test_chains_on_rows_of_every_length_modulo_four(cuda, dtype):
    for width in (1, 3, 4, 6, 9):
        x = drawn(3, 2, width, dtype=dtype)
        for other in (x[0, 0], x[:, :, :1], x[:, :1], x[0, 0, :1]):
            check(cuda, "Sub", {"a": x, "b": other[::-1].copy()})
        check(cuda, "Div", {"a": np.arange(9 * width).reshape(9, width), "b": np.arange(1, width + 1)})


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 6, 16])
def test_movement_at_each_alignment(cuda, dtype, width):
    x = np.arange(3 * 5 * width).reshape(3, 5, width).astype(dtype)
    picks = integers([2, -3], [0, 1])
    check(cuda, "Transpose", {"x": x}, perm=[1, 0, 2])
    check(cuda, "Concat", {"a": x, "b": x[..., :1].copy(), "c": x}, axis=2)
    check(cuda, "Split", {"x": x}, outputs=2, constants={"sizes": integers(1, 4)}, axis=1)
    slices = {"starts": integers(-1, 1), "ends": integers(-9, 9), "axes": integers(0, 1), "steps": integers(-2, 1)}
    check(cuda, "Slice", {"x": x}, constants=slices)
    check(cuda, "Gather", {"x": x, "picks": picks}, axis=1)
    check(cuda, "GatherND", {"x": x, "picks": picks})
    check(cuda, "GatherElements", {"x": x, "picks": picks.reshape(2, 2, 1)}, axis=1)
    check(cuda, "Trilu", {"x": x, "diagonal": np.array(-1)}, upper=0)
    for mode in ("constant", "reflect", "edge", "wrap"):
        check(cuda, "Pad", {"x": x}, constants={"pads": integers(2, 3, 0, 0, 1, 0)}, mode=mode)


@pytest.mark.parametrize(
    ("a", "b"),
    [((1, 384), (384, 40)), ((2, 33, 19), (19, 37)), ((2, 1, 5, 7), (3, 7, 9)), ((7,), (4, 7, 3)), ((3, 0), (0, 4))],
)
@each_real_type
def test_matrix_products(cuda, a, b, dtype):
    check(cuda, "MatMul", {"a": drawn(*a, dtype=dtype), "b": drawn(*b, dtype=dtype)})


def check_layer(cuda, rows, depth, columns, dtype, transposed=0):
    fed = {"x": drawn(rows, depth, dtype=dtype), "residual": drawn(rows, columns, dtype=dtype)}
    weights = drawn(depth, columns, dtype=dtype)
    constants = {"w": weights.T.copy() if transposed else weights, "bias": drawn(columns, dtype=dtype)}
    nodes = [
        helper.make_node("Gemm", ["x", "w", "bias"], ["product"], transB=transposed),
        helper.make_node("Add", ["product", "residual"], ["y"]),
    ]
    model = cuda.compile_whole(make_model(nodes, fed, ["y"], constants))
    x, residual, weights, bias = (part.astype(np.float64) for part in (*fed.values(), weights, constants["bias"]))
    assert_close(model.run(fed)["y"], (x @ weights + bias + residual).astype(dtype), TOLERANCES[dtype])


AWKWARD_LAYERS = [(5, 1, 8), (7, 16, 1), (1, 1, 1), (33, 19, 37), (65, 40, 132)]


@each_real_type
def test_awkward_layers_with_a_bias(cuda, dtype):
    for sizes in AWKWARD_LAYERS:
        check_layer(cuda, *sizes, dtype)


@each_real_type
def test_a_layer_of_over_two_million_rows(gpu, dtype):
    check_layer(gpu, 2_200_000, 8, 8, dtype)


@pytest.mark.parametrize("refusal", list(Refusal)[:-1], ids=lambda refusal: refusal.name)
@each_real_type
def test_our_own_gemm_runs_where_cublas_has_no_algorithm(emulator, controls, refusal, dtype):
    controls.gemm_refusal = refusal
    for sizes in AWKWARD_LAYERS:
        check_layer(emulator, *sizes, dtype, transposed=refusal % 2)
    check(emulator, "MatMul", {"a": drawn(2, 1, 5, 7, dtype=dtype), "b": drawn(3, 7, 9, dtype=dtype)})
    assert controls.library_gemms == 0


def test_cublas_chooses_for_the_true_shape_where_its_usual_algorithm_cannot_run_it(emulator, controls):
    controls.gemm_refusal = Refusal.other_shape_not_supported
    check_layer(emulator, 4, 4, 4, np.float32)
    assert controls.library_gemms == 1


def test_cublas_gets_the_workspace_that_nvidia_advises(emulator, controls):
    check_layer(emulator, 4, 4, 4, np.float32)
    assert controls.gemm_workspace_bytes == 32 << 20
    check(emulator, "Conv", {"x": drawn(1, 2, 5, 5)}, constants={"w": drawn(3, 2, 3, 3)})
    assert controls.library_gemms == 3 and controls.gemm_workspace_bytes == 32 << 20


def test_float32_is_not_rounded_to_tf32_unless_that_is_asked_for(cuda):
    """TF32 keeps 10 bits of the fraction."""
    a = np.full((256, 256), 1 + 2.0**-13, np.float32)
    fed = {"a": a, "b": np.eye(256, dtype=np.float32)}
    source = single_node_model("MatMul", fed)
    np.testing.assert_array_equal(cuda.compile(source).run(fed)["y"], a)
    np.testing.assert_array_equal(cuda.compile(source, {"tf32": True}).run(fed)["y"], np.ones_like(a))


@pytest.mark.parametrize(
    ("op", "image", "filters", "attributes"),
    [
        ("Conv", (2, 3, 17, 15), (8, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ("Conv", (1, 16, 9, 9), (24, 16, 3, 3), {"dilations": [2, 1], "auto_pad": "SAME_LOWER"}),
        ("Conv", (2, 8, 5, 5), (8, 1, 3, 3), {"group": 8, "pads": [1, 0, 1, 2]}),
        ("Conv", (1, 4, 4, 5, 6), (3, 4, 2, 2, 2), {}),
        ("ConvTranspose", (1, 4, 5, 5), (4, 3, 3, 3), {"strides": [2, 2], "output_padding": [1, 0], "group": 2}),
        ("ConvTranspose", (1, 4, 5, 4), (4, 3, 3, 2), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", (2, 2, 5), (2, 3, 3), {"strides": [3], "dilations": [2], "output_shape": [14]}),
    ],
)
@each_real_type
def test_convolutions(cuda, op, image, filters, attributes, dtype):
    check(cuda, op, {"x": drawn(*image, dtype=dtype)}, constants={"w": drawn(*filters, dtype=dtype)}, **attributes)


def test_a_convolution_too_large_for_one_pass_of_im2col(cuda):
    inputs = {"x": drawn(3, 32, 230, 230), "w": drawn(16, 32, 3, 3)}
    source = single_node_model("Conv", inputs, constants=["w"])
    fed = {"x": inputs["x"]}
    assert_close(cuda.compile_whole(source).run(fed), treadle.compile(source).run(fed))


@pytest.mark.parametrize(
    ("queries", "keys", "size", "value_size"),
    [(1, 130, 64, 64), (17, 17, 32, 32), (35, 65, 128, 128), (5, 64, 7, 40), (8, 260, 256, 250), (9, 129, 2, 1)],
)
@each_real_type
def test_attention_across_the_edges_of_its_tiles(cuda, queries, keys, size, value_size, dtype):
    operands = {
        "q": drawn(2, 4, queries, size, dtype=dtype),
        "k": drawn(2, 2, keys, size, dtype=dtype),
        "v": drawn(2, 2, keys, value_size, dtype=dtype)[::-1].copy(),
    }
    hidden = drawn(2, 1, queries, keys) > 0
    hidden[0, 0, 0] = False
    check(cuda, "Attention", operands, is_causal=1, softcap=3.0)
    check(cuda, "Attention", operands | {"mask": hidden})
    check(cuda, "Attention", operands | {"mask": drawn(queries, keys, dtype=dtype)})


def test_blocks_share_the_keys_of_a_long_cache(emulator, controls):
    keys = drawn(1, 1, 20_000, 16)
    check(emulator, "Attention", {"q": drawn(1, 3, 1, 16), "k": keys, "v": keys[:, :, ::-1].copy()})
    assert controls.max_blocks > 100


def test_what_a_mask_hides_in_a_whole_split_of_the_keys_is_dropped(cuda):
    q, k, v = drawn(1, 2, 1, 8), drawn(1, 1, 300, 8), drawn(1, 1, 300, 8)[..., ::-1].copy()
    mask = np.arange(300) >= 140
    source = single_node_model("Attention", {"q": q, "k": k, "v": v, "mask": mask[None]})
    fed = {"q": q, "k": k, "v": v, "mask": mask[None]}
    expected = treadle.compile(source).run(fed)
    k[:, :, ~mask] = v[:, :, ~mask] = np.nan
    assert_close(cuda.compile_whole(source).run(fed), expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@each_real_type
def test_rotary_embedding_is_one_kernel_that_checks_its_positions(cuda, interleaved, dtype):
    tables = {"cos": np.cos(drawn(9, 3)).astype(dtype), "sin": np.sin(drawn(9, 3)).astype(dtype)}
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 6, "num_heads": 3}
    for x in (drawn(2, 3, 4, 8, dtype=dtype), drawn(2, 4, 24, dtype=dtype)):
        fed = {"x": x, **tables, "positions": integers([8, 0, 3, 3])}
        check(cuda, "RotaryEmbedding", fed, **settings)
    model = cuda.compile(single_node_model("RotaryEmbedding", fed, **settings))
    assert operators_of(model) == ["RotaryEmbedding"]
    with pytest.raises(treadle.KernelError, match="index 9 is out of range"):
        model.run(fed | {"positions": integers([9, 0, 3, 3])})
