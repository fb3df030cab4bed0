"""Sequences and optionals, beyond what ONNX's own suite tries."""

import numpy as np
import pytest

import treadle
from support import assert_close, assert_outputs_close, operators_of, parse_model

X = np.arange(30, dtype=np.float32).reshape(2, 5, 3)


@pytest.mark.parametrize("split", ["int64 split = {2}", "int64[3] split = {1, 0, 4}"])
def test_a_tensor_is_split_and_joined_again(split):
    source = parse_model(f"""g (float[a,b,c] x) => (seq(float) parts, float[a,b,c] y) <{split}> {{
        parts = SplitToSequence<axis = -2>(x, split)
        y = ConcatFromSequence<axis = 1>(parts)
    }}""")
    outputs = treadle.compile(source).run({"x": X})
    assert_close(outputs, {"parts": np.split(X, [1, 1] if "[3]" in split else [2, 4], 1), "y": X})


def test_a_sequence_grows_in_a_loop():
    source = parse_model("""g (float[n,m,k] x, int64 trips) => (seq(float) all, int64 length) {
        empty = SequenceEmpty()
        all = Loop(trips, "", empty) <body = b (int64 i, bool go, seq(float) so_far) => (bool on, seq(float) more) {
            on = Identity(go)
            item = Gather<axis = 1>(x, i)
            more = SequenceInsert(so_far, item)
        }>
        length = SequenceLength(all)
    }""")
    model = treadle.compile(source)
    for trips in (3, 0, 5):
        assert_outputs_close(model, source, {"x": X, "trips": np.array(trips)})


def test_items_may_differ_in_rank_and_hold_strings():
    source = parse_model("g (seq(string) s, int64 i) => (string[] y) { t = SequenceAt(s, i) y = StringConcat(t, t) }")
    items = [np.array("a", object), np.array([["b", "c"]], object)]
    model = treadle.compile(source)
    for index in (0, 1, -2):
        assert_close(model.run({"s": items, "i": np.array(index)})["y"], np.array(items[index] * 2, object))


@pytest.mark.parametrize(
    ("node", "items", "message"),
    [
        ("SequenceAt(s, i)", [X, X], "position 2 is outside a sequence of 2"),
        ("SequenceInsert(s, x, i)", [X], "position 2 is outside a sequence of 1"),
        ("SequenceErase(s)", [], "empty sequence"),
        ("ConcatFromSequence<axis = 0>(s)", [], "empty sequence"),
        ("ConcatFromSequence<axis = 0>(s)", [X, X[0]], r"cannot join \[2, 5, 3\] and \[5, 3\]"),
        ("ConcatFromSequence<axis = 0, new_axis = 1>(s)", [X, X[:1]], "cannot join"),
        ("ConcatFromSequence<axis = 3>(s)", [X], "axis 3 is outside"),
        ("SplitToSequence(x, lengths)", [], "cannot split an axis of size 2"),
        ("OptionalGetElement(nothing)", [], "the optional is empty"),
    ],
)
def test_wrong_data_is_an_error(node, items, message):
    source = parse_model(f"""g (seq(float) s, float[2,5,3] x, optional(float) nothing) => (float[] y)
        <int64 i = {{2}}, int64[2] lengths = {{3, -1}}> {{ y = {node} }}""")
    with pytest.raises(treadle.KernelError, match=message):
        treadle.compile(source).run({"s": items, "x": X, "nothing": None})


def test_a_sequence_holds_one_element_type():
    source = parse_model("g (seq(float) s, int64 i) => (seq(float) y) { y = SequenceInsert(s, i) }")
    with pytest.raises(treadle.ModelError, match="cannot insert int64 into a sequence of float32"):
        treadle.compile(source)


APPENDING = """g (int64 n, float[2] x) => (items, total, counts) <int64[1] axis = {0}> {
    empty = SequenceEmpty <dtype = 7> ()
    items, total, counts = Loop(n, "", empty, x) <body = b (int64 i, bool go, seq(int64[]) before, float[2] sum)
            => (bool more, seq(int64[]) after, float[2] next, int64 count) {
        more = Identity(go) length = Unsqueeze(i, axis) item = Expand(i, length)
        after = SequenceInsert(before, item) next = Add(sum, x) count = COUNT
    }>
}"""


@pytest.mark.parametrize(("count", "copies"), [("Identity(i)", False), ("SequenceLength(before)", True)])
def test_a_loop_that_only_appends_to_a_sequence_does_not_carry_it(count, copies):
    model = treadle.compile(parse_model(APPENDING.replace("COUNT", count)))
    assert ("SequenceInsert" in operators_of(model)) == copies
    session, x = treadle.Session(model), np.float32([1, 2])
    for n in (4, 0, 9, 1):
        expected = {"items": [np.full(i, i) for i in range(n)], "total": (n + 1) * x, "counts": np.arange(n)}
        assert_close(session.run({"n": np.array(n), "x": x}), expected)


@pytest.mark.parametrize("keeps_old", [False, True])
def test_a_sequence_is_edited_anywhere_in_a_loop(keeps_old):
    source = parse_model(f"""g (float[n] x, int64[t] places, int64[t] reads, bool[t] erases)
            => (seq(float) all, float[t] seen) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        first = SequenceConstruct(x)
        trips = Size(places)
        all, seen = Loop(trips, "", first) <body = b (int64 i, bool go, seq(float) old)
                => (bool on, seq(float) new, float sum) {{
            on = Identity(go)
            place = Gather(places, i)
            end = Mul(i, one)
            item = Slice(x, zero, end)
            longer = SequenceInsert(old, item, place)
            erase = Gather(erases, i)
            new = If(erase) <then_branch = t () => (seq(float) a) {{ a = SequenceErase(longer) }},
                             else_branch = e () => (seq(float) b) {{ b = Identity(longer) }}>
            read = Gather(reads, i)
            picked = SequenceAt({"old" if keeps_old else "new"}, read)
            sum = ReduceSum<keepdims = 0>(picked)
        }}>
    }}""")
    random = np.random.default_rng(0)
    x = np.arange(300, dtype=np.float32)
    items, feed, seen = [x], {"places": [], "reads": [], "erases": []}, []
    for index in range(300):
        old = list(items)
        place = len(items) if index % 3 else random.integers(-len(items), len(items))
        read, erase = random.integers(-len(items), len(items)), index % 7 == 0
        items.insert(place, x[:index])
        items = items[:-1] if erase else items
        seen.append((old if keeps_old else items)[read].sum())
        for values, value in zip(feed.values(), (place, read, erase), strict=True):
            values.append(value)
    outputs = treadle.compile(source).run({"x": x} | {name: np.array(values) for name, values in feed.items()})
    assert_close(outputs, {"all": items, "seen": np.array(seen)}, 0)


@pytest.mark.parametrize("sizes", [[3] * 20, [3] * 9 + [8] * 5 + [0, 3, 3], [1, 2] * 6 + [40] + [2] * 7])
def test_each_item_is_found_among_items_of_equal_and_of_other_sizes(sizes):
    source = parse_model("g (seq(float[n]) items, int64 position) => (float[m] y) { y = SequenceAt(items, position) }")
    items = [np.full(size, number, np.float32) for number, size in enumerate(sizes)]
    model = treadle.compile(source)
    for position in range(-len(items), len(items)):
        found = model.run({"items": items, "position": np.array(position)})["y"]
        np.testing.assert_array_equal(found, items[position], strict=True)
