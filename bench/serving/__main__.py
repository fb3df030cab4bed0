"""Times /v1/embeddings beside the same HTTP layer over ONNX Runtime, and beside the batcher alone; then floods it."""

import argparse
import base64
import collections
import contextlib
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import uvloop

from bench.serving.callers import (
    MISBEHAVING_RATE,
    NOT_REFUSED,
    beside_misbehaving,
    closed_loop,
    embedding_request,
    open_loop,
)
from bench.tables import bytes_text, seconds_text, table_text
from treadle.sources import find_model

CALLERS = 16
SENTENCES = 256
FLOOD_FACTOR = 10
FLOOD_MEMORY_LIMIT = "256MiB"
TOLERANCE = 1e-4
# ONNX Runtime's idle threads spin for a while, which would slow whoever comes next.
PAUSE_SECONDS = 0.1


def real_sentences() -> list[str]:
    """From Python's language reference, which its standard library holds."""
    paragraphs = (" ".join(each.split()) for _, text in sorted(topics.items()) for each in text.split("\n\n"))
    sentences = {each for paragraph in paragraphs for each in re.split(r"(?<=[.?!]) ", paragraph)}
    prose = sorted(each for each in sentences if re.fullmatch(r"[A-Z][\w ,;:'’\"()-]{10,}\.", each))
    return random.Random(0).sample(prose, SENTENCES)


