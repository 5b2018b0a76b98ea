"""Reporting the hooks that capture had to do without, which it lists on its PROCESS marker."""

from __future__ import annotations

from collections.abc import Iterable

from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.parsers.raw.labels import Label

# Capture has far fewer hooks, and shorter names. A forged marker must not flood the table.
MOST_HOOKS = 100
LONGEST_NAME = 200


def report_lost_hooks(descriptions: Iterable[Label], diagnostics: Diagnostics) -> None:
    """Count each hook that one process lost once, however many of its markers repeat it."""
    subjects: set[str] = set()
    for description in descriptions:
        lost = description.attr("lost_hooks")
        if lost is None:
            continue
        entries = lost.items() if isinstance(lost, dict) else ()
        named = [(hook, name) for hook, name in entries if isinstance(name, str)]
        if not isinstance(lost, dict) or len(named) < len(lost):
            diagnostics.add("unreadable_marker")
        subjects.update(f"{_printable(hook)}: {_printable(name)}" for hook, name in named)
    for subject in sorted(subjects)[:MOST_HOOKS]:
        diagnostics.add("hook_unavailable", subject=subject)
    diagnostics.add("unreadable_marker", len(subjects) > MOST_HOOKS)


def _printable(name: str) -> str:
    """Subjects are printed to terminals, which would obey control characters."""
    return "".join(char if char.isprintable() else "?" for char in name[:LONGEST_NAME])
