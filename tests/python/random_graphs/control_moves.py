"""Moves that add If, Loop and Scan, whose bodies are random graphs again."""

import numpy as np
from drawing import Scope, require
from image_moves import IMAGE_MOVES
from pattern_moves import PATTERN_MOVES
from plain_moves import ANY_RANK, PLAIN_MOVES, compare, size_formula, size_list

DEEPEST_NESTING = 2


def fill(body):
    nested = CONTROL_MOVES * 2 if body.depth < DEEPEST_NESTING else []
    body.grow(PLAIN_MOVES + nested + body.random.sample(PATTERN_MOVES + IMAGE_MOVES, 3), body.random.randint(1, 4))


def condition_of(g):
    """One that data decides, or shapes, or nothing."""
    way = g.random.randrange(5)
    if way == 0:
        return g.usually(g.input([], np.bool_), g.constant(True), g.constant(False))
    if way == 1:
        return g("Less", g("ReduceSum", g("Cast", compare(g), to=7), keepdims=0), g.one_of(1, 3, 10))
    return g("Squeeze", g(g.one_of("Equal", "Less", "Greater"), size_formula(g), [g.one_of(0, 1, 2, 3)]), [0])


def branch(g):
    """A branch need only be valid for the feeds that take it."""
    condition = condition_of(g)
    dtypes = [g.pick(None).dtype for _ in range(g.one_of(1, 1, 2))]
    graphs = []
    for wanted in (True, False):
        body = Scope(g.drawing, [feed for feed in g.feeds if condition.samples[feed] == wanted] or g.feeds, g)
        fill(body)
        graphs.append(body.subgraph([], [body.pick(dtype, ANY_RANK) for dtype in dtypes]))
    g("If", condition, outputs=len(dtypes), then_branch=graphs[0], else_branch=graphs[1])


def next_value(body, carried):
    """Often of the same shape, sometimes longer, and sometimes anything."""
    way = body.random.randrange(5)
    if way == 0 and carried.rank:
        return body("Concat", carried, body("Slice", carried, [0], [1]), axis=0)
    if way == 1:
        return body.pick(carried.dtype, ANY_RANK)
    alike = [
        value
        for value in body.visible()
        if value.dtype == carried.dtype and all(value.samples[f].shape == carried.samples[f].shape for f in body.feeds)
    ]
    other = body.random.choice(alike)
    return other if way == 2 or carried.dtype == np.bool_ else body(body.one_of("Add", "Sub", "Max"), carried, other)


def parameter_like(body, value, index=()):
    parameter = body.parameter(lambda feed: value.samples[feed][index])
    body.own.append(parameter)
    return parameter


def loop(g):
    trips = g.one_of(0, 1, 3, 3, None, "size", "size")
    if trips == "size":
        trips = g("Squeeze", g("Min", size_list(g), [4]), [0])
    initial = [g.pick(None) for _ in range(g.one_of(1, 1, 2, 3))]
    body = Scope(g.drawing, g.feeds, g)
    iteration, running = body.parameter(lambda _: np.int64(0)), body.parameter(lambda _: True)
    body.own.append(iteration)
    carried = [parameter_like(body, value) for value in initial]
    fill(body)
    results = [next_value(body, value) for value in carried]
    stacked = [body.pick(None) for _ in range(g.one_of(0, 0, 1))]
    stops_early = trips is None or g.chance(0.3)
    goes_on = body("Less", iteration, g.one_of(0, 1, 2)) if stops_early else running
    graph = body.subgraph([iteration, running, *carried], [goes_on, *results, *stacked], ranked=[iteration, running])
    starts = (condition_of(g) if g.chance(0.4) else True) if stops_early else None
    count = len(results) + len(stacked)
    outputs = g("Loop", trips, starts, *initial, outputs=count, body=graph)
    if stacked and outputs[-1].is_ever_empty:
        # Nothing says what shape an empty stack has.
        g.own.remove(outputs[-1])
        g("Size", outputs[-1])


def scan(g):
    sequence = g.pick(None, range(1, 5))
    axis = g.random.randrange(sequence.rank)
    initial = g.pick()
    require(not sequence.is_ever_empty and not initial.is_ever_empty)
    body = Scope(g.drawing, g.feeds, g)
    state = parameter_like(body, initial)
    item = parameter_like(body, sequence, (slice(None),) * axis + (0,))
    fill(body)
    result = body("Tanh", body("Add", state, body("ReduceSum", body.pick(), keepdims=0)))
    stacked = body.pick(None)
    require(not stacked.is_ever_empty)
    g(
        "Scan",
        initial,
        sequence,
        outputs=2,
        body=body.subgraph([state, item], [result, stacked], ranked=[state, item, result, stacked]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.one_of(0, 0, 1)],
        scan_output_axes=[g.one_of(0, 0, stacked.rank)],
        scan_output_directions=[g.one_of(0, 0, 1)],
    )


CONTROL_MOVES = [branch, branch, loop, loop, scan]
