"""Tying a kernel replayed from a CUDA graph to the operator that captured its graph node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyprof.parsers.attribution.results import OpContext
from pyprof.parsers.raw.events import LaunchedWork, WorkKind
from pyprof.tables.rows import NONE, Array, Int32s, Int64s, Rows, group_codes


@dataclass(frozen=True)
class _Captures(Rows):
    process: Int32s
    graph_node: Int64s
    context: OpContext


class GraphCaptures:
    """A replayed kernel has the capture's operator and layer, but the replay's step and ranges."""

    def __init__(self) -> None:
        self._captures = _Captures.empty()

    def apply(self, work: LaunchedWork, context: OpContext) -> tuple[OpContext, Array]:
        """Remember the captures in ``work``, and give its replayed rows the context of theirs.

        Also returns the replayed rows whose capture is not in the trace.
        """
        is_capture = work.kind == WorkKind.GRAPH_NODE
        if is_capture.any():
            fresh = _Captures(work.process, work.graph_node, context).take(is_capture)
            self._captures = _Captures.concat([self._captures, fresh])
        captures = self._captures
        replayed = np.flatnonzero((work.graph_node != NONE) & ~is_capture)
        if not len(captures) or not len(replayed):
            return context, replayed
        codes = group_codes(
            np.append(captures.process, work.process[replayed]),
            np.append(captures.graph_node, work.graph_node[replayed]),
        )
        capture_of_code = np.full(codes.max() + 1, NONE)
        capture_of_code[codes[: len(captures)]] = np.arange(len(captures))
        capture = capture_of_code[codes[len(captures) :]]
        found = capture != NONE
        source = np.arange(len(work))
        source[replayed[found]] = len(work) + capture[found]
        return OpContext.concat([context, captures.context]).take(source), replayed[~found]
