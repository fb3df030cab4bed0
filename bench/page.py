"""Writes results into the documentation, between markers such as `<!-- begin speed -->` and `<!-- end speed -->`."""

import re
from collections.abc import Mapping
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
SAMPLES = Path(__file__).with_name("results.json")

_SECTION = re.compile(r"(<!-- begin ([\w-]+) -->\n).*?(<!-- end \2 -->)", re.S)


def with_sections(page: str, sections: Mapping[str, str]) -> str:
    """A section that is not given says so, since figures of another setting must not stay."""
    if lacking := set(sections) - {match[2] for match in _SECTION.finditer(page)}:
        raise ValueError(f"the page has no markers for {', '.join(sorted(lacking))}")
    return _SECTION.sub(lambda match: f"{match[1]}{sections.get(match[2]) or 'Not measured.'}\n{match[3]}", page)
