"""Kernels that cut their work by the thread count give the right answer, with the same bits at any count."""

import numpy as np
import pytest

import treadle
from support import assert_close, engines_of, operators_of, parse_model, run_onnxruntime, single_node_model

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def picks(size, *shape):
    return np.random.default_rng(shape).integers(-size, size, shape)


def run_at_any_count(source, inputs):
    """Gives the compiled model, and the outputs that all thread counts agree on."""
    model = treadle.compile(source)
    assert engines_of(model) == {"cpu"}
    outputs = treadle.Session(model, threads=1).run(inputs)
    for threads in (2, 5, 16, 64):
        assert_close(treadle.Session(model, threads=threads).run(inputs), outputs, 0)
    return model, outputs


def scattered(x, places, updates, reduction):
    """NumPy makes the updates in their order, so the last one wins and sums have one value."""
    result = x.copy()
    if reduction == "none":
        result[places] = updates
    else:
        UFUNCS[reduction].at(result, places, updates)
    return result


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(
    ("shape", "indices_shape", "axis"),
    [
        ((7, 523), (41, 523), 0),
        ((3, 5, 2, 401), (2, 37, 2, 300), 1),
        ((211, 9), (199, 67), 1),
        ((97, 3, 1), (97, 131, 1), 1),
        ((31,), (9001,), 0),
    ],
)
def test_repeated_elements_are_updated_in_their_order(shape, indices_shape, axis, reduction):
    inputs = {"x": normal(*shape), "indices": picks(shape[axis], *indices_shape), "updates": normal(*indices_shape)}
    places = list(np.indices(indices_shape))
    places[axis] = inputs["indices"]
    source = single_node_model("ScatterElements", inputs, axis=axis, reduction=reduction)
    expected = scattered(inputs["x"], tuple(places), inputs["updates"], reduction)
    assert_close(run_at_any_count(source, inputs)[1]["y"], expected, 0)
    del inputs["updates"]
    gathered = run_at_any_count(single_node_model("GatherElements", inputs, axis=axis), inputs)[1]["y"]
    assert_close(gathered, inputs["x"][tuple(places)], 0)


@pytest.mark.parametrize("reduction", ["none", *UFUNCS])
@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 1), (np.float64, 2), (np.int32, 2), (np.int64, 1)])
def test_repeated_rows_are_updated_in_their_order(dtype, width, reduction):
    x = (normal(23, 3, 67) * 2).astype(dtype)
    indices = np.stack([picks(size, 307, 1)[:, 0] for size in x.shape[:width]], -1)
    updates = (normal(307, *x.shape[width:]) * 2).astype(dtype)
    inputs = {"x": x, "indices": indices, "updates": updates}
    outputs = run_at_any_count(single_node_model("ScatterND", inputs, reduction=reduction), inputs)[1]
    assert_close(outputs["y"], scattered(x, tuple(indices.T), updates, reduction), 0)


def test_a_shared_scatter_refuses_an_index_out_of_range():
    inputs = {"x": normal(23, 256), "indices": picks(23, 300, 1), "updates": normal(300, 256)}
    inputs["indices"][277] = 23
    session = treadle.Session(treadle.compile(single_node_model("ScatterND", inputs)), threads=5)
    with pytest.raises(treadle.KernelError, match="index 23 is out of range"):
        session.run(inputs)


@pytest.mark.parametrize("indices", [np.array(-2), np.array([4, 0, 4]), picks(5, 259)])
@pytest.mark.parametrize("inner", [1, 3, 16])
def test_few_slices_are_gathered_from_many_tables(indices, inner):
    inputs = {"x": normal(1531, 5, inner), "indices": indices}
    outputs = run_at_any_count(single_node_model("Gather", inputs, axis=1), inputs)[1]
    assert_close(outputs["y"], inputs["x"][:, indices], 0)


@pytest.mark.parametrize(
    ("op", "axis", "picks_shape", "indices_shape", "becomes"),
    [
        ("ScatterElements", 0, (9, 1, 1), (9, 5, 3), "ScatterND"),
        ("GatherElements", 0, (9, 1, 1), (9, 5, 3), "GatherND"),
        ("GatherElements", -2, (4, 9, 1), (4, 9, 3), "GatherND"),
        # A scatter has no batch axes, and the others do not name whole runs of the data once each.
        ("ScatterElements", 1, (4, 9, 1), (4, 9, 3), "BroadcastScatterElements"),
        ("ScatterElements", 0, (9, 1, 1), (9, 5, 2), "BroadcastScatterElements"),
        ("GatherElements", 0, (9, 5, 1), (9, 5, 3), "BroadcastGatherElements"),
        ("GatherElements", 0, (1, 1, 1), (9, 5, 3), "BroadcastGatherElements"),
        ("GatherElements", 1, (3, 9, 1), (3, 9, 3), "BroadcastGatherElements"),
    ],
)
def test_an_expanded_index_names_whole_runs(op, axis, picks_shape, indices_shape, becomes):
    inputs = {"x": normal(4, 5, 3), "picks": picks(4, *picks_shape), "updates": normal(*indices_shape)}
    call = f"<axis = {axis}> (x, indices)"
    if op == "ScatterElements":
        call = f'<axis = {axis}, reduction = "add"> (x, indices, updates)'
    source = parse_model(f"""
        g (float[4, 5, 3] x, int64{list(picks_shape)} picks, float{list(indices_shape)} updates)
        => (float[?, ?, ?] y) {{
            shape = Shape(updates)
            indices = Expand(picks, shape)
            y = {op} {call}
        }}""")
    model, outputs = run_at_any_count(source, inputs)
    assert_close(outputs, run_onnxruntime(source, inputs), 1e-6)
    assert operators_of(model)[-1] == becomes
    assert "Expand" not in operators_of(model)


