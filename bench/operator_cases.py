"""Each operator on large inputs, in the element types that models use it with.

A case is one node in ONNX's text syntax. The names of its operands say what they hold, and `T` is the type under test.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Array = np.typing.NDArray[Any]

FLOAT = ["float32"]
REALS = ["float32", "float64"]
FLOATS = ["float16", *REALS]
SIGNED = [*FLOATS, "int8", "int16", "int32", "int64"]
INTEGERS = ["uint8", "int16", "int32", "uint32", "int64"]
NUMBERS = [*SIGNED, "uint8", "uint16", "uint32"]
MOVED = ["uint8", "float16", "float32", "int64"]
WORDS = [f"w{index}" for index in range(50_000)]


def numbers(dtype: str, *shape: int) -> Array:
    """Floats from 0.1 to 0.9, or integers from 1 to 9, which are in every operator's domain."""
    uniform = np.random.default_rng(shape).uniform(0.1, 0.9, shape)
    return (uniform if "float" in dtype else uniform * 10).astype(dtype)


def below(limit: int, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(0, limit, shape)


def _typed(*shape: int) -> Callable[[str], Array]:
    return lambda dtype: numbers(dtype, *shape)


def _boxes() -> Array:
    corners = numbers("float32", 1, 3000, 2) * 100
    return np.concatenate([corners, corners + 5], -1)


INPUTS: dict[str, Callable[[str], Array]] = {
    "x": _typed(512, 1024),
    "other": lambda dtype: numbers(dtype, 1024, 512).reshape(512, 1024),
    "above_one": lambda dtype: numbers(dtype, 512, 1024) + 1,
    "square": _typed(256, 256),
    "squares": _typed(2000, 8, 8),
    "narrow": _typed(100_000, 2),
    "features": _typed(5000, 64),
    "image": _typed(1, 32, 96, 96),
    "grey": _typed(1, 1, 512, 512),
    "volume": _typed(1, 16, 24, 24, 24),
    "spectra": _typed(1, 514, 200),
    "signal": _typed(1, 32_000, 1),
    "signals": _typed(128, 1024, 1),
    "steps": _typed(50, 8, 128),
    "columns": _typed(1, 144, 4096),
    "depthwise": _typed(32, 1, 3, 3),
    "offsets": _typed(1, 18, 96, 96),
    "grid": _typed(1, 96, 96, 2),
    "affine": _typed(4, 2, 3),
    "updates": _typed(2000, 1024),
    "scores": _typed(1, 2, 3000),
    "scale": lambda _: np.array(0.01, np.float32),
    "flags": lambda _: below(2, 512, 1024) > 0,
    "more_flags": lambda _: below(2, 1024, 512).reshape(512, 1024) > 0,
    "row_flags": lambda _: below(2, 512) > 0,
    "rows": lambda _: below(512, 2000),
    "row_list": lambda _: below(512, 2000, 1),
    "places": lambda _: below(512, 512, 1024),
    "pooled_places": lambda _: np.arange(32 * 96 * 96).reshape(1, 32, 96, 96) * 4,
    "tokens": lambda _: below(200, 1, 20_000),
    "boxes": lambda _: _boxes(),
    "regions": lambda _: _boxes()[0, :50] * np.float32(0.9),
    "numbered_regions": lambda _: np.pad(_boxes()[0, :50] * np.float32(0.9), [(0, 0), (1, 0)]),
    "words": lambda _: np.array(WORDS, object)[below(len(WORDS), 2000)],
}
CONSTANTS: dict[str, Callable[[str], Any]] = {
    "matrix": _typed(1024, 256),
    "bytes": lambda _: numbers("int8", 1024, 256),
    "filters": _typed(32, 32, 3, 3),
    "byte_filters": lambda _: numbers("uint8", 32, 32, 3, 3),
    "filters_3d": _typed(16, 16, 3, 3, 3),
    "doubling": _typed(64, 1, 3, 3),
    "each": _typed(32, 1, 4, 4),
    "wide_window": _typed(32, 1, 9, 9),
    "basis": _typed(514, 1, 512),
    "gains": _typed(32),
    "row": _typed(1024),
    "window": _typed(512),
    "lstm": lambda dtype: numbers(dtype, 1, 512, 128) / 100,
    "gru": lambda dtype: numbers(dtype, 1, 384, 128) / 100,
    "two": lambda dtype: np.array(2, dtype),
    "zero": lambda dtype: np.zeros((), dtype),
    "step": lambda _: np.float32(0.01),
    "off_on": lambda dtype: np.array([0, 1], dtype),
    "doubled": lambda _: np.array([1, 1, 2, 2], np.float32),
    "first_images": lambda _: np.zeros(50, np.int64),
    "overlap": lambda _: np.array([0.5], np.float32),
}
INTEGER_CONSTANTS = {
    "first": [0], "last": [-1], "axis": 1, "ten": [10], "count": 64, "hop": 128, "thousand": [1000], "twos": [2],
    "margins": [1, 2, 3, 4], "repeats": [2, 2], "batches": [4, 512, 1024], "image_size": [64, 64],
    "block": [3, 3], "grid_size": [4, 1, 128, 128], "some": list(range(0, 64, 3)),
}  # fmt: skip


def _each(names: str, operands: str, dtypes: list[str]) -> list[tuple[str, list[str]]]:
    return [(f"{name}({operands})", dtypes) for name in names.split()]


def _listed(values: Any) -> str:
    return f"[{', '.join(f'{value:.3f}' for value in np.ravel(values))}]"


_ML = "ai.onnx.ml."
_SAME = "pads = [1, 1, 1, 1]"
_UNARY = """Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
LeakyRelu Log Mish Reciprocal Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
_LINES: list[tuple[str, list[str]]] = [
    *_each(_UNARY, "x", REALS),
    ("Acosh(above_one)", FLOAT),
    *_each("Abs Neg Relu Sign", "x", SIGNED),
    *_each("Add Sub Mul Div Max Min Equal Less", "x, other", NUMBERS),
    *_each("Greater GreaterOrEqual LessOrEqual Sum Mean PRelu Mod<fmod=1>", "x, other", FLOAT),
    ("Pow(x, two)", [*REALS, "int32", "int64"]),
    ("Pow(x, other)", FLOAT),
    *_each("Mod BitwiseAnd BitwiseOr BitwiseXor", "x, other", INTEGERS),
    ("BitwiseNot(x)", INTEGERS),
    ('BitShift<direction = "LEFT">(x, two)', ["uint8", "uint32", "uint64"]),
    *_each("And Or Xor", "flags, more_flags", FLOAT),
    ("Not(flags)", FLOAT),
    ("Where(flags, x, other)", MOVED),
    ("Clip(x, zero, two)", NUMBERS),
    *_each("Cast<to=1> Cast<to=7> Cast<to=10>", "x", ["uint8", "int32", "float64"]),
    *_each(_REDUCTIONS, "x, last", [*REALS, "int32"]),
    # On long rows of integers, ONNX Runtime's results of these two are others than the specification's.
    *_each("ReduceLogSumExp ReduceProd", "x, last", REALS),
    ("ReduceProd(narrow, last)", ["int32"]),
    *_each("ReduceMax ReduceSum", "x, first", [*REALS, "uint8", "int64"]),
    *_each("ArgMax<axis=1> ArgMin", "x", [*REALS, "uint8", "int32"]),
    *_each("Softmax LogSoftmax Hardmax LpNormalization EyeLike Trilu NonZero Transpose", "x", REALS),
    ("TopK(x, ten) -> 2", [*REALS, "int64"]),
    ("CumSum(x, axis)", [*REALS, "int64"]),
    ("LayerNormalization(x, row)", FLOATS),
    ("RMSNormalization(x, row)", FLOAT),
    ("BatchNormalization(image, gains, gains, gains, gains)", REALS),
    ("InstanceNormalization(image, gains, gains)", FLOAT),
    ("GroupNormalization<num_groups = 4>(image, gains, gains)", FLOAT),
    *_each("LRN<size=5> MeanVarianceNormalization GlobalAveragePool GlobalMaxPool GlobalLpPool", "image", FLOAT),
    ("MatMul(x, matrix)", [*FLOATS, "int32", "int64"]),
    ("Gemm<transB = 1>(square, square)", REALS),
    ('Einsum<equation = "ij,jk->ik">(square, square)', [*REALS, "int32"]),
    ('Einsum<equation = "bii->bi">(squares)', FLOAT),
    ("Det(squares)", FLOAT),
    ("MatMulInteger(x, bytes)", ["uint8", "int8"]),
    (f"ConvInteger<{_SAME}>(image, byte_filters)", ["uint8"]),
    (f"Conv<{_SAME}>(image, filters)", ["float16", "float32"]),
    ("Conv(volume, filters_3d)", FLOAT),
    *_each(f"Conv<group=32,{_SAME.replace(' ', '')}>", "image, doubling", FLOAT),
    ("Conv<group = 32>(image, depthwise)", FLOAT),
    ("Conv<group = 32>(image, wide_window)", FLOAT),
    ("ConvTranspose<strides = [2, 2]>(image, filters)", FLOAT),
    ("ConvTranspose<group = 32, strides = [2, 2]>(image, each)", FLOAT),
    ("ConvTranspose<strides = [128]>(spectra, basis)", FLOAT),
    (f"DeformConv<{_SAME}>(image, filters, offsets)", FLOAT),
    ("MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(image)", [*REALS, "uint8"]),
    *_each("MaxPool<kernel_shape=[3,3]> AveragePool<kernel_shape=[3,3]>", "grey", FLOAT),
    *_each("AveragePool<kernel_shape=[3,3]> LpPool<kernel_shape=[3,3]>", "image", FLOAT),
    ("MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(image, pooled_places)", FLOAT),
    ("MaxRoiPool<pooled_shape = [7, 7]>(image, numbered_regions)", FLOAT),
    ("RoiAlign<output_height = 7, output_width = 7>(image, regions, first_images)", FLOAT),
    ("NonMaxSuppression(boxes, scores, thousand, overlap)", FLOAT),
    *_each('Resize Resize<mode="linear">', "image, , doubled", ["float32", "uint8"]),
    ('Resize<mode = "cubic">(image, , doubled)', FLOAT),
    ("GridSample(image, grid)", FLOAT),
    ("AffineGrid(affine, grid_size)", FLOAT),
    (f"Col2Im<{_SAME}>(columns, image_size, block)", FLOAT),
    *_each("DepthToSpace<blocksize=2> SpaceToDepth<blocksize=2>", "image", FLOAT),
    ("DFT(signals)", FLOAT),
    ("STFT(signal, hop, window)", FLOAT),
    ("LSTM<hidden_size = 128>(steps, lstm, lstm)", FLOAT),
    ('LSTM<hidden_size = 128, activations = ["HardSigmoid", "Tanh", "Tanh"], activation_alpha = [0.2], activation_beta = [0.5]>(steps, lstm, lstm)', FLOAT),  # noqa: E501
    ("GRU<hidden_size = 128>(steps, gru, gru)", FLOAT),
    ("Attention<q_num_heads = 2, kv_num_heads = 2>(steps, steps, steps)", FLOAT),
    *_each("QuantizeLinear QuantizeLinear<output_dtype=5>", "x, step", FLOAT),
    ("QuantizeLinear(x, scale)", FLOAT),
    ("DynamicQuantizeLinear(x) -> 3", FLOAT),
    *[(f"DequantizeLinear(x, {scale})", ["uint8", "int16"]) for scale in ("step", "scale")],
    ("com.microsoft.CDist(square, square)", REALS),
    ("Concat<axis = 1>(x, other)", MOVED),
    ("Concat<axis = 1>(narrow, narrow, narrow)", MOVED),
    ("Split<axis = 1, num_outputs = 2>(x) -> 2", MOVED),
    ("Slice(x, first, thousand, last, twos)", MOVED),
    *_each('Pad Pad<mode="reflect">', "x, margins", ["uint8", "float32"]),
    ("Tile(x, repeats)", MOVED),
    ("Expand(x, batches)", MOVED),
    *_each("Gather Gather<axis=1>", "x, rows", MOVED),
    ("GatherElements(x, places)", MOVED),
    ("GatherND(x, row_list)", MOVED),
    ('ScatterElements<reduction = "add">(x, places, other)', FLOAT),
    ('ScatterND<reduction = "add">(x, row_list, updates)', FLOAT),
    ("Compress<axis = 0>(x, row_flags)", FLOAT),
    ("OneHot(tokens, count, off_on)", FLOAT),
    ("Unique(tokens)", FLOAT),
    *_each("RandomNormalLike RandomUniformLike Bernoulli", "x", FLOAT),
    (f"{_ML}Scaler<offset = [0.5], scale = [2.0]>(features)", FLOAT),
    *_each(f"{_ML}Normalizer {_ML}Binarizer", "features", FLOAT),
    (f"{_ML}Imputer<imputed_value_floats = [0.5]>(features)", FLOAT),
    (f"{_ML}ArrayFeatureExtractor(features, some)", FLOAT),
    (f"{_ML}LinearRegressor<targets = 4, coefficients = {_listed(numbers('float32', 256))}>(features)", FLOAT),
    (f"{_ML}LinearClassifier<classlabels_ints = [0, 1, 2, 3], coefficients = {_listed(numbers('float32', 256))}, intercepts = [0.1, 0.2, 0.3, 0.4]>(features) -> 2", FLOAT),  # noqa: E501
    (f'{_ML}SVMRegressor<kernel_type = "RBF", kernel_params = [0.1, 0.0, 3.0], n_supports = 50, rho = [0.1], coefficients = {_listed(numbers("float32", 50))}, support_vectors = {_listed(numbers("float32", 50, 64))}>(features)', FLOAT),  # noqa: E501
    (f"{_ML}OneHotEncoder<cats_int64s = {list(range(200))}>(tokens)", FLOAT),
    (f"{_ML}LabelEncoder<keys_strings = {WORDS}, values_int64s = {list(range(len(WORDS)))}>(words)".replace("'", '"'), FLOAT),  # noqa: E501
    (f'TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, ngram_counts = [0], ngram_indexes = {list(range(200))}, pool_int64s = {list(range(200))}>(tokens)', FLOAT),  # noqa: E501
]  # fmt: skip


@dataclass(frozen=True)
class OperatorCase:
    line: str
    dtype: str

    @property
    def title(self) -> str:
        """Without the long lists among its attributes."""
        line = re.sub(r"\[[^]]{30,}]", "[...]", self.line.partition(" -> ")[0].removeprefix(_ML))
        return f"{line}, {self.dtype}"

    @property
    def is_random(self) -> bool:
        return self.line.startswith(("Random", "Bernoulli"))

    @property
    def tolerance(self) -> float:
        """As a share of the largest output. ONNX Runtime rounds an interpolated byte down, and 8 is the largest."""
        return 1 / 8 + 2e-3 if self.line.startswith("Resize") and self.dtype == "uint8" else 2e-3

    def build(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        call, _, count = self.line.partition(" -> ")
        outputs = [f"y{index}" for index in range(int(count or 1))]
        node = onnx.parser.parse_node(f"{', '.join(outputs)} = {call}")
        feed = {name: INPUTS[name](self.dtype) for name in node.input if name in INPUTS}
        constants = [
            numpy_helper.from_array(
                np.asarray(CONSTANTS[name](self.dtype) if name in CONSTANTS else INTEGER_CONSTANTS[name]), name
            )
            for name in sorted(set(node.input) - {"", *feed})
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        graph = helper.make_graph(
            [node], "case", inputs, [*map(helper.make_empty_tensor_value_info, outputs)], constants
        )
        opsets = [helper.make_opsetid(*pair) for pair in [("", 23), ("ai.onnx.ml", 3), ("com.microsoft", 1)]]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11), feed


CASES = [OperatorCase(line, dtype) for line, dtypes in _LINES for dtype in dtypes]
