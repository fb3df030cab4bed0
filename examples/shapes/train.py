"""Trains a small network to tell four shapes apart, with NumPy alone, and writes it as shapes.onnx."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from drawing import LABELS, SIZE, draw
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Floats = NDArray[np.float32]
Layers = list[tuple[Floats, Floats]]


def activations(layers: Layers, images: Floats) -> list[Floats]:
    """The input of each layer, and last the logits."""
    values = [images.reshape(len(images), -1)]
    for weights, bias in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + bias, 0))
    return [*values, values[-1] @ layers[-1][0] + layers[-1][1]]


def train(random: np.random.Generator, steps: int = 3000, batch: int = 64) -> Layers:
    """Gradient descent on the cross entropy, with new drawings at each step."""
    layers: Layers = [
        (random.normal(0, np.sqrt(2 / rows), (rows, columns)).astype(np.float32), np.zeros(columns, np.float32))
        for rows, columns in pairwise([SIZE * SIZE, 64, 32, len(LABELS)])
    ]
    for step in range(steps):
        labels = random.integers(len(LABELS), size=batch)
        *inputs, logits = activations(layers, draw(labels, random))
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        gradient = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(len(LABELS))[labels]
        rate = 0.2 * (1 - step / steps) / batch
        for (weights, bias), values in zip(reversed(layers), reversed(inputs), strict=True):
            earlier = (gradient @ weights.T) * (values > 0)
            weights -= rate * values.T @ gradient
            bias -= rate * gradient.sum(axis=0)
            gradient = earlier
    return layers


def to_onnx(layers: Layers) -> onnx.ModelProto:
    nodes = [helper.make_node("Flatten", ["image"], ["x0"], "flatten")]
    constants = []
    for index, (weights, bias) in enumerate(layers):
        constants += [numpy_helper.from_array(weights, f"w{index}"), numpy_helper.from_array(bias, f"b{index}")]
        op, output = ("Softmax", "probabilities") if index == len(layers) - 1 else ("Relu", f"x{index + 1}")
        nodes += [
            helper.make_node("Gemm", [f"x{index}", f"w{index}", f"b{index}"], [f"y{index}"], f"dense{index}"),
            helper.make_node(op, [f"y{index}"], [output], f"activation{index}"),
        ]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", SIZE, SIZE])
    probabilities = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", len(LABELS)])
    graph = helper.make_graph(nodes, "shapes", [image], [probabilities], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"labels": ",".join(LABELS)})
    return model


def main() -> None:
    random = np.random.default_rng(0)
    layers = train(random)
    labels = random.integers(len(LABELS), size=2000)
    accuracy = np.mean(activations(layers, draw(labels, random))[-1].argmax(axis=1) == labels)
    print(f"right on {accuracy:.1%} of {len(labels)} new drawings")
    onnx.save(to_onnx(layers), Path(__file__).with_name("shapes.onnx"))


if __name__ == "__main__":
    main()
