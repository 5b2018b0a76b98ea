"""Keeping to the windows that a program asked to record."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.raw.labels import Role, per_label
from pyprof.parsers.raw.trace import OPEN, RANGE_LAYOUT, RawTrace, Work
from pyprof.tables.rows import Array, Rows, concat, empty, padded, take


def keep_to_windows(raw: RawTrace) -> None:
    """nsys records a whole run, also where capture marks a few steps. Leave out the rest.

    The capture of a CUDA graph is kept wherever it lies, since replays in a window need it.
    """
    role = per_label(raw.labels, lambda label: label.role, np.int8)
    if Role.WINDOW not in role:
        return
    blocks = (take(rows, role[rows["label"]] == Role.WINDOW) for rows in raw.ranges.scan())
    windows = concat([empty(RANGE_LAYOUT), *blocks])
    for_graph = per_label(raw.labels, lambda label: bool(label.attr("graph")), bool)
    asked = take(windows, ~for_graph[windows["label"]])
    windows = take(windows, np.isin(windows["thread"] >> 32, asked["thread"] >> 32))
    if not len(asked["start"]):
        return
    for rows in raw.ranges.drain():
        kept = _overlaps(windows, rows["thread"] >> 32, rows["start"], rows["end"])
        raw.ranges.append(take(rows, kept | (role[rows["label"]] == Role.PROCESS)))
    for rows in raw.launched.drain():
        kept = _overlaps(asked, rows["process"], rows["launch"], rows["launch"])
        kept |= rows["kind"] == Work.GRAPH_NODE
        left_out = ~kept & (rows["kind"] == Work.KERNEL)
        raw.diagnostics.add("kernel_outside_window", np.count_nonzero(left_out))
        raw.launched.append(take(rows, kept))


def _overlaps(windows: Rows, process: Array, start: Array, end: Array) -> Array:
    """A process without windows is kept whole."""
    kept = np.ones(len(process), bool)
    for key in np.unique(windows["thread"] >> 32):
        own = take(windows, windows["thread"] >> 32 == key)
        own = take(own, np.argsort(own["start"]))
        rows = np.flatnonzero(process == key)
        last_begun = np.searchsorted(own["start"], end[rows], side="right") - 1
        kept[rows] = padded(np.maximum.accumulate(own["end"]), -OPEN)[last_begun] >= start[rows]
    return kept
