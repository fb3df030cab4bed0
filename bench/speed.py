"""The tables of warm calls: their times, Treadle's lead, its means, its distance from the limits, and memory."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bench.results import Contest, Results
from bench.runtimes import OpenVino
from bench.tables import bytes_text, seconds_text, table_text, timing_text
from bench.workload import Workload

Entry = tuple[Workload, Contest]


def entries_of(workloads: Sequence[Workload], contests: Sequence[Contest]) -> list[Entry]:
    """In the order of the workloads."""
    ordered = sorted(contests, key=lambda contest: contest.threads)
    return [(workload, contest) for workload in workloads for contest in ordered if contest.name == workload.name]


def _lead_text(lead: float | None) -> str:
    return "" if lead is None else f"{lead:.2f}"


def _one_line(message: str) -> str:
    """Fit to stand between backquotes. A peer's message has the cause at its end."""
    words = " ".join(message.replace("`", "").split())
    return words if len(words) <= 160 else f"...{words[-160:]}"


def _remarks(entries: Sequence[Entry]) -> Iterator[str]:
    for workload, contest in entries:
        for outcome in [contest.ours, *contest.peers]:
            subject = f'{outcome.title} on "{workload.title}"'
            if outcome.failure:
                yield f"{subject}: `{_one_line(outcome.failure)}`"
            elif (outcome.difference or 0) > workload.tolerance:
                yield f"{subject}: its outputs differ by {outcome.difference:.0e}."


def _absences(workloads: Sequence[Workload], reasons: Mapping[str, str]) -> list[str]:
    absent = [workload for workload in workloads if workload.name in reasons]
    return [f'"{workload.title}" was left out: `{_one_line(reasons[workload.name])}`' for workload in absent]


def _times_text(title: str, entries: Sequence[Entry], notes: Sequence[str] = ()) -> str:
    if not entries:
        return "\n\n".join(notes)
    peers = [peer.title for peer in entries[0][1].peers]
    rows = [["workload", "threads", "Treadle", *peers, *(f"lead on {peer}" for peer in peers), "difference"]]
    for workload, contest in entries:
        outcomes = [contest.ours, *contest.peers]
        times = [timing_text(outcome.samples) if outcome.samples else "cannot run it" for outcome in outcomes]
        leads = [_lead_text(contest.lead_on(peer)) for peer in contest.peers]
        difference = "" if contest.ours.difference is None else f"{contest.ours.difference:.0e}"
        rows.append([workload.title, str(contest.threads), *times, *leads, difference])
    return table_text(title, rows, [*notes, *dict.fromkeys(_remarks(entries))])


def family_leads(entries: Sequence[Entry], rival: str | None = None) -> list[float]:
    """One lead for each workload, or for each family of them: on the peer of this title, or else on the faster."""
    leads = defaultdict(list)
    for workload, contest in entries:
        on_each = [contest.lead_on(peer) for peer in contest.peers if rival in (None, peer.title)]
        if lead := min(filter(None, on_each), default=None):
            leads[workload.family or workload.name].append(lead)
    return [statistics.geometric_mean(family) for family in leads.values()]


def _means_text(title: str, entries: Sequence[Entry], rival: str | None = None) -> str:
    rows = [["threads", "workloads", "geometric mean", "dense workloads", "their geometric mean", "lowest lead"]]
    for threads in sorted({contest.threads for _, contest in entries}):
        every = [(workload, contest) for workload, contest in entries if contest.threads == threads]
        dense = [(workload, contest) for workload, contest in every if workload.is_dense]
        rows.append([str(threads)])
        for leads in family_leads(every, rival), family_leads(dense, rival):
            rows[-1] += [str(len(leads)), _lead_text(statistics.geometric_mean(leads) if leads else None)]
        rows[-1].append(_lead_text(min(family_leads(every, rival), default=None)))
    return table_text(title, rows) if family_leads(entries, rival) else ""


def _limits_text(entries: Sequence[Entry]) -> str:
    rows = [["workload", "threads", "peak GFLOP/s", "GB/s", "limit", "mostly by", "share reached", "on reference"]]
    for workload, contest in entries:
        cells = [""] * 5
        if limit := contest.limit:
            cells = [f"{limit.operations_per_second / 1e9:.0f}", f"{limit.bytes_per_second / 1e9:.0f}"]
            cells += [seconds_text(limit.seconds), limit.cause, f"{limit.seconds / contest.ours.seconds:.0%}"]
        on_reference = "" if contest.reference_share is None else f"{contest.reference_share:.1%}"
        rows.append([workload.title, str(contest.threads), *cells, on_reference])
    title = "The least time that the machine allows a call, as a share of Treadle's, and its time in reference kernels."
    return table_text(title, rows) if entries else ""


def _memory_text(entries: Sequence[Entry]) -> str:
    if not entries:
        return ""
    rows = [["workload", "threads", "Treadle", *(peer.title for peer in entries[0][1].peers)]]
    for workload, contest in entries:
        outcomes = [contest.ours, *contest.peers]
        peaks = [bytes_text(outcome.peak_bytes) if outcome.samples else "" for outcome in outcomes]
        rows.append([workload.title, str(contest.threads), *peaks])
    return table_text("Peak resident memory of the process, Python included. Treadle loads a `.trdl` file.", rows)


def _avx2_text(entries: Sequence[Entry], held: Sequence[Entry], ends_at_avx2: bool) -> str:
    if ends_at_avx2:
        title = "This processor has nothing beyond AVX2, so these are the leads on OpenVINO from the first table."
        return _means_text(title, entries, OpenVino.title)
    times = _times_text("Both held to AVX2. The difference is between their outputs.", held)
    return f"{times}\n\n{_means_text('The means of those leads.', held)}".strip()


def sections_of(
    results: Results, workloads: Sequence[Workload], overheads: Sequence[Workload], ends_at_avx2: bool
) -> dict[str, str]:
    """All sections of the page, in Markdown. Those that have not been measured are empty."""
    entries = entries_of(workloads, results.contests)
    title = (
        "Time of a call from Python: the median of the rounds, ± half the interquartile range.\n"
        "A lead above 1 means that Treadle is faster. The difference is between its outputs and ONNX Runtime's."
    )
    return {
        "setting": results.setting,
        "speed": _times_text(title, entries, _absences(workloads, results.left_out)),
        "means": _means_text("Treadle's lead on whichever peer is faster on each workload.", entries),
        "limits": _limits_text(entries),
        "avx2": _avx2_text(entries, entries_of(workloads, results.held_to_avx2), ends_at_avx2),
        "resident": _memory_text(entries),
        "overheads": _times_text(
            "Costs that do not depend on the size of the data.",
            entries_of(overheads, results.contests),
            _absences(overheads, results.left_out),
        ),
        **results.reports,
    }
