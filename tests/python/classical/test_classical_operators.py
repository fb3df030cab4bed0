"""The operators of ai.onnx.ml other than trees, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import treadle
from support import assert_close, assert_outputs_close, make_model, single_node_model


def reals(count, seed=0):
    return np.random.default_rng([count, seed]).standard_normal(count).tolist()


X = np.float32(reals(28)).reshape(7, 4)
COUNTS = np.arange(28).reshape(7, 4) % 5
WORDS = np.array([["a", "b"], ["?", "a"]], object)
NAMED = {"classlabels_strings": ["x", "y", "z"]}
LINEAR = {"coefficients": reals(12), "intercepts": reals(3)}
VECTORS = {"support_vectors": reals(24), "kernel_params": [0.3, 0.5, 3.0]}
THREE_CLASSES = VECTORS | NAMED | {"vectors_per_class": [1, 3, 2], "coefficients": reals(12), "rho": reals(3)}
TWO_CLASSES = VECTORS | {
    "classlabels_ints": [4, 9],
    "vectors_per_class": [2, 4],
    "coefficients": reals(6),
    "rho": [0.1],
}

NODES = [
    ("Scaler", X, {"offset": reals(4), "scale": reals(4, 1)}),
    ("Scaler", COUNTS, {"offset": [1.5], "scale": [2.0]}),
    ("Scaler", X.astype(np.float64), {"offset": reals(4), "scale": reals(4, 1)}),
    ("Binarizer", X, {"threshold": 0.2}),
    ("Imputer", np.where(X > 0, X, np.nan), {"imputed_value_floats": reals(4), "replaced_value_float": np.nan}),
    ("Imputer", COUNTS, {"imputed_value_int64s": [2**60 + 1], "replaced_value_int64": 3}),
    *(("Normalizer", np.vstack([X, X[:1] * 0]), {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", COUNTS[0], {"norm": "L1"}),
    ("CategoryMapper", WORDS, {"cats_strings": ["a", "b"], "cats_int64s": [5, 3], "default_int64": -7}),
    ("CategoryMapper", COUNTS, {"cats_strings": ["a", "b"], "cats_int64s": [4, 3]}),
    ("LabelEncoder", WORDS, {"keys_strings": ["a", "b"], "values_floats": [0.5, 2.0], "default_float": 9.0}),
    ("LabelEncoder", np.float32(COUNTS), {"keys_floats": [1.0, 0.0], "values_strings": ["one", "zero"]}),
    ("OneHotEncoder", WORDS, {"cats_strings": ["b", "a"]}),
    ("OneHotEncoder", np.float32(COUNTS), {"cats_int64s": [4, 0, 2]}),
    ("ZipMap", X, {"classlabels_int64s": [3, 1, 4, 5]}),
    ("ZipMap", X[0, :3], NAMED),
    ("LinearRegressor", X, LINEAR | {"targets": 3}),
    ("LinearRegressor", X[0], {"coefficients": reals(4)}),
    *(
        ("LinearClassifier", X, LINEAR | NAMED | {"post_transform": transform})
        for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ),
    ("LinearClassifier", COUNTS, LINEAR | {"classlabels_ints": [7, 8, 9]}),
    *(
        ("SVMRegressor", X, VECTORS | {"kernel_type": kind, "n_supports": 6, "coefficients": reals(6), "rho": [0.2]})
        for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ),
    ("SVMRegressor", X, {"coefficients": reals(4), "rho": [0.2], "one_class": 1, "kernel_params": [0.0] * 3}),
    ("SVMClassifier", X, THREE_CLASSES | {"kernel_type": "RBF"}),
    ("SVMClassifier", X, THREE_CLASSES | {"kernel_type": "POLY", "prob_a": reals(3, 1), "prob_b": reals(3, 2)}),
    ("SVMClassifier", X, TWO_CLASSES | {"kernel_type": "RBF"}),
    ("SVMClassifier", X, TWO_CLASSES | {"kernel_type": "RBF", "prob_a": [-1.5], "prob_b": [0.1]}),
    ("SVMClassifier", X, NAMED | {"coefficients": reals(12), "rho": reals(3), "kernel_params": [0.0] * 3}),
]


def classical_model(op, inputs, **attributes):
    outputs = 2 if op.endswith("Classifier") else 1
    return single_node_model(op, inputs, outputs=outputs, domain="ai.onnx.ml", dynamic=True, **attributes)


@pytest.mark.parametrize(("op", "x", "attributes"), NODES, ids=[op for op, _, _ in NODES])
def test_a_node_matches_onnx_runtime(op, x, attributes):
    source = classical_model(op, {"x": x}, **attributes)
    assert_outputs_close(treadle.compile(source), source, {"x": x})


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", {"x": X, "columns": np.array([[3], [0]])}, {}),
        ("ArrayFeatureExtractor", {"x": WORDS[0], "columns": np.array([1, 1, 0])}, {}),
        ("FeatureVectorizer", {"a": X, "b": X * 2}, {"inputdimensions": [3, 6]}),
    ],
)
def test_a_node_of_several_inputs_matches_onnx_runtime(op, inputs, attributes):
    source = classical_model(op, inputs, **attributes)
    assert_outputs_close(treadle.compile(source), source, inputs)


@pytest.mark.parametrize("x", [WORDS, COUNTS])
def test_the_first_label_encoder_maps_both_ways(x):
    source = classical_model("LabelEncoder", {"x": x}, classes_strings=["b", "a"], default_int64=-1, default_string="-")
    source.opset_import[1].version = 1
    expected = np.array([[1, 0], [-1, 1]]) if x is WORDS else np.array(list("ba---"), object)[x]
    assert_close(treadle.compile(source).run({"x": x})["y"], expected)


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("DictVectorizer", {"b": 1.5, "?": 3.0, "a": -1.0}, {"string_vocabulary": ["a", "c", "b"]}),
        ("DictVectorizer", {7: 1.5}, {"int64_vocabulary": [1, 7]}),
        ("CastMap", {4: 1.5, 1: -2.5}, {}),
        ("CastMap", {4: 1.5, 1: -2.5}, {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 6}),
    ],
)
def test_a_map_input_matches_onnx_runtime(op, x, attributes):
    keys = TensorProto.STRING if "string_vocabulary" in attributes else TensorProto.INT64
    declared = helper.make_map_type_proto(keys, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    source = make_model([node], [helper.make_value_info("x", declared)], ["y"])
    assert_outputs_close(treadle.compile(source), source, {"x": x})


def test_probit_inverts_the_normal_distribution():
    x = np.array([[1e-30], [0.025], [0.5], [0.841344746]])
    source = classical_model("LinearRegressor", {"x": x}, coefficients=[1.0], post_transform="PROBIT")
    assert_close(treadle.compile(source).run({"x": x})["y"], np.float32([[-11.464025], [-1.959964], [0], [1]]), 1e-6)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        ("Scaler", X, {"scale": reals(3)}, r"cannot broadcast \[7, 4\] with \[3\]"),
        ("LinearRegressor", X, {"coefficients": reals(5)}, "coefficients for 5 features, but its input has 4"),
        ("LinearClassifier", X, LINEAR, "no class labels"),
        ("LinearClassifier", X, LINEAR | NAMED | {"post_transform": "TANH"}, "post_transform must be"),
        ("SVMClassifier", X, THREE_CLASSES | {"rho": [0.0]}, "do not fit 3 classes"),
        ("LabelEncoder", X, {"keys_strings": ["a"], "values_floats": [1.0]}, "keys are string"),
        ("OneHotEncoder", WORDS, {"cats_strings": ["a", "b"], "zeros": 0}, r'"\?" is not one of its categories'),
        ("ZipMap", X, NAMED, "has 3 labels"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(op, x, attributes, message):
    with pytest.raises(treadle.Error, match=message):
        treadle.compile(classical_model(op, {"x": x}, **attributes)).run({"x": x})
