"""Continues a text with a language model whose key-value cache stays in the session.

pip install 'tokenizers>=1' 'optimum-onnx'
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
python generate_text.py smollm2/model.onnx smollm2/tokenizer.json "The capital of France is"
"""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
from tokenizers import Tokenizer

import treadle


def generate(model: treadle.Model, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, without end. Each run is fed only the tokens that the session has not seen."""
    session = treadle.Session(model)
    wanted = [value.name for value in model.inputs]
    ids, seen = prompt, 0
    while True:
        inputs = {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, seen + len(ids)), np.int64),
            "position_ids": np.arange(seen, seen + len(ids), dtype=np.int64)[None],
        }
        logits = session.run({name: array for name, array in inputs.items() if name in wanted})["logits"]
        seen += len(ids)
        ids = [int(logits[0, -1].argmax())]
        yield ids[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with a language model.")
    parser.add_argument("model", help="an ONNX decoder with past inputs and present outputs")
    parser.add_argument("tokenizer", help="its tokenizer.json")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add; by default 40")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer).compile()
    prompt = list(tokenizer.encode(arguments.text).ids)
    if not prompt:
        parser.error("the text has no tokens")
    model = treadle.compile(arguments.model, state="auto")

    stream = tokenizer.decode_stream(prompt)
    print(arguments.text, end="", flush=True)
    start, count = time.perf_counter(), 0
    for token in islice(generate(model, prompt), max(arguments.tokens, 0)):
        # A special token, which has no text, ends the answer.
        if not tokenizer.decode([token]):
            break
        count += 1
        print(stream.step(token) or "", end="", flush=True)
    print()
    print(f"{count} tokens in {time.perf_counter() - start:.2f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
