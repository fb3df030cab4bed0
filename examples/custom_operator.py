"""Adds an operator written in NumPy, whose output's size depends on the data, and runs it after a save and a load."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import treadle


def peaks(signal: NDArray[np.float32], *, height: float = 0.0) -> NDArray[np.int64]:
    """The positions of the local maxima above `height`."""
    middle = signal[1:-1]
    return np.flatnonzero((middle > signal[:-2]) & (middle > signal[2:]) & (middle > height)) + 1


def peaks_range(node: treadle.NodeDescriptor) -> None:
    node.outputs[0].min_shape = [0]
    node.outputs[0].max_shape = [node.inputs[0].max_shape[0] // 2]


registry = treadle.Registry()
registry.add_operator("custom.Peaks", peaks, ranges=peaks_range, output_dtypes=[np.int64])

# In an ONNX file, this is a node of type "Peaks" in the domain "custom".
graph = treadle.GraphBuilder(registry)
signal = graph.input("signal", np.float32, ["length"])
graph.output("heights", graph.add("Gather", signal, graph.add("custom.Peaks", signal, height=2.0)))

with tempfile.TemporaryDirectory() as folder:
    treadle.compile(graph, ranges={"length": (0, 1000)}).save(Path(folder, "peaks.trdl"))
    model = treadle.load(Path(folder, "peaks.trdl"), registry=registry)

print(model.run({"signal": [0, 1, 0, 5, 2, 3, 1, 4]})["heights"])
print(f"no run can need more than {model.memory_bound(threads=1)} bytes")
