"""Figures as text, and tables that read well both in a terminal and as Markdown."""

import statistics
from collections.abc import Sequence


def seconds_text(seconds: float) -> str:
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


def print_table(title: str, rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> None:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}\n")
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    for note in notes:
        print(f"\n{note}")
    print(end="", flush=True)
