"""Figures as text, and tables that read well both in a terminal and as Markdown."""

import statistics
from collections.abc import Sequence


def seconds_text(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def bytes_text(size: float) -> str:
    return f"{size / 2**20:.1f} MiB"


def timing_text(samples: Sequence[float]) -> str:
    """The median, and half the distance between the quartiles."""
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return f"{seconds_text(median)} ±{(high - low) / 2 / median:.0%}"


def table_text(title: str, rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> str:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in [rows[0], ["-" * width for width in widths], *rows[1:]]
    ]
    return "\n\n".join([title, "\n".join(lines), *notes])
