"""Building graphs in Python, and streaming through their queues."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from support import assert_close

X = np.array([[-1, 2], [3, -4]], np.float32)


def compiled(graph, *results):
    for index, result in enumerate(results):
        graph.output(f"y{index}", result)
    model = pickle.loads(pickle.dumps(treadle.compile(graph)))
    return lambda **inputs: [array.tolist() for array in model.run(inputs).values()]


def test_nodes_take_values_arrays_numbers_and_attributes():
    graph = treadle.GraphBuilder()
    x = graph.input("x", np.float32, ["rows", 2])
    graph.output("product", graph.add("MatMul", x, X.T))
    graph.output("clipped", graph.add("Clip", x, None, 2.5))
    graph.output("leaky", graph.add("LeakyRelu", x, alpha=2))
    graph.output("cast", graph.add("Cast", graph.add("Transpose", x, perm=(1, 0)), to=np.int8))
    graph.output("filled", graph.add("ConstantOfShape", [2], value=np.array([7], np.int32)))
    graph.output("right", graph.add_node("Split", x, outputs=2, axis=1, num_outputs=2)[1])
    expected = {
        "product": X @ X.T,
        "clipped": np.minimum(X, 2.5),
        "leaky": np.where(X < 0, 2 * X, X),
        "cast": X.T.astype(np.int8),
        "filled": np.array([7, 7], np.int32),
        "right": X[:, 1:],
    }
    assert_close(treadle.compile(graph).run({"x": X}), expected)


def test_if_takes_one_branch_and_reads_outer_values():
    graph = treadle.GraphBuilder()
    x, condition = graph.input("x", np.float32, [None]), graph.input("condition", np.float32)
    run = compiled(graph, *graph.add_if(condition, lambda: graph.add("Neg", x), lambda: x))
    assert run(x=[1], condition=np.nan) == run(x=[1], condition=np.zeros((2, 3), np.float32)) == [[-1]]
    assert run(x=[1], condition=-0.0) == run(x=[1], condition=np.zeros((2, 0), np.float32)) == [[1]]


def test_case_takes_the_last_branch_for_an_index_outside():
    graph = treadle.GraphBuilder()
    run = compiled(graph, *graph.add_case(graph.input("index", np.int64, []), [lambda: 10, lambda: 11, lambda: 12]))
    assert [run(index=index)[0] for index in (0, 1, 2, 3, -1, 2**32)] == [10, 11, 12, 12, 12, 12]


def test_while_nests_an_if_and_grows_a_carried_value():
    graph = treadle.GraphBuilder()

    def step(number, visited):
        (following,) = graph.add_if(
            graph.add("Mod", number, 2),
            lambda: graph.add("Add", graph.add("Mul", number, 3), 1),
            lambda: graph.add("Div", number, 2),
        )
        return following, graph.add("Concat", visited, following, axis=0)

    start = graph.input("start", np.int64, [1])
    _, visited = graph.add_while([start, start], lambda number, _: graph.add("Greater", number, 1), step)
    run = compiled(graph, visited)
    assert run(start=[6]) == [[6, 3, 10, 5, 16, 8, 4, 2, 1]]
    assert run(start=[1]) == [[1]]


def test_a_value_cannot_leave_its_graph():
    graph, inner = treadle.GraphBuilder(), []
    x = graph.input("x", np.float32, [])
    with pytest.raises(treadle.ModelError, match="must return it"):
        graph.add_if(x, lambda: inner.append(graph.add("Neg", x)) or x, lambda: inner[0])
    with pytest.raises(treadle.ModelError, match="another builder"):
        treadle.GraphBuilder().add("Neg", x)
    assert compiled(graph, graph.add("Neg", x))(x=1) == [-1]


def test_mistakes_name_the_operator_or_the_node():
    graph = treadle.GraphBuilder()
    x = graph.input("x", np.float32, [2, 3])
    with pytest.raises(treadle.ModelError, match="Weave"):
        graph.add("Weave", x)
    with pytest.raises(treadle.ModelError, match="axis"):
        graph.add("Softmax", x, axis={})
    with pytest.raises(treadle.ModelError, match='"square"'):
        compiled(graph, graph.add("MatMul", x, x, name="square"))


def test_a_loop_streams_through_queues_within_one_run():
    graph = treadle.GraphBuilder()

    def double_one(count):
        item = graph.add("Dequeue", queue_name="in", queue_depth=4, dtypes=[np.float32])
        graph.add_node("Enqueue", graph.add("Add", item, item), outputs=0, queue_name="out")
        return graph.add("Add", count, 1)

    graph.output("count", graph.add_while([0], lambda count: graph.add("Less", count, 500), double_one)[0])
    session = treadle.Session(treadle.compile(graph))
    source, sink = session.queue("in"), session.queue("out")
    assert (source.depth, sink.depth, source.size) == (4, 100, 0)
    with ThreadPoolExecutor(2) as pool:
        pushed = pool.submit(lambda: all(source.push(X * index) for index in range(500)))
        popped = pool.submit(list, sink)
        try:
            assert session.run({}, timeout=60)["count"] == 500
        finally:
            source.close()
            sink.close()
    assert pushed.result()
    assert_close([item for (item,) in popped.result()], [X * index * 2 for index in range(500)])
    assert (source.push(X), sink.pop()) == (False, None)
    with pytest.raises(treadle.Error, match='"other"'):
        session.queue("other")