@pytest.mark.parametrize("spread", ["Expand", "Tile"])
@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements"])
@pytest.mark.parametrize("seed", range(12))
def test_an_index_that_is_broadcast_along_any_axes_is_never_written_out(op, spread, seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 4
    shape = rng.permutation([300, *rng.choice([1, 2, 7, 19], rank - 1)])
    is_broadcast = rng.permutation([True, *(rng.random(rank - 1) < 0.4)])
    axis = int(rng.integers(-rank, rank))
    x = normal(*(shape + rng.integers(2, size=rank)))
    indices = picks(x.shape[axis], *np.where(is_broadcast, 1, shape)).astype([np.int64, np.int32][seed % 2])
    inputs = {"x": x, "picks": indices, "updates": normal(*shape)}
    sizes = np.where(is_broadcast, shape, 1)
    graph = treadle.GraphBuilder()
    data, few, updates = (graph.input(name, array.dtype, array.shape) for name, array in inputs.items())
    many = graph.add(spread, few, sizes)
    places = list(np.indices(shape))
    places[axis] = np.broadcast_to(indices, shape)
    if op == "GatherElements":
        graph.output("y", graph.add(op, data, many, axis=axis))
        expected = x[tuple(places)]
    else:
        graph.output("y", graph.add(op, data, many, updates, axis=axis, reduction="add"))
        expected = x.astype(np.float64)
        np.add.at(expected, tuple(places), inputs["updates"])
    model, outputs = run_at_any_count(graph, inputs)
    assert_close(outputs["y"], expected.astype(np.float32), 1e-5)
    assert not {"Expand", "Tile"} & set(operators_of(model))
    indices.flat[-1] = x.shape[axis]
    with pytest.raises(treadle.KernelError):
        model.run(inputs)


@pytest.mark.parametrize(
    ("axis", "taken", "is_split"),
    [(1, [3, 0, -1, 1, 8], True), (-1, [0, 1, 2, 3], True), (1, [0, 1, 2, 3], False), (0, [0, 1, 2, 3], False)],
)
def test_many_slices_of_an_inner_axis_are_taken_at_once(axis, taken, is_split):
    nodes = [
        f"i{n} = Constant <value_int = {i}> ()  y{n} = Gather <axis = {axis}> (x, i{n})" for n, i in enumerate(taken)
    ]
    outputs = ", ".join(f"float[?, ?] y{n}" for n in range(len(taken)))
    x = normal(5, 9, 4)
    model, results = run_at_any_count(
        parse_model(f"g (float[5, 9, 4] x) => ({outputs}) {{ {' '.join(nodes)} }}"), {"x": x}
    )
    assert_close(list(results.values()), [x.take(index, axis) for index in taken], 0)
    assert ("Gather" not in operators_of(model)) == is_split


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [("LSTM", 4, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("RNN", 1, {})],
)
@pytest.mark.parametrize(("size", "batch", "directions"), [(67, 11, 1), (67, 11, 2), (259, 1, 2), (259, 13, 2)])
def test_directions_and_groups_of_items_run_side_by_side(op, gates, attributes, size, batch, directions):
    steps = 7
    inputs = {
        "x": normal(steps, batch, 7),
        "w": normal(directions, gates * size, 7) / 3,
        "r": normal(directions, gates * size, size) / size**0.5,
        "b": normal(directions, 2 * gates * size),
        "lengths": np.int32(steps - np.arange(batch) % steps),
        "h": normal(directions, batch, size),
    }
    direction = ["forward", "bidirectional"][directions - 1]
    source = single_node_model(op, inputs, outputs=2, hidden_size=size, direction=direction, **attributes)
    assert_close(run_at_any_count(source, inputs)[1], run_onnxruntime(source, inputs), 2e-5)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(7, 600, 2099), (13, 1031, 97), (125, 176, 176), (1009, 67, 17), (211, 41, 523)]
)
def test_a_linear_layer_is_cut_both_ways(rows, depth, columns):
    inputs, weights = {"x": normal(rows, depth)}, normal(depth, columns)
    outputs = run_at_any_count(single_node_model("MatMul", inputs, constants={"w": weights}), inputs)[1]
    assert_close(outputs["y"], inputs["x"] @ weights, 1e-5)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "side"),
    [(128, 128, 1, 13), (64, 83, 1, 27), (96, 96, 3, 19), (104, 104, 13, 14), (48, 48, 48, 7)],
)
@pytest.mark.parametrize("op", ["Conv", "ConvInteger"])
def test_a_convolution_is_cut_by_pixels_filters_and_groups(op, channels, filters, groups, side):
    x, weights = normal(1, channels, side, side), normal(filters, channels // groups, 3, 3)
    if op == "ConvInteger":
        x, weights = np.abs(x * 20).astype(np.uint8), np.abs(weights * 20).astype(np.uint8)
    source = single_node_model(op, {"x": x}, constants={"w": weights}, group=groups, pads=[1] * 4)
    assert_close(run_at_any_count(source, {"x": x})[1], run_onnxruntime(source, {"x": x}), 2e-5)
