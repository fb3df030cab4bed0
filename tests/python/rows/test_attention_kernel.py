"""The tuned attention kernel, reached through ONNX's Attention, agrees with ONNX's evaluator."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import treadle
from support import assert_close, nodes_of, single_node_model

# Queries, keys: around the widths of vectors and blocks.
LENGTHS = [(1, 1), (1, 37), (2, 3), (3, 17), (16, 16), (17, 5), (33, 41), (101, 67), (50, 211)]


def operands(queries, keys, *, size=8, value_size=8, heads=2, key_heads=2, packed=False):
    random = np.random.default_rng([queries, keys])

    def make(count, length, width):
        shape = (2, length, count * width) if packed else (2, count, length, width)
        return random.standard_normal(shape).astype(np.float32)

    return {"q": make(heads, queries, size), "k": make(key_heads, keys, size), "v": make(key_heads, keys, value_size)}


def check_attention(registry, runs, **attributes):
    source = single_node_model("Attention", runs[0], dynamic=True, opset=25, **attributes)
    model = treadle.compile(source, registry=registry)
    assert [node["engine"] for node in nodes_of(model) if node["op"] == "DotProductAttention"] == ["cpu"]
    alone, together = treadle.Session(model, threads=1), treadle.Session(model, threads=3)
    for run in runs:
        inputs = {name: array for name, array in run.items() if array is not None}
        with np.errstate(invalid="ignore"):
            expected = ReferenceEvaluator(source).run(None, inputs)[0]
        actual = alone.run(inputs)["y"]
        assert_close(actual, expected, 2e-5)
        assert_close(together.run(inputs)["y"], actual, 0)


@pytest.mark.parametrize("packed", [False, True])
def test_any_lengths_and_head_sizes(cpu_registry, packed):
    runs = [
        operands(*lengths, size=size, value_size=value_size, heads=4, packed=packed)
        for lengths in LENGTHS
        for size, value_size in [(1, 1), (32, 32), (19, 83)]
    ]
    check_attention(cpu_registry, runs, **({"q_num_heads": 4, "kv_num_heads": 2} if packed else {}))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("heads", "key_heads"), [(5, 5), (14, 7), (9, 1)])
def test_few_queries_take_many_keys_in_pieces(cpu_registry, packed, heads, key_heads):
    runs = [
        operands(*lengths, size=72, value_size=24, heads=heads, key_heads=key_heads, packed=packed)
        for lengths in [(1, 129), (3, 131), (8, 200), (1, 513)]
    ]
    check_attention(cpu_registry, runs, **({"q_num_heads": heads, "kv_num_heads": key_heads} if packed else {}))


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize("rank", [2, 4])
def test_masks_broadcast_and_may_hide_whole_rows(cpu_registry, dtype, rank):
    random = np.random.default_rng(0)
    runs = []
    for queries, keys in LENGTHS:
        for shape in [(2, 1, 1, keys), (1, 2, queries, keys)]:
            keep = random.random(shape[-rank:]) < 0.6
            keep[..., keys // 2 + 1 :] = False
            mask = keep if dtype is np.bool_ else np.where(keep, random.random(keep.shape), -np.inf).astype(dtype)
            runs.append(operands(queries, keys) | {"mask": mask})
    check_attention(cpu_registry, runs)


@pytest.mark.parametrize(
    "attributes",
    [{"is_causal": 1}, {"left_window_size": 3, "right_window_size": 1}, {"softcap": 1.5, "scale": 2.0}],
    ids=str,
)
@pytest.mark.parametrize("cache", ["none", "past", "external"])
def test_windows_follow_the_cache(cpu_registry, attributes, cache):
    runs = [operands(*lengths) | {"mask": None, "past_key": None, "past_value": None} for lengths in LENGTHS]
    for run in runs:
        if cache == "past":
            past = operands(1, 7)
            run |= {"past_key": past["k"], "past_value": past["v"]}
        if cache == "external":
            run["counts"] = np.array([run["k"].shape[2], run["k"].shape[2] // 2])
    check_attention(cpu_registry, runs, **attributes)


@pytest.mark.parametrize("attributes", [{"is_causal": 1}, {"left_window_size": 70}], ids=str)
def test_threads_that_share_one_head_give_the_same_bits(cpu_registry, attributes):
    runs = [operands(queries, queries, size=32, heads=1, key_heads=1) for queries in (104, 160, 197, 256)]
    check_attention(cpu_registry, runs, **attributes)


@pytest.mark.parametrize(("name", "number"), [("q", np.nan), ("k", np.nan), ("v", np.nan), ("v", np.inf)])
def test_padding_that_is_not_finite_spreads_as_in_the_formula(cpu_registry, name, number):
    runs = []
    for queries in (1, 20):
        run = operands(queries, 20) | {"mask": np.where(np.arange(20) < 9, 0, -1e30).astype(np.float32)}
        run[name][0, 0, -1, 3] = number
        runs.append(run)
    check_attention(cpu_registry, runs)


@pytest.mark.parametrize("hiding", [-np.inf, np.finfo(np.float32).min, -10000])
def test_hidden_blocks_may_lie_anywhere(cpu_registry, hiding):
    runs = []
    for hidden in [np.s_[:, :140], np.s_[:, 60:200], np.s_[:, 70:], np.s_[:9, :130], np.s_[3, :]]:
        mask = np.zeros((30, 270), np.float32)
        mask[hidden] = hiding
        if hiding != -10000 or mask.max(axis=1).min() == 0:
            runs.append(operands(30, 270) | {"mask": mask})
    check_attention(cpu_registry, runs)


def test_scores_may_rise_and_fall_steeply_along_the_keys(cpu_registry):
    runs = []
    for slope in (-1, 1):
        run = operands(30, 270)
        run["q"][..., 0] = 2
        run["k"][..., 0] = slope * np.arange(-135, 135)
        runs.append(run)
    check_attention(cpu_registry, runs)


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (1, 0), (9, 0)])
def test_no_keys_give_zeros(cpu_registry, queries, keys):
    inputs = operands(queries, keys)
    model = treadle.compile(single_node_model("Attention", inputs, dynamic=True), registry=cpu_registry)
    assert_close(model.run(inputs)["y"], np.zeros((2, 2, queries, 8), np.float32))


def test_operands_that_do_not_fit_are_refused():
    inputs = operands(3, 5)
    model = treadle.compile(single_node_model("Attention", inputs, dynamic=True))
    with pytest.raises(treadle.InputError, match="queries have size 8, but keys have size 7"):
        model.run(inputs | {"k": inputs["k"][..., :7]})
    with pytest.raises(treadle.InputError, match="3 heads of queries cannot share 2"):
        model.run(operands(3, 5, heads=3))
