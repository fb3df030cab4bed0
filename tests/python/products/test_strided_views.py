"""The parts of a Concat, a Split or a Slice along the channels lie inside the whole."""

import numpy as np
import pytest
from image_graphs import ImageGraph
from product_checks import check_against_reference, normal

import treadle
from support import assert_close, operators_of, parse_model


def cross_stage_block(g):
    left, right = g.split(g.conv("x", 64, then="Silu"), 32, 32)
    deeper = g.add("Add", [right, g.conv(g.conv(right, 32, 3, then="Silu"), 32, 3, then="Silu")])
    return g.conv(g.concat(left, right, deeper), 16)


def dense_block(g):
    features = [g.conv("x", 32)]
    for _ in range(3):
        whole = g.concat(*features) if len(features) > 1 else features[0]
        features.append(g.conv(g.add("Tanh", [whole]), 16, 3, then=None))
    return g.conv(g.concat(*features), 8)


def skip_connection(g):
    fine = g.conv("x", 32, 3, then="PRelu")
    pooled = g.add("MaxPool", [fine], kernel_shape=[3, 3], pads=[1] * 4)
    return g.conv(g.concat(g.conv(pooled, 48, 5, group=16, then="PRelu"), fine, pooled), 8, 3)


def ghost_module(g):
    half = g.conv("x", 36)
    return g.conv(g.concat(half, g.conv(half, 36, 3, group=36, dilation=2, then="Silu")), 8)


def nested_and_repeated(g):
    a, b = g.conv("x", 16), g.conv("x", 20, 3)
    return g.conv(g.concat(a, g.concat(b, a), b, g.conv("x", 3)), 8)


def overlapping_slices(g):
    whole = g.conv("x", 64)
    return g.conv(g.add("Add", [g.conv(g.slice(whole, 8, 40), 32), g.slice(whole, 24, 56)]), 8)


def whole_changed_while_a_part_lives(g):
    part = g.conv("x", 16)
    changed = g.add("Neg", [g.concat(part, g.conv("x", 16))])
    return g.add("Add", [g.conv(changed, 16, 3), g.conv(part, 16)])


GRAPHS = [
    cross_stage_block,
    dense_block,
    skip_connection,
    ghost_module,
    nested_and_repeated,
    overlapping_slices,
    whole_changed_while_a_part_lives,
]


@pytest.mark.parametrize("build", GRAPHS)
def test_views_give_the_results_of_copies(cpu_registry, build):
    g = ImageGraph(8)
    feeds = [{"x": normal(*shape)} for shape in [(2, 8, 13, 17), (1, 8, 1, 1), (0, 8, 4, 4), (1, 8, 30, 9)]]
    model = check_against_reference(g.model(build(g)), feeds, cpu_registry, tolerance=3e-5)
    assert_close(treadle.Session(model, threads=9).run(feeds[0]), treadle.Session(model, threads=1).run(feeds[0]), 0)


def test_the_parts_take_no_memory_of_their_own():
    g = ImageGraph(4)
    whole = g.concat(g.conv("x", 32), g.conv("x", 64), g.conv("x", 32))
    session = treadle.Session(treadle.compile(g.model(g.conv(whole, 1))))
    session.run({"x": normal(1, 4, 32, 32)})
    assert session.memory_report()["arena"] < 1.2 * 128 * 32 * 32 * 4


def test_an_observer_sees_a_view_as_any_other_tensor():
    g = ImageGraph(4)
    plain = g.conv("x", 16)
    g.constants["c1"][3] = 3e38
    overflowing = g.add("Exp", [plain])
    source = g.model(g.conv(g.concat(g.conv("x", 16), plain, overflowing), 1))
    with pytest.raises(treadle.KernelError, match="Exp"):
        treadle.compile(source).run({"x": normal(1, 4, 5, 5)}, check_nan=True)
    g = ImageGraph(8)
    assert treadle.verify(g.model(cross_stage_block(g)), {"x": normal(1, 8, 6, 7)}).matches


@pytest.mark.parametrize("axis", [1, 2])
def test_the_parts_of_a_split_are_read_where_they_lie(axis):
    source = parse_model(f"""g (float[1,32,32] x) => (float[1,32,32] y) {{
        whole = Exp(x)
        a, b = Split<axis = {axis}, num_outputs = 2>(whole)
        gated = Mul(a, b)
        soft = Softmax(gated)
        late = Sub(soft, b)
        y = Concat<axis = {axis}>(late, a)
    }}""")
    check_against_reference(source, [{"x": normal(1, 32, 32)}])


@pytest.mark.parametrize("cut", ["split", "slice", "none"])
def test_a_channel_shuffle_stays_channels_last(cut):
    g = ImageGraph(8)
    shuffled = g.shuffle(g.conv("x", 24), 3)
    parts = {
        "split": lambda: g.split(shuffled, 10, 14),
        "none": lambda: [shuffled, shuffled],
        "slice": lambda: [g.slice(shuffled, 0, 12), g.slice(shuffled, 7, 24)],
    }[cut]()
    source = g.model(g.add("Add", [g.conv(part, 8) for part in parts]))
    model = check_against_reference(source, [{"x": normal(2, 8, 5, 7)}])
    assert not {"Transpose", "Slice", "Split"} & set(operators_of(model))
    assert operators_of(model).count("Gather") == (1 if cut == "none" else 2)


def test_views_of_quantised_tensors(cpu_registry):
    g = ImageGraph(8)
    scale, zero = g.constant(np.float32(0.05)), g.constant(np.uint8(100))

    def rounded(x):
        return g.add("DequantizeLinear", [g.add("QuantizeLinear", [x, scale, zero]), scale, zero])

    def conv(x, filters, taps):
        weights = g.constant(g.random.integers(-127, 128, (filters, g.channels[x], taps, taps), np.int8))
        g.channels[weights] = filters
        real = g.add("DequantizeLinear", [weights, g.constant(np.float32(2.0**-11))])
        return rounded(g.add("Conv", [x, real], filters, pads=[taps // 2] * 4))

    first = conv(rounded("x"), 64, 1)
    source = g.model(conv(rounded(g.concat(first, conv(first, 64, 3), conv(first, 68, 1), conv(first, 64, 5))), 8, 1))
    feed = {"x": normal(2, 8, 9, 11)}
    outputs = treadle.compile(source, registry=cpu_registry).run(feed)
    (expected,) = treadle.compile(source, engines=["reference"], optimize=False).run(feed).values()
    np.testing.assert_allclose(*outputs.values(), expected, atol=0.051)
