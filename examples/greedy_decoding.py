"""Greedy decoding with the loop inside the graph: one call makes a whole sentence, however long it turns out.

python greedy_decoding.py "the loom"

The language model is a toy that predicts a byte from the eight before it, and knows three sentences by heart.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import treadle

SENTENCES = [
    b"the loom lifts the warp when the weaver steps on a treadle.",
    b"a shuttle carries the weft from one edge to the other.",
    b"every row is beaten into place before the next begins.",
]
CONTEXT = 8
LONGEST = 100


def fit() -> tuple[NDArray[Any], ...]:
    """Random embeddings, a random hidden layer, and an output layer fitted by least squares."""
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(256, 16))
    hidden = random.normal(0, 0.1, (CONTEXT * 16, 512))
    padded = [np.frombuffer(text.rjust(len(text) + CONTEXT - 1), np.uint8) for text in SENTENCES]
    windows = np.concatenate([np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1) for text in padded])
    features = np.tanh(embeddings[windows[:, :-1]].reshape(len(windows), -1) @ hidden)
    output = np.linalg.lstsq(features, np.eye(256)[windows[:, -1]])[0]
    return tuple(weights.astype(np.float32) for weights in (embeddings, hidden, output))


def build_decoder() -> treadle.Model:
    embeddings, hidden, output = fit()
    graph = treadle.GraphBuilder()

    def last(tokens: treadle.Value, count: int) -> treadle.Value:
        return graph.add("Slice", tokens, [-count], [sys.maxsize])

    def is_unfinished(tokens: treadle.Value) -> treadle.Value:
        has_room = graph.add("Less", graph.add("Size", tokens), LONGEST)
        return graph.add("And", has_room, graph.add("Not", graph.add("Equal", last(tokens, 1), ord("."))))

    def append_best(tokens: treadle.Value) -> treadle.Value:
        context = graph.add("Reshape", graph.add("Gather", embeddings, last(tokens, CONTEXT)), [1, -1])
        logits = graph.add("MatMul", graph.add("Tanh", graph.add("MatMul", context, hidden)), output)
        return graph.add("Concat", tokens, graph.add("ArgMax", logits, axis=1, keepdims=0), axis=0)

    (tokens,) = graph.add_while([graph.input("prompt", np.int64, ["length"])], is_unfinished, append_best)
    graph.output("tokens", tokens)
    return treadle.compile(graph)


def main() -> None:
    decoder = build_decoder()
    for prompt in sys.argv[1:] or ["the loom", "a shu", "every"]:
        tokens = decoder.run({"prompt": list(prompt.encode().rjust(CONTEXT))})["tokens"]
        print(bytes(tokens.tolist()).decode(errors="replace").lstrip())


if __name__ == "__main__":
    main()
