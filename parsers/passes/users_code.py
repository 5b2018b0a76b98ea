"""Counting installed packages as the user's own code, where the user says so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from pyprof.frames import Frame, is_under
from pyprof.parsers.raw.trace import RawTrace


def claim_as_users_code(raw: RawTrace, paths: Sequence[str]) -> None:
    if not paths:
        return

    @cache
    def claimed(frame: Frame) -> Frame:
        return replace(frame, library=False) if is_under(frame.file, paths) else frame

    raw.labels = [replace(label, frames=tuple(map(claimed, label.frames))) for label in raw.labels]
    files = {frame.file for label in raw.labels for frame in label.frames}
    for path in paths:
        if not any(is_under(file, [path]) for file in files):
            raw.diagnostics.add("my_code_not_found", subject=path)
