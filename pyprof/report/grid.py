"""Plain aligned tables that fit 100 columns and survive being pasted into a chat."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pyprof.tables.text import printable

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions
    from rich.measure import Measurement
    from rich.text import Text

WIDTH = 100


@dataclass(frozen=True)
class Heading:
    """``number`` is right-aligned. ``text`` is cut at its end if need be, ``path`` at its start."""

    title: str
    style: Literal["number", "text", "path"] = "number"


@dataclass(frozen=True)
class _Path:
    """A cell that keeps its end, where the file's name is. rich can only keep the start."""

    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return self.text.__rich_measure__(console, options)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        backwards = self.text.blank_copy(self.text.plain[::-1])
        backwards.truncate(options.max_width)
        yield backwards.blank_copy(backwards.plain[::-1])


def grid(headings: Sequence[Heading], rows: Iterable[Sequence[str]]) -> str:
    """Headings that are all empty get no line."""
    # `pyprof-parse -o` prints no table, and should not wait for these imports.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(text: str, heading: Heading) -> Text | _Path:
        # A Text, unlike a str, is never read as rich's markup.
        plain = Text(printable(text), no_wrap=True, overflow="ellipsis")
        return _Path(plain) if heading.style == "path" else plain

    table = Table(box=None, pad_edge=False, show_header=any(h.title for h in headings))
    for heading in headings:
        is_number = heading.style == "number"
        # rich narrows only the columns that may wrap.
        table.add_column(
            cell(heading.title, heading),
            justify="right" if is_number else "left",
            no_wrap=is_number,
        )
    for row in rows:
        table.add_row(*map(cell, row, headings))
    text = io.StringIO()
    Console(file=text, width=WIDTH, height=1, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def paragraph(text: str, first: str = "", indent: str | None = None) -> str:
    rest = " " * len(first) if indent is None else indent
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
