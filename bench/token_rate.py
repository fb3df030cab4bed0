"""How fast decoding reads its weights, beside the fastest that the machine reads as many bytes."""

import statistics
import time
from collections.abc import Sequence

import treadle
from bench.decoders import SMOLLM_PROMPT, SMOLLM_TOKENS, TEXT_DECODERS, text_feeds
from bench.idle import wait_until_idle
from bench.limits import reading_seconds
from bench.measure import prepare
from bench.runtimes import Feed, Treadle
from bench.settings import Settings, show_progress
from bench.tables import bytes_text, table_text, timing_text

ROUND_TOKENS = 16
# The tokens of a round lie around the workload's mean length.
PAST = SMOLLM_PROMPT + (SMOLLM_TOKENS - ROUND_TOKENS) // 2


def token_seconds(session: treadle.Session, feeds: Sequence[Feed]) -> float:
    start = time.perf_counter()
    for feed in feeds:
        session.run(feed)
    seconds = time.perf_counter() - start
    session.rewind(len(feeds))
    wait_until_idle()
    return seconds / len(feeds)


def report_decoding(settings: Settings) -> None:
    rows = [["workload", "threads", "token", "read for a token", "reading alone", "GB/s", "share of bandwidth"]]
    for workload in TEXT_DECODERS:
        if not (prepared := prepare(workload, settings)) or not workload.work:
            continue
        size = workload.work(prepared.sources)[-1].buffer_bytes
        prompt, *feeds = text_feeds(prepared.feeds[0]["ids"][:, : PAST + ROUND_TOKENS], PAST)
        for threads in settings.threads:
            show_progress(f"timing the tokens of {workload.name} at {threads} threads")
            session = Treadle().session(prepared.compiled[0], threads)
            session.run(prompt)
            token_seconds(session, feeds)
            rounds = [(token_seconds(session, feeds), reading_seconds(threads, size)) for _ in range(settings.rounds)]
            tokens, readings = zip(*rounds, strict=True)
            token = statistics.median(tokens)
            times = [timing_text(tokens), bytes_text(size), timing_text(readings)]
            rates = [f"{size / token / 1e9:.1f}", f"{statistics.median(readings) / token:.0%}"]
            rows.append([workload.name, str(threads), *times, *rates])
    title = (
        f"A session's token reads all weights and the KV cache. Rounds of {ROUND_TOKENS} tokens, after {PAST} others, "
        "alternate with reading\nas many bytes alone, in the best of 16 trials with 1 to 8 prefetched streams."
    )
    settings.publish("decoding", table_text(title, rows))
