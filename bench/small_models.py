"""Models made on the spot: those that measure overheads, and a tree ensemble."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

LOOP_ITERATIONS = 10_000
# OpenVINO takes minutes to compile a chain of a thousand.
CHAIN_LENGTH = 200
TREE_FEATURES = 30


def _parsed(graph: str, path: Path) -> Path:
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph), path)
    return path


def identity(folder: Path) -> Path:
    return _parsed("empty (float[1] x) => (float[1] y) { y = Identity(x) }", folder / "identity.onnx")


def loop_of_one_add(folder: Path) -> Path:
    graph = """loop (int64 count, float[4] x, float[4] step) => (float[4] y) <bool always = {1}> {
        y = Loop(count, always, x) <body = body (int64 i, bool go, float[4] sum) => (bool again, float[4] next) {
            again = Identity(go)
            next = Add(sum, step)
        }>
    }"""
    return _parsed(graph, folder / "loop.onnx")


def chain_of_adds(folder: Path) -> Path:
    nodes = "\n".join(f"x{index + 1} = Add(x{index}, step)" for index in range(CHAIN_LENGTH))
    graph = f"chain (float[4] x0, float[4] step) => (float[4] x{CHAIN_LENGTH}) {{ {nodes} }}"
    return _parsed(graph, folder / "chain.onnx")


def tree_ensemble(folder: Path, trees: int = 500, depth: int = 6) -> Path:
    """Full trees with random splits, of the size that gradient boosting usually gives."""
    random = np.random.default_rng(0)
    branches, size = 2**depth - 1, 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_branch = node < branches
    leaves = int(np.sum(~is_branch))
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_branch, "BRANCH_LEQ", "LEAF").tolist(),
        nodes_featureids=(random.integers(TREE_FEATURES, size=len(node)) * is_branch).tolist(),
        nodes_values=random.normal(0, 0.7, len(node)).tolist(),
        nodes_truenodeids=((2 * node + 1) * is_branch).tolist(),
        nodes_falsenodeids=((2 * node + 2) * is_branch).tolist(),
        target_treeids=tree[~is_branch].tolist(),
        target_nodeids=node[~is_branch].tolist(),
        target_ids=[0] * leaves,
        target_weights=random.normal(0, 0.1, leaves).tolist(),
    )
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", TREE_FEATURES])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 1])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(helper.make_graph([ensemble], "trees", [x], [y]), opset_imports=opsets, ir_version=8)
    onnx.save(model, folder / "trees.onnx")
    return folder / "trees.onnx"
