"""Random forests, on both engines, against ONNX Runtime and ONNX's reference."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import treadle
from support import assert_close, engines_of, run_onnxruntime, single_node_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Thresholds and features come from one short list, so that they are often equal.
LEVELS = [-np.inf, -1.5, -0.0, 0.0, 0.1, 1.0, 2.0, np.inf]
FEATURES = 5


def samples(count, dtype=np.float32):
    levels = [-2, 0, 1, 2] if np.issubdtype(dtype, np.integer) else [*LEVELS, np.nan]
    return np.random.default_rng(count).choice(levels, (count, FEATURES)).astype(dtype)


def trees_by_id(prefix, columns, *, trees=11, depth=9, least_weight=-1.0):
    random = np.random.default_rng(trees)
    lists = defaultdict(list)

    def add(group, **entries):
        for name, value in entries.items():
            lists[f"{group}_{name}"].append(value)

    def grow(tree, ids, node, level):
        is_leaf = level == depth or random.random() < 0.2
        children = (0, 0) if is_leaf else (next(ids), next(ids))
        add("nodes", treeids=tree, nodeids=node, truenodeids=children[0], falsenodeids=children[1])
        add("nodes", modes="LEAF" if is_leaf else str(random.choice(MODES)), values=float(random.choice(LEVELS)))
        add("nodes", featureids=int(random.integers(FEATURES)), missing_value_tracks_true=int(random.integers(2)))
        for column in columns if is_leaf else ():
            add(prefix, treeids=tree, nodeids=node, ids=column, weights=random.uniform(least_weight, 1) / trees)
        for child in () if is_leaf else children:
            grow(tree, ids, child, level + 1)

    for tree in range(trees):
        grow(tree, itertools.count(1), 0, 0)
    return dict(lists)


def tree_model(op, dtype=np.float32, **attributes):
    outputs = 2 if op.endswith("Classifier") else 1
    inputs = {"x": (dtype, ["samples", FEATURES])}
    return single_node_model(op, inputs, outputs=outputs, domain="ai.onnx.ml", **attributes)


def run_onnx_reference(source, inputs):
    return {"y": ReferenceEvaluator(source).run(None, inputs)[0]}


def check_both_engines(source, dtype=np.float32, oracle=run_onnxruntime, counts=(1, 13, 300)):
    models = {engine: treadle.compile(source, engines=[engine]) for engine in ("cpu", "reference")}
    assert engines_of(models["cpu"]) == {"cpu"}
    for count in counts:
        inputs = {"x": samples(count, dtype)}
        expected = oracle(source, inputs)
        for model in models.values():
            assert_close(model.run(inputs), expected)


@pytest.mark.parametrize("aggregation", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_a_regressor_matches_onnx_runtime(aggregation, targets):
    attributes = {"n_targets": targets, "aggregate_function": aggregation, "base_values": [0.5] * targets}
    check_both_engines(tree_model("TreeEnsembleRegressor", **attributes, **trees_by_id("target", range(targets))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX"])
def test_a_classifier_matches_onnx_runtime(transform, dtype):
    attributes = {"classlabels_strings": ["a", "b", "c"], "post_transform": transform} | trees_by_id("class", range(3))
    check_both_engines(tree_model("TreeEnsembleClassifier", dtype, **attributes), dtype)


@pytest.mark.parametrize(
    ("least_weight", "attributes"),
    [(0.0, {}), (-1.0, {}), (-1.0, {"post_transform": "LOGISTIC", "base_values": [0.1]})],
    ids=["probability", "margin", "boosted"],
)
def test_two_classes_may_share_one_score(least_weight, attributes):
    trees = trees_by_id("class", [0], least_weight=least_weight)
    check_both_engines(tree_model("TreeEnsembleClassifier", classlabels_int64s=[3, 8], **attributes, **trees))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_sets_of_members_match_the_reference(dtype):
    random = np.random.default_rng(0)
    count = 40
    modes = random.choice([0, 1, 2, 3, 4, 6, 6], count).astype(np.uint8)
    # The reference takes a zero for the end of a set.
    members = [level for level in LEVELS if level != 0]
    sets = [[*random.choice(members, random.integers(1, 6)), np.nan] for mode in modes if mode == 6]
    lists = {
        "nodes_modes": modes,
        "nodes_splits": random.choice(LEVELS, count).astype(dtype),
        "leaf_weights": random.integers(-9, 9, count).astype(dtype),
        "membership_values": np.concatenate(sets).astype(dtype),
    }
    attributes = {name: numpy_helper.from_array(values) for name, values in lists.items()}
    # Each tree is a chain of four branches, which the reference reads in the order of the list.
    ends = (np.arange(count) % 4 == 3).astype(int)
    source = tree_model(
        "TreeEnsemble",
        dtype,
        n_targets=2,
        tree_roots=range(0, count, 4),
        leaf_targetids=random.integers(2, size=count),
        nodes_featureids=random.integers(FEATURES, size=count),
        nodes_missing_value_tracks_true=random.integers(2, size=count),
        nodes_truenodeids=range(count),
        nodes_trueleafs=[1] * count,
        nodes_falsenodeids=np.where(ends, 0, np.arange(count) + 1),
        nodes_falseleafs=ends,
        **attributes,
    )
    source.opset_import[1].version = 5
    check_both_engines(source, dtype, run_onnx_reference, counts=(1, 43))


def test_results_have_the_same_bits_at_any_thread_count_and_batch_size():
    model = treadle.compile(tree_model("TreeEnsembleRegressor", n_targets=1, **trees_by_id("target", [0], trees=30)))
    x = samples(1003)
    expected = treadle.Session(model, threads=1).run({"x": x})["y"]
    np.testing.assert_array_equal(treadle.Session(model, threads=3).run({"x": x})["y"], expected)
    np.testing.assert_array_equal(model.run({"x": x[5:8]})["y"], expected[5:8])
    assert model.run({"x": x[:0]})["y"].shape == (0, 1)


@pytest.mark.parametrize("depth", [0, 1, 4, 12])
def test_a_batch_gives_what_its_samples_give_alone(cpu_registry, depth):
    source = tree_model("TreeEnsembleRegressor", n_targets=1, **trees_by_id("target", [0], trees=7, depth=depth))
    model, x = treadle.compile(source, registry=cpu_registry), samples(171)
    alone = np.concatenate([model.run({"x": sample[None]})["y"] for sample in x])
    np.testing.assert_array_equal(model.run({"x": x})["y"], alone)
    assert_close({"y": alone}, run_onnxruntime(source, {"x": x}))


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_LEQ", "LEAF"],
    "nodes_featureids": [0, 1, 0],
    "nodes_values": [0.0, 1.0, 0.0],
    "nodes_truenodeids": [1, 2, 0],
    "nodes_falsenodeids": [2, 2, 0],
    "target_treeids": [0],
    "target_nodeids": [2],
    "target_ids": [0],
    "target_weights": [1.0],
}


@pytest.mark.parametrize("engine", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [1, 1, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [1, 7, 0]}, "has no node 7"),
        ({"nodes_featureids": [0, 5, 0]}, "read feature 5"),
        ({"nodes_featureids": [0, -1, 0]}, "feature is -1"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 values"),
        ({"nodes_modes": ["BRANCH_LEQ", "TWIG", "LEAF"]}, 'unknown mode "TWIG"'),
        ({"target_ids": [1]}, "class or target is 1"),
    ],
)
def test_damaged_trees_are_refused(change, message, engine):
    with pytest.raises(treadle.Error, match=message):
        treadle.compile(tree_model("TreeEnsembleRegressor", **STUMP | change), engines=[engine]).run({"x": samples(1)})
