"""One runtime that generates text, in its own process and environment: its arguments are `NAME MODEL THREADS`.

Each line of its input is a request in JSON. It answers with the tokens of each stream, and when each of the first came.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bench.idle import wait_until_idle

# Takes a prompt, a number of tokens and further options, and yields the likeliest tokens.
Generate = Callable[..., Iterator[int]]


def open_treadle(path: str, threads: int) -> Generate:
    import treadle

    generator = treadle.Generator(path, threads=threads)

    def generate(prompt: list[int], count: int, speculate: bool = False, reuse: bool = False) -> Iterator[int]:
        if not reuse:
            generator.trim()
        return generator.generate(prompt, max_tokens=count, speculate=speculate)

    return generate


def open_genai(path: str, threads: int) -> Generate:
    import onnxruntime_genai as genai

    config = genai.Config(path)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        options = genai.GeneratorParams(model)
        options.set_search_options(do_sample=False, max_length=len(prompt) + count)
        generator = genai.Generator(model, options)

        def tokens() -> Iterator[int]:
            generator.append_tokens(prompt)
            while not generator.is_done():
                generator.generate_next_token()
                yield int(generator.get_next_tokens()[0])

        return tokens()

    return generate


def open_llama(path: str, threads: int, flash_attention: bool) -> Generate:
    import llama_cpp
    import numpy as np

    model = llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, flash_attn=flash_attention, verbose=False)

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        """NumPy finds the likeliest token sooner than the package's own chain of samplers does."""
        model.reset()
        tokens = prompt
        for _ in range(count):
            model.eval(tokens)
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
            tokens = [int(logits.argmax())]
            yield tokens[0]

    return generate


OPENERS: dict[str, Callable[[str, int], Generate]] = {
    "treadle": open_treadle,
    "genai": open_genai,
    "llama": partial(open_llama, flash_attention=False),
    "llama-flash": partial(open_llama, flash_attention=True),
}


def answer(generate: Generate, prompts: list[list[int]], count: int, **options: Any) -> dict[str, Any]:
    """What a runtime does to get ready for a request is not timed. The streams are read in turn."""
    streams = [generate(prompt, count, **options) for prompt in prompts]
    start = time.perf_counter()
    steps = [(tokens, time.perf_counter() - start) for tokens in zip(*streams, strict=True)]
    return {"tokens": list(zip(*(tokens for tokens, _ in steps), strict=True)), "times": [when for _, when in steps]}


if __name__ == "__main__":
    name, model_path, thread_count = sys.argv[1:]
    opened = OPENERS[name](model_path, int(thread_count))
    for line in sys.stdin:
        reply = answer(opened, **json.loads(line))
        wait_until_idle()
        print(json.dumps(reply), flush=True)
