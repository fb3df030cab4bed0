"""The charts of the docs, as SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from bench.speed import Entry

WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 290, 56, 62, 11, 6
COLOURS = ["#1f5fa8", "#e08a1e", "#3a8f5c", "#8a4fa0", "#c23b3b", "#555"]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart_of(entries: Sequence[Entry]) -> str:
    """The scale is logarithmic and bars start at 1, so that a loss is as long as the same win."""
    leads = {
        (workload.title.strip("`"), contest.threads): contest.lead for workload, contest in entries if contest.lead
    }
    titles = list(dict.fromkeys(title for title, _ in leads))
    counts = list(dict.fromkeys(threads for _, threads in leads))
    lowest = math.floor(math.log2(min([0.5, *leads.values()])))
    highest = math.ceil(math.log2(max([2, *leads.values()])))
    row = len(counts) * BAR + GAP
    bottom = TOP + len(titles) * row

    def place(lead: float) -> float:
        return LEFT + (math.log2(lead) - lowest) / (highest - lowest) * (WIDTH - LEFT - RIGHT)

    parts = [
        _box(0, 0, WIDTH, bottom + 26, "white"),
        _text(12, 20, "Times as fast as the faster of ONNX Runtime and OpenVINO. Left of 1, Treadle is slower."),
    ]
    for power in range(lowest, highest + 1):
        parts.append(_box(place(2**power), TOP - 6, 1, bottom - TOP + 6, "#333" if power == 0 else "#ddd"))
        parts.append(_text(place(2**power), bottom + 16, f"{2**power:g}", "middle"))
    for index, title in enumerate(titles):
        parts.append(_text(LEFT - 10, TOP + index * row + (row - GAP) / 2 + 4, title, "end"))
    for index, threads in enumerate(counts):
        colour = COLOURS[index % len(COLOURS)]
        parts.append(_box(LEFT + index * 100, 32, BAR, BAR, colour))
        parts.append(_text(LEFT + index * 100 + 18, 42, f"{threads} thread{'s' * (threads > 1)}"))
        for position, title in enumerate(titles):
            if lead := leads.get((title, threads)):
                y = TOP + position * row + index * BAR
                start, end = sorted([place(1), place(lead)])
                parts += [_box(start, y, end - start, BAR - 1, colour), _text(end + 5, y + 10, f"{lead:.2f}")]
    size = f'width="{WIDTH}" height="{bottom + 26}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def scatter_of(series: Mapping[str, Sequence[tuple[float, float, str]]]) -> str:
    """Each point has an error, a gain in speed, and a mode. Both scales are logarithmic."""
    height, left, top, bottom = 440, 50, 40, 400

    def place(error: float, gain: float) -> tuple[float, float]:
        across = min(max((math.log10(error) + 5) / 5, 0), 1)
        return left + across * (WIDTH - left - 200), bottom - math.log2(gain / 0.8) / 3.4 * (bottom - top)

    parts = [_box(0, 0, WIDTH, height, "white"), _text(12, 20, "Times as fast as float32, against relative RMS error.")]
    for power in range(-5, 1):
        x, _ = place(10**power, 1)
        parts += [_box(x, top, 1, bottom - top, "#ddd"), _text(x, bottom + 16, f"{10**power:g}", "middle")]
    for gain in 1, 1.5, 2, 3, 4, 6, 8:
        x, y = place(1, gain)
        parts += [_box(left, y, x - left, 1, "#333" if gain == 1 else "#ddd"), _text(left - 8, y + 4, f"{gain}", "end")]
    for index, (title, points) in enumerate(series.items()):
        colour = COLOURS[index % len(COLOURS)]
        parts += [_box(WIDTH - 180, top + 20 * index, 9, 9, colour), _text(WIDTH - 165, top + 20 * index + 9, title)]
        for error, gain, mode in points:
            x, y = place(error, gain)
            parts += [_box(x - 3, y - 3, 7, 7, colour), _text(x + 6, y + 4, mode.removeprefix("max_error "))]
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
