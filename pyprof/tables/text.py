"""Keeping a trace's text as text, in a terminal and in a spreadsheet."""

from __future__ import annotations

import re

# Control characters, and those that reorder or break lines in what is shown.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_START = ("=", "+", "-", "@")


def printable(text: str, keep_lines: bool = False) -> str:
    """The text with whatever could style or move a terminal written as an escape."""
    shown = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    return shown if keep_lines else shown.replace("\n", "\\n")


def spreadsheet_safe(text: str) -> str:
    shown = printable(text, keep_lines=True)
    return f"'{shown}" if shown.lstrip().startswith(_FORMULA_START) else shown
