"""Builds graphs of convolutions, one call for each node."""

import numpy as np
from onnx.helper import make_node

from support import make_model


class ImageGraph:
    def __init__(self, channels, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.constants = {}
        self.channels = {"x": channels}

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def add(self, op, inputs, channels=None, **attributes):
        """Takes a list of channel counts for a node of several outputs."""
        counts = channels if isinstance(channels, list) else [channels or self.channels[inputs[0]]]
        names = [f"v{len(self.nodes)}_{index}" for index in range(len(counts))]
        self.channels |= dict(zip(names, counts, strict=True))
        self.nodes.append(make_node(op, inputs, names, **attributes))
        return names if isinstance(channels, list) else names[0]

    def conv(self, x, filters, taps=1, stride=1, group=1, then="Relu", pad=None, dilation=1):
        depth = self.channels[x] // group
        weights = self.random.standard_normal((filters, depth, taps, taps), np.float32) / np.float32(taps * depth**0.5)
        operands = [x, self.constant(weights), self.constant(self.random.standard_normal(filters, np.float32))]
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2}
        y = self.add(
            "Conv", operands, filters, group=group, pads=[taps // 2 * dilation if pad is None else pad] * 4, **window
        )
        if then == "Silu":
            return self.add("Mul", [y, self.add("Sigmoid", [y])])
        if then == "PRelu":
            return self.add("PRelu", [y, self.constant(self.random.standard_normal((filters, 1, 1), np.float32))])
        return self.add(then, [y]) if then else y

    def concat(self, *parts):
        return self.add("Concat", list(parts), sum(self.channels[part] for part in parts), axis=1)

    def split(self, x, *sizes):
        return self.add("Split", [x, self.constant(sizes)], list(sizes), axis=1)

    def slice(self, x, start, end):
        return self.add("Slice", [x, *(self.constant([number]) for number in (start, end, 1))], end - start)

    def shuffle(self, x, groups):
        channels = self.channels[x]
        grouped = self.add("Reshape", [x, self.constant([0, groups, channels // groups, -1])])
        swapped = self.add("Transpose", [grouped], perm=[0, 2, 1, 3])
        return self.add("Reshape", [swapped, self.add("Shape", [x])])

    def model(self, *outputs):
        inputs = {"x": (np.float32, ["batch", self.channels["x"], "height", "width"])}
        return make_model(self.nodes, inputs, list(outputs), self.constants)
