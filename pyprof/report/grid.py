"""Plain aligned tables that fit 100 columns and survive being pasted into a chat."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pyprof.tables.text import printable

WIDTH = 100
_GAP = "  "
_NARROWEST_TEXT = 12


@dataclass(frozen=True)
class Heading:
    """``number`` is right-aligned. ``text`` is cut at its end if need be, ``path`` at its start."""

    title: str
    style: Literal["number", "text", "path"] = "number"


def grid(headings: Sequence[Heading], rows: Iterable[Sequence[str]]) -> str:
    lines = [[heading.title for heading in headings], *([*map(printable, row)] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    flexible = [column for column, heading in enumerate(headings) if heading.style != "number"]
    widths = [min(width, WIDTH) for width in widths]
    while flexible and sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1
    return "\n".join(_GAP.join(map(_fitted, line, widths, headings)).rstrip() for line in lines)


def _fitted(text: str, width: int, heading: Heading) -> str:
    if len(text) > width:
        text = "…" + text[1 - width :] if heading.style == "path" else text[: width - 1] + "…"
    return text.rjust(width) if heading.style == "number" else text.ljust(width)


def paragraph(text: str, first: str = "", indent: str | None = None) -> str:
    rest = " " * len(first) if indent is None else indent
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