@dataclass
class Server:
    title: str
    port: int
    process: subprocess.Popen[bytes]
    is_disturbed: bool = False
    rates: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def run(self, requests: list[bytes]) -> list[bytes]:
        time.sleep(PAUSE_SECONDS)
        load = closed_loop(self.port, requests, CALLERS)
        if self.is_disturbed:
            load = beside_misbehaving(self.port, requests[0], collections.Counter(), load)
        seconds, latencies, answers = uvloop.run(load)
        self.rates.append(len(requests) / seconds)
        self.latencies += latencies
        return answers

    def memory(self, kind: str) -> int:
        (kilobytes,) = re.findall(rf"{kind}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(kilobytes) << 10


@contextlib.contextmanager
def started(title: str, *words: object) -> Iterator[Server]:
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([sys.executable, "-m", *map(str, words)], stderr=log) as process,
    ):
        try:
            while not (found := re.search(r"listening on \S+:(\d+)\n", text := Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"{title} did not start:\n{text}")
                time.sleep(0.02)
            yield Server(title, int(found[1]), process)
        finally:
            process.kill()


def vectors_in(answers: list[bytes]) -> np.typing.NDArray[np.float32]:
    texts = (json.loads(answer)["data"][0]["embedding"] for answer in answers)
    return np.array([np.frombuffer(base64.b64decode(text), np.float32) for text in texts])


def ratio_text(ours: list[float], theirs: list[float]) -> str:
    low, median, high = statistics.quantiles(np.divide(ours, theirs), n=4, method="inclusive")
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def latency_texts(latencies: list[float]) -> list[str]:
    return [seconds_text(float(seconds)) for seconds in np.percentile(latencies, [50, 99])]


def compare(model: Path, sentences: list[str], rounds: int, options: list[str]) -> None:
    requests = list(map(embedding_request, sentences))
    cores = len(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(started("Treadle", "treadle", "serve", model, "--port", 0, *options))
        peers = []
        for way, max_batch in (("one at a time", 1), ("padded batches", 32)):
            tried = []
            for workers, threads in dict.fromkeys([(cores, 1), (1, cores)]):
                title = f"ONNX Runtime, {way}, {workers} x {threads} threads"
                tried.append(
                    stack.enter_context(started(title, "bench.serving.peer", model, workers, threads, max_batch))
                )
                tried[-1].run(requests[: 2 * CALLERS])
                tried[-1].run(requests[: SENTENCES // 2])
            peers.append(max(tried, key=lambda server: server.rates[-1]))
        words = [sys.executable, "-m", "bench.serving.in_process", str(model), str(CALLERS)]
        alone = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        print(json.dumps(sentences), file=alone.stdin)

        def in_process_rate() -> float:
            assert alone.stdout is not None
            time.sleep(PAUSE_SECONDS)
            print(file=alone.stdin, flush=True)
            return len(sentences) / float(alone.stdout.readline())

        in_process_rate()
        answers = ours.run(requests)
        difference = max(np.abs(vectors_in(answers) - vectors_in(peer.run(requests))).max() for peer in peers)
        if not difference <= TOLERANCE:
            raise RuntimeError(f"the embeddings differ by {difference}")
        disturbed = Server(f"Treadle, beside {MISBEHAVING_RATE} bad clients a second", ours.port, ours.process, True)
        servers, in_process = [ours, disturbed, *peers], []
        for server in servers:
            server.rates, server.latencies = [], []
        for turn in range(rounds):
            for server in servers[:: -1 if turn % 2 else 1]:
                server.run(requests)
            in_process.append(in_process_rate())

    rows = [["server", "requests a second", "median", "99th percentile", "Treadle's ratio (quartiles)"]]
    for server in servers:
        ratio = "" if server is ours else ratio_text(ours.rates, server.rates)
        rows.append([server.title, f"{statistics.median(server.rates):.0f}", *latency_texts(server.latencies), ratio])
    rows.append(
        ["Treadle in process", f"{statistics.median(in_process):.0f}", "", "", ratio_text(ours.rates, in_process)]
    )
    tokens = [json.loads(answer)["usage"]["prompt_tokens"] for answer in answers]
    title = (
        f"{CALLERS} callers, {min(tokens)} to {max(tokens)} tokens ({np.mean(tokens):.0f} on average), {cores} cores"
    )
    print(table_text(title, rows, [f"{rounds} alternating rounds. The embeddings differ by {difference:.0e} at most."]))


def flood(model: Path, sentences: list[str], seconds: float, options: list[str]) -> None:
    requests = list(map(embedding_request, sentences))
    with started(
        "Treadle", "treadle", "serve", model, "--port", 0, "--memory-limit", FLOOD_MEMORY_LIMIT, *options
    ) as server:
        idle = server.memory("VmRSS")
        # This resets the peak, which compiling has set.
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        for _ in range(4):
            server.run(requests)
        capacity = statistics.median(server.rates[1:])
        counts = collections.Counter[str]()
        load = open_loop(server.port, requests, FLOOD_FACTOR * capacity, seconds)
        result = uvloop.run(beside_misbehaving(server.port, requests[0], counts, load))
        server.run(requests)
        peak = server.memory("VmHWM")
    rows = [["status", "requests", "median", "99th percentile"]]
    rows += [
        [str(status or "none"), str(len(each)), *latency_texts(each)]
        for status, each in sorted(result.latencies.items())
    ]
    rate = result.sent / seconds
    title = (
        f"{rate:.0f} requests a second for {seconds:.0f} s, {rate / capacity:.1f} times the capacity of {capacity:.0f}"
    )
    notes = [
        f"Beside them came {', '.join(f'{count} {kind}' for kind, count in counts.items())} clients.",
        f"The last answer came {seconds_text(result.drain_seconds)} after the last request.",
        f"The next round ran at {server.rates[-1] / capacity:.0%} of the capacity.",
        f"Resident memory grew by at most {bytes_text(peak - idle)}, under a limit of {FLOOD_MEMORY_LIMIT}.",
    ]
    print(table_text(title, rows, notes))
    if (
        counts[NOT_REFUSED]
        or result.latencies.keys() - {200, 503}
        or sum(map(len, result.latencies.values())) != result.sent
    ):
        raise RuntimeError("some requests were neither answered nor refused")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--model", default="hf://Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--rounds", type=int, default=10, help="by default 10; 0 leaves the comparison out")
    parser.add_argument("--flood", type=float, default=60, metavar="SECONDS", help="by default 60; 0 leaves it out")
    arguments, options = parser.parse_known_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    model, sentences = Path(find_model(arguments.model)), real_sentences()
    if arguments.rounds:
        compare(model, sentences, arguments.rounds, options)
    if arguments.flood:
        flood(model, sentences, arguments.flood, options)


if __name__ == "__main__":
    main()
