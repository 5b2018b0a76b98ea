"""Tying a kernel replayed from a CUDA graph to the operator that captured its node."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.parsers.raw.trace import Work
from pyprof.tables.rows import NONE, Rows, concat, count, group_codes, take

# A replayed kernel takes these from the capture. Its step and ranges are the replay's.
_FROM_CAPTURE = (
    *("phase", "place", "op_id", "label", "call_label", "python_label", "price"),
    *("node_label", "forward_op_id", "forward_label", "cost_op_id", "cost_price"),
)


class GraphCaptures:
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._captures: list[Rows] = []

    def apply(self, work: Rows) -> None:
        """Remember the captures in ``work``, and rewrite the context of its replayed rows."""
        is_capture = work["kind"] == Work.GRAPH_NODE
        rows = np.flatnonzero((work["node"] != NONE) & ~is_capture)
        if is_capture.any():
            names = ("process", "node", *_FROM_CAPTURE)
            self._captures.append(take({name: work[name] for name in names}, is_capture))
        found = np.full(len(rows), NONE)
        if self._captures and len(rows):
            self._captures = [captures := concat(self._captures)]
            codes = group_codes(
                *(np.append(captures[name], work[name][rows]) for name in ("process", "node"))
            )
            capture_of = np.full(codes.max() + 1, NONE)
            capture_of[codes[: count(captures)]] = np.arange(count(captures))
            found = capture_of[codes[count(captures) :]]
            for name in _FROM_CAPTURE:
                work[name][rows[found != NONE]] = captures[name][found[found != NONE]]
        lost = rows[found == NONE]
        is_counted = work["is_own"][lost] & (work["kind"][lost] == Work.KERNEL)
        self._diagnostics.add("graph_node_without_capture", np.count_nonzero(is_counted))
