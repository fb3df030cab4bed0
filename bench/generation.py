"""Generating text with SmolLM2 in 4 bits: beside its peers, and what batching, prefix reuse and speculation gain."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bench.decoders import FOUR_BIT_BYTES, SMOLLM, SMOLLM_WEIGHTS
from bench.limits import reading_seconds
from bench.llama import llama_python, smollm_gguf
from bench.settings import Settings, show_progress
from bench.tables import table_text, timing_text
from zoo.genai import folders_of, genai_python

TOKENS = 48
STREAMS = 8
# Rounding can part two answers at any close choice, but a quotation has few of those.
MIN_SAME_TOKENS = 8
PASSAGE = (
    "The mill stood where the river bent to the east. Its wheel turned two pairs of stones, one for wheat and one for "
    "barley, and a belt ran from the shaft to a saw in the yard. In dry summers the miller worked at night, when the "
    "pond had filled again, and the farmers left their sacks under the porch with a name chalked on each of them."
)
QUOTE = f"Repeat this text exactly, word for word.\n\n{PASSAGE}"
STORY = "Write a long story about a lighthouse keeper who finds a strange map."

Reply = dict[str, Any]
Ask = Callable[..., Reply]


@contextmanager
def started(python: str | Path, name: str, model: Path, threads: int) -> Iterator[Ask]:
    command = [str(python), "-m", "bench.generation_worker", name, str(model), str(threads)]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(prompts: Sequence[Sequence[int]], count: int = TOKENS, **options: Any) -> Reply:
            assert process.stdin
            assert process.stdout
            print(json.dumps({"prompts": prompts, "count": count} | options), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"the worker for {name} has ended")
            reply: Reply = json.loads(line)
            return reply

        yield ask


def alternate(calls: dict[str, Callable[[], Reply]], rounds: int) -> dict[str, list[Reply]]:
    """The first round only warms up."""
    replies: dict[str, list[Reply]] = {name: [] for name in calls}
    for turn in range(rounds + 1):
        for name in reversed(calls) if turn % 2 else calls:
            replies[name].append(calls[name]())
    return {name: own[1:] for name, own in replies.items()}


def first_token(replies: Sequence[Reply]) -> list[float]:
    return [reply["times"][0] for reply in replies]


def later_token(replies: Sequence[Reply]) -> list[float]:
    """Streams start one after another, so the first and last steps of a batch are not full."""
    seconds = []
    for reply in replies:
        streams, times = len(reply["tokens"]), reply["times"]
        times = times[: len(times) - streams + 1]
        seconds.append((times[-1] - times[0]) / (len(times) - 1) / streams)
    return seconds


def ratio_text(slower: Sequence[float], faster: Sequence[float]) -> str:
    return f"{statistics.median(slower) / statistics.median(faster):.2f}"


def chat_prompt(folder: Path, question: str, answer: str = "") -> list[int]:
    text = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}"
    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(text).ids)


def peer_rows(settings: Settings, folder: Path, threads: int) -> Iterator[list[str]]:
    prompt = chat_prompt(folder, QUOTE, "The mill stood")
    runtimes: dict[str, tuple[str | Path, str, Path]] = {
        "Treadle": (sys.executable, "treadle", folder),
        "ONNX Runtime GenAI": (genai_python(), "genai", folder),
        "llama.cpp": (llama_python(), "llama", smollm_gguf()),
        "llama.cpp, flash attention": (llama_python(), "llama-flash", smollm_gguf()),
    }
    cache = 2 * SMOLLM.layers * SMOLLM.heads * SMOLLM.size * 4 * (len(prompt) + TOKENS // 2)
    size = int(SMOLLM_WEIGHTS * FOUR_BIT_BYTES) + cache
    with ExitStack() as stack:
        workers = {title: stack.enter_context(started(*parts, threads)) for title, parts in runtimes.items()}
        calls: dict[str, Callable[[], Reply]] = {"reading": lambda: {"seconds": reading_seconds(threads, size)}}
        replies = alternate(calls | {title: partial(ask, [prompt]) for title, ask in workers.items()}, settings.rounds)
    ours = replies["Treadle"]
    reading = statistics.median(reply["seconds"] for reply in replies.pop("reading"))
    share = reading / statistics.median(later_token(ours))
    for title, own in replies.items():
        same = len(os.path.commonprefix([own[0]["tokens"][0], ours[0]["tokens"][0]]))
        if same < MIN_SAME_TOKENS:
            settings.faults.append(f"{title} and Treadle begin their answers with only {same} tokens in common")
        row = [title, str(threads)]
        for measure in first_token, later_token:
            row += [timing_text(measure(own)), ratio_text(measure(own), measure(ours)) if own is not ours else ""]
        yield [*row, *((f"{same} of {TOKENS}", "") if own is not ours else ("", f"{share:.0%}"))]


def feature_rows(settings: Settings, folder: Path, threads: int) -> Iterator[list[str]]:
    quote, story = chat_prompt(folder, QUOTE, "The mill stood"), chat_prompt(folder, STORY)
    stories = [chat_prompt(folder, f"{number}. {STORY}") for number in range(STREAMS)]
    with started(sys.executable, "treadle", folder, threads) as ask:
        second = quote + ask([quote])["tokens"][0] + chat_prompt(folder, "Who worked at night?")
        # The order changes from round to round, so the second turn brings its own first.
        calls: dict[str, Callable[[], Reply]] = {
            "story": partial(ask, [story]),
            "drafted story": partial(ask, [story], speculate=True),
            "streams": partial(ask, stories),
            "quote": partial(ask, [quote]),
            "drafted quote": lambda: ask([quote], speculate=True) | {"next": ask([second], 1, reuse=True)},
            "turn afresh": partial(ask, [second], 1),
        }
        replies = alternate(calls, settings.rounds)
    replies["turn"] = [reply["next"] for reply in replies["drafted quote"]]
    for title, plain, other, measure, target in [
        (f"a token, among {STREAMS} streams", "story", "streams", later_token, "2.5"),
        ("a token of a quotation, with speculation", "quote", "drafted quote", later_token, "1.5"),
        ("a token of free text, with speculation", "story", "drafted story", later_token, "0.97"),
        ("the first token of a second turn", "turn afresh", "turn", first_token, ""),
    ]:
        if other != "streams" and replies[plain][0]["tokens"] != replies[other][0]["tokens"]:
            settings.faults.append(f"{title} is not that of plain decoding")
        without, with_it = measure(replies[plain]), measure(replies[other])
        yield [title, str(threads), timing_text(without), timing_text(with_it), ratio_text(without, with_it), target]


def report_generation(settings: Settings) -> None:
    (folder,) = folders_of("smollm2-int4")
    rows = [
        ["runtime", "threads", "prompt", "Treadle's lead", "token", "Treadle's lead", "same tokens", "of bandwidth"]
    ]
    for threads in settings.threads:
        show_progress(f"generating text at {threads} threads")
        rows += peer_rows(settings, folder, threads)
    title = (
        f"SmolLM2-135M in 4 bits from GenAI's builder: a prompt of {len(chat_prompt(folder, QUOTE, 'The mill stood'))} "
        f"tokens, then {TOKENS} greedy ones, with no speculation\nor prefix reuse. The last column is the least "
        "time to read the weights and the KV cache, over that of a token."
    )
    settings.publish("generation", table_text(title, rows))


def report_generator_features(settings: Settings) -> None:
    (folder,) = folders_of("smollm2-int4")
    rows = [["time of", "threads", "without", "with", "times as fast", "target"]]
    for threads in settings.threads:
        show_progress(f"timing the generator's features at {threads} threads")
        rows += feature_rows(settings, folder, threads)
    settings.publish("generator", table_text("What batching, speculation and prefix reuse gain on that model.", rows))
