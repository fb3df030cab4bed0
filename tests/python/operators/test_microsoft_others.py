"""The com.microsoft operators outside the common families, and those that ONNX withdrew, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

import treadle
from support import operators_of, single_node_model
from support.oracles import check_operator, refusal_of

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")

check = partial(check_operator, domain="com.microsoft", opset=21)

TEXTS = np.array([["The cat's  naïve, a b", ""], ["x;yz 12", ";"]], object)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": "c|cat|[^ ]ï", "mincharnum": 2},
        {"separators": [" ", "[;,]"]},
        {"separators": [" +"], "mincharnum": 3},
        {"separators": [""]},
    ],
    ids=str,
)
def test_tokenizer(attributes, mark):
    for texts in (TEXTS, TEXTS[0]):
        check("Tokenizer", {"x": texts}, **{"mark": mark, "mincharnum": 1, "pad_value": "#"} | attributes)


@pytest.mark.parametrize(
    ("attributes", "message"), [({}, "either separators or"), ({"tokenexp": "("}, "not one of RE2")]
)
def test_a_tokenizer_needs_a_valid_pattern(attributes, message):
    assert message in refusal_of("Tokenizer", {"x": TEXTS}, domain="com.microsoft", **attributes)


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
@pytest.mark.parametrize(("depth", "columns"), [(64, 32), (21, 5)])
def test_product_with_bitsandbytes_weights(array, kind, depth, columns):
    count = depth * columns
    inputs = {"a": array(2, 3, depth), "b": array(-(-count // 2), dtype=np.uint8), "scales": array(-(-count // 16))}
    check("MatMulBnb4", inputs, constants=["b", "scales"], K=depth, N=columns, block_size=16, quant_type=kind)


@pytest.mark.parametrize("op", ["com.microsoft.MatMulBnb4", "BlockQuantizedMatMul"])
@pytest.mark.parametrize("wrong", [{"block_size": 0}, {"K": 0}, {"K": 2**62}, {"N": -1}], ids=str)
def test_quantised_weights_are_checked_though_the_rank_of_the_input_is_unknown(op, wrong):
    graph = treadle.GraphBuilder()
    attributes = {"K": 16, "N": 4, "block_size": 16} | ({"quant_type": 0} if "Bnb" in op else {"bits": 4}) | wrong
    x = graph.input("x", np.float32, None)
    with pytest.raises(treadle.ModelError, match=f"{next(iter(wrong))} is"):
        graph.output("y", graph.add(op, x, np.zeros(32, np.uint8), np.ones(4, np.float32), **attributes))
        treadle.compile(graph)


def test_large_bitsandbytes_weights_are_decoded_when_compiling(array):
    inputs = {"a": array(2, 1024), "b": array(2**19, dtype=np.uint8), "scales": array(2**14)}
    attributes = {"K": 1024, "N": 1024, "block_size": 64, "quant_type": 1}
    model = single_node_model("MatMulBnb4", inputs, constants=["b", "scales"], domain="com.microsoft", **attributes)
    assert operators_of(treadle.compile(model)) == ["FusedLinear"]


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(array, metric):
    check("CDist", {"a": array(3, 4), "b": array(5, 4)}, metric=metric)


def test_operators_that_the_default_domain_has_too(array):
    x = array(2, 3, 4, 5)
    check("Trilu", {"x": x, "k": np.array(1)}, upper=0)
    check("GatherND", {"x": x, "indices": np.int32([[1, 2], [0, 0]])})
    check("ExpandDims", {"x": x, "axis": np.array(-2, np.int32)})
    check("Range", {"start": np.array(2), "limit": np.array(6)})
    check("GridSample", {"x": x, "grid": array(2, 3, 3, 2)}, mode="bilinear")
    check("TransposeMatMul", {"a": x, "b": x}, transB=1, alpha=0.5)
    check("NhwcMaxPool", {"x": array(1, 6, 5, 3, dtype=np.uint8)}, kernel_shape=[3, 2], strides=[2, 1])


def test_layers_with_a_state(array):
    inputs = {"x": array(2, 4, 5), "w": array(4, 1, 3), "bias": array(4), "past": array(2, 4, 2)}
    check("CausalConvWithState", inputs, outputs=2, activation="silu", ndim=1)
    inputs = {"q": array(2, 3, 8), "k": array(2, 3, 8), "v": array(2, 3, 8), "past": array(2, 2, 4, 4)}
    inputs |= {"decay": array.between(-1, 0, 2, 3, 2), "beta": array.between(0, 1, 2, 3, 2)}
    check("LinearAttention", inputs, outputs=2, q_num_heads=2, kv_num_heads=2)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("MeanVarianceNormalization", {"across_channels": 1, "normalize_variance": 1}),
        ("MeanVarianceNormalization", {"across_channels": 0, "normalize_variance": 0}),
    ],
    ids=str,
)
def test_withdrawn_operators(array, op, attributes):
    check_operator(op, {"x": array(2, 3, 5, 6)}, opset=8, **attributes)


def test_the_withdrawn_dynamic_slice(array):
    inputs = {"x": array(3, 5), "starts": np.int64([1]), "ends": np.int64([-1]), "axes": np.int64([1])}
    check_operator("DynamicSlice", inputs, opset=9)
