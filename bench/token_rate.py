"""How fast decoding reads its weights, beside the fastest that the machine reads as many bytes."""

import statistics
import time

from bench.decoders import SMOLLM_TOKENS, TEXT_DECODERS, text_feeds
from bench.limits import machine_limits
from bench.measure import prepare
from bench.runtimes import Treadle
from bench.settings import Settings, show_progress
from bench.tables import bytes_text, seconds_text, table_text


def report_decoding(settings: Settings) -> None:
    rows = [["workload", "threads", "prompt", "token", "read for a token", "GB/s", "machine's GB/s", "share"]]
    for workload in TEXT_DECODERS:
        if not (prepared := prepare(workload, settings)) or not workload.work:
            continue
        size = workload.work(prepared.sources)[-1].buffer_bytes
        for threads in settings.threads:
            show_progress(f"timing the tokens of {workload.name} at {threads} threads")
            session = Treadle().session(prepared.compiled[0], threads)
            feeds = text_feeds(prepared.feeds[0]["ids"])
            session.run(feeds[0])
            session.reset()
            times = []
            for feed in feeds:
                start = time.perf_counter()
                session.run(feed)
                times.append(time.perf_counter() - start)
            token = statistics.median(times[1:])
            bandwidth = machine_limits(threads, size)[1]
            rates = [f"{size / token / 1e9:.1f}", f"{bandwidth / 1e9:.1f}", f"{size / token / bandwidth:.0%}"]
            rows.append([workload.title, str(threads), *map(seconds_text, (times[0], token)), bytes_text(size), *rates])
    title = (
        f"Treadle's median of {SMOLLM_TOKENS} tokens, each of which reads all weights and the cache, beside the best "
        "of 1 to 8 prefetched\nstreams over as many bytes."
    )
    settings.publish("decoding", table_text(title, rows))
