"""The tables of warm calls: their times, Treadle's lead, its means, and peak resident memory."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.measure import Contest, measure, prepare
from bench.runtimes import OpenVinoOnAvx2, TreadleOnAvx2
from bench.settings import Settings
from bench.tables import bytes_text, table_text, timing_text
from bench.workload import Workload


def _lead_text(lead: float | None) -> str:
    return "" if lead is None else f"{lead:.2f}"


def _remarks(contests: Sequence[Contest]) -> Iterator[str]:
    for contest in contests:
        for outcome in [contest.ours, *contest.peers]:
            subject = f'{outcome.title} on "{contest.workload.title}"'
            if outcome.failure:
                yield f"{subject}: `{' '.join(outcome.failure.replace('`', '').split())[:200]}`"
            elif (outcome.difference or 0) > contest.workload.tolerance:
                yield f"{subject}: its outputs differ by {outcome.difference:.0e}."


def _times_text(title: str, contests: Sequence[Contest], notes: Sequence[str]) -> str:
    if not contests:
        return "\n\n".join(notes)
    peers = [peer.title for peer in contests[0].peers]
    rows = [["workload", "threads", "Treadle", *peers, *(f"lead on {peer}" for peer in peers), "difference"]]
    for contest in contests:
        outcomes = [contest.ours, *contest.peers]
        times = [timing_text(outcome.samples) if outcome.samples else "cannot run it" for outcome in outcomes]
        leads = [_lead_text(contest.lead_on(peer)) for peer in contest.peers]
        difference = "" if contest.ours.difference is None else f"{contest.ours.difference:.0e}"
        rows.append([contest.workload.title, str(contest.threads), *times, *leads, difference])
    return table_text(title, rows, [*notes, *dict.fromkeys(_remarks(contests))])


def family_leads(contests: Sequence[Contest]) -> list[float]:
    """One lead on the faster peer for each workload, or for each family of them."""
    leads = defaultdict(list)
    for contest in contests:
        if contest.lead is not None:
            leads[contest.workload.family or contest.workload.name].append(contest.lead)
    return [statistics.geometric_mean(family) for family in leads.values()]


def _means_text(title: str, contests: Sequence[Contest]) -> str:
    rows = [["threads", "workloads", "geometric mean", "dense workloads", "their geometric mean", "lowest lead"]]
    for threads in dict.fromkeys(contest.threads for contest in contests):
        every = [contest for contest in contests if contest.threads == threads]
        dense = [contest for contest in every if contest.workload.is_dense]
        rows.append([str(threads)])
        for leads in map(family_leads, (every, dense)):
            rows[-1] += [str(len(leads)), _lead_text(statistics.geometric_mean(leads) if leads else None)]
        rows[-1].append(_lead_text(min(family_leads(every), default=None)))
    return table_text(title, rows)


def _memory_text(contests: Sequence[Contest], settings: Settings) -> str:
    rows = [["workload", "threads", *(runtime.title for runtime in settings.runtimes)]]
    for contest in contests:
        peaks = [
            bytes_text(outcome.peak_bytes) if outcome.samples else "" for outcome in [contest.ours, *contest.peers]
        ]
        rows.append([contest.workload.title, str(contest.threads), *peaks])
    return table_text("Peak resident memory of the process, Python included. Treadle loads a `.trdl` file.", rows)


def report_speed(workloads: Sequence[Workload], settings: Settings) -> list[Contest]:
    notes: list[str] = []
    contests = [
        measure(prepared, settings.runtimes, threads, settings)
        for prepared in prepare(workloads, settings, notes)
        for threads in settings.threads
    ]
    title = (
        f"Time of a call from Python: the median of {settings.rounds} alternating rounds, ± half the interquartile "
        "range.\nA lead above 1 means that Treadle is faster. The difference is between its outputs and ONNX Runtime's."
    )
    settings.publish("speed", _times_text(title, contests, notes))
    settings.publish("means", _means_text("Treadle's lead on whichever peer is faster on each workload.", contests))
    settings.publish("resident", _memory_text(contests, settings))
    return contests


def report_overheads(workloads: Sequence[Workload], settings: Settings) -> None:
    notes: list[str] = []
    contests = [measure(prepared, settings.runtimes, 1, settings) for prepared in prepare(workloads, settings, notes)]
    settings.publish("overheads", _times_text("Costs that do not depend on the size of the data.", contests, notes))


def report_avx2(workloads: Sequence[Workload], settings: Settings) -> None:
    notes: list[str] = []
    contests = [
        measure(prepared, [TreadleOnAvx2, OpenVinoOnAvx2], settings.threads[0], settings)
        for prepared in prepare(workloads, settings, notes)
    ]
    if leads := family_leads(contests):
        notes.append(f"The geometric mean of the {len(leads)} leads is {statistics.geometric_mean(leads):.2f}.")
    title = "Both held to AVX2. The difference is between their outputs."
    settings.publish("avx2", _times_text(title, contests, notes))
