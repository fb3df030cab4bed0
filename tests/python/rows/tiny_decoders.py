"""One layer of attention with a key-value cache, in each form that exporters write, and a peer to run it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import numpy_helper

from support import onnxruntime_runner, parse_model

HEADS = 6
SIZE = 16
WIDTH = HEADS * SIZE
FIXED_LENGTH = 300


def causal_mask(batch, past, length):
    sees = np.arange(past + length) <= past + np.arange(length)[:, None]
    return {"mask": np.tile(np.where(sees, np.float32(0), np.finfo(np.float32).min), (batch, 1, 1, 1))}


def group_lengths(batch, past, length):
    return {"last": np.full(batch, past + length - 1, np.int32), "total": np.array(past + length, np.int32)}


@dataclass
class Decoder:
    inputs: str
    body: str
    extra_inputs: Callable = lambda batch, past, length: {}
    shared_heads: int = 2
    caches: tuple = ("key", "value")
    cache_shape: tuple = ("batch", 2, "past", SIZE)
    opset: int = 23

    def source(self, dtype=np.float32):
        shape = ", ".join(map(str, self.cache_shape))
        pasts = ", ".join(f"float[{shape}] past_{name}" for name in self.caches)
        presents = ", ".join(f"present_{name}" for name in self.caches)
        text = (
            f"g (float[batch, length, {WIDTH}] x, {pasts} {self.inputs}) => (y, {presents}) "
            f"{{ q3 = MatMul(x, wq) k3 = MatMul(x, wk) v3 = MatMul(x, wv) {self.body} }}"
        )
        model = parse_model(text.replace("float[", "float16[") if dtype is np.float16 else text, opset=self.opset)
        random = np.random.default_rng(0)
        widths = {"wq": WIDTH, "wk": self.shared_heads * SIZE, "wv": self.shared_heads * SIZE, "w": 3 * WIDTH}
        constants = {name: random.standard_normal((WIDTH, width), np.float32) / 8 for name, width in widths.items()}
        constants["bias"] = random.standard_normal(3 * WIDTH, np.float32)
        for name, array in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
        return model

    def feed(self, batch, past, length):
        x = np.random.default_rng([batch, past, length]).standard_normal((batch, length, WIDTH), np.float32)
        return {"x": x} | self.extra_inputs(batch, past, length)

    def feeds(self, batch, lengths):
        """For runs that add so many positions each."""
        return [self.feed(batch, sum(lengths[:run]), length) for run, length in enumerate(lengths)]

    def peer(self, batch):
        sizes = {"batch": batch, "past": 0}
        empty = np.zeros([sizes.get(dim, dim) for dim in self.cache_shape], np.float32)
        return Peer(self.source(), {f"past_{name}": empty for name in self.caches})


class Peer:
    """ONNX Runtime, with each present fed back as the next past."""

    def __init__(self, source, state, present_of=lambda name: name.replace("past", "present")):
        self.runner = onnxruntime_runner(source)
        self.state = state
        self.present_of = present_of

    def run(self, inputs):
        outputs = self.runner(inputs | self.state)
        self.state = {name: outputs.pop(self.present_of(name)) for name in self.state}
        return outputs


def integers(**lists):
    return "".join(f"{name} = Constant <value_ints = {values}> () " for name, values in lists.items())


def split(name, heads):
    return (
        integers(**{f"{name}_shape": [0, 0, heads, SIZE]})
        + f"{name}4 = Reshape({name}3, {name}_shape) {name} = Transpose <perm = [0, 2, 1, 3]> ({name}4) "
    )


def repeated(name, present):
    return (
        f"{name}5 = Unsqueeze({present}, two) {name}6 = Expand({name}5, groups) "
        f"{name}_length = Shape <start = 2, end = 3> ({present}) {name}_batch = Shape <end = 1> ({present}) "
        f"{name}_all = Concat <axis = 0> ({name}_batch, heads, {name}_length, size) "
        f"{name}7 = Reshape({name}6, {name}_all) "
    )


def formula(keys, values, output):
    return (
        integers(two=[2], groups=[1, 1, 3, 1, 1], heads=[HEADS], size=[SIZE], merged=[0, 0, WIDTH])
        + repeated("k", keys)
        + repeated("v", values)
        + "factor = Constant <value = float {0.25}> () kt = Transpose <perm = [0, 1, 3, 2]> (k7) s = MatMul(q, kt) "
        "t = Mul(s, factor) m = Add(t, mask) p = Softmax(m) o = MatMul(p, v7) "
        f"ot = Transpose <perm = [0, 2, 1, 3]> (o) {output} = Reshape(ot, merged) "
    )


SPLIT = split("q", HEADS) + split("k", 2) + split("v", 2)
MASK = ", float[batch, 1, length, total] mask"
APPEND = "{0}_key = Concat <axis = -2> (past_key, k) {0}_value = Concat <axis = -2> (past_value, v) "
GROUPED = f"q_num_heads = {HEADS}, kv_num_heads = 2"

DECODERS = {
    "formula": Decoder(
        MASK, SPLIT + APPEND.format("present") + formula("present_key", "present_value", "y"), causal_mask
    ),
    "merged": Decoder(
        MASK + ", bool[1] use_cache_branch",
        SPLIT
        + "y, present_key, present_value = If(use_cache_branch) <then_branch = later () => (z, all_key, all_value) {"
        + APPEND.format("all")
        + formula("all_key", "all_value", "z")
        + "}, else_branch = first () => (z, all_key, all_value) { all_key = Identity(k) all_value = Identity(v) "
        + formula("all_key", "all_value", "z")
        + "}>",
        lambda batch, past, length: causal_mask(batch, past, length) | {"use_cache_branch": np.array([past > 0])},
    ),
    "attention": Decoder(
        MASK,
        f"y, present_key, present_value = Attention <{GROUPED}> (q3, k3, v3, mask, past_key, past_value)",
        causal_mask,
    ),
    "scatter": Decoder(
        ", int64[batch] starts, int64[batch] counts",
        "present_key = TensorScatter <axis = 1> (past_key, k3, starts) "
        "present_value = TensorScatter <axis = 1> (past_value, v3, starts) "
        f'y = Attention <{GROUPED}> (q3, present_key, present_value, "", "", "", counts)',
        lambda batch, past, length: {"starts": np.full(batch, past), "counts": np.full(batch, past + length)},
        cache_shape=("batch", FIXED_LENGTH, 2 * SIZE),
        opset=24,
    ),
    "group_query": Decoder(
        ", int32[batch] last, int32 total",
        f"y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = {HEADS}, kv_num_heads = 2> "
        "(q3, k3, v3, past_key, past_value, last, total)",
        group_lengths,
    ),
    "group_query_with_bias": Decoder(
        ", int32[batch] last, int32 total, float[batch, 1, length, total] offsets",
        f"y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = {HEADS}, kv_num_heads = 2> "
        '(q3, k3, v3, past_key, past_value, last, total, "", "", "", offsets)',
        lambda batch, past, length: (
            group_lengths(batch, past, length)
            | {"offsets": np.random.default_rng(past).standard_normal((batch, 1, length, past + length), np.float32)}
        ),
    ),
    "multi_head": Decoder(
        "",
        f"y, present_key, present_value = com.microsoft.MultiHeadAttention <num_heads = {HEADS}, unidirectional = 1> "
        '(q3, k3, v3, "", "", "", past_key, past_value)',
        shared_heads=HEADS,
        cache_shape=("batch", HEADS, "past", SIZE),
    ),
    "stacked": Decoder(
        "",
        f"y, present_both = com.microsoft.Attention <num_heads = {HEADS}, unidirectional = 1> "
        '(x, w, bias, "", past_both)',
        caches=("both",),
        cache_shape=(2, "batch", HEADS, "past", SIZE),
    ),
}
