"""Cutting a trace into pieces of like size, between operators where that is possible."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyprof.parsers.attribution.operator_tree import LabelFacts, OperatorTree
from pyprof.parsers.attribution.piece import Piece
from pyprof.parsers.passes.processes import TraceOverview
from pyprof.parsers.raw.events import OPEN
from pyprof.parsers.raw.labels import LabelKind, is_any
from pyprof.parsers.raw.spool import SAMPLE_STRIDE
from pyprof.parsers.raw.trace import RawTrace


def cut_into_pieces(
    raw: RawTrace, overview: TraceOverview, facts: LabelFacts, piece_rows: int
) -> Iterator[tuple[Piece, float]]:
    """Each piece, and the share of the trace that is done with it."""
    samples = np.sort(np.concatenate([*raw.ranges.samples, *raw.launched.samples]))
    stride = max(piece_rows // SAMPLE_STRIDE, 1)
    is_op = is_any(facts.kind, LabelKind.OP, LabelKind.NODE)
    trace_end = overview.end

    def ops_across(cut: int) -> tuple[int, int]:
        ranges = raw.ranges.overlapping(cut, cut)
        ops = ranges.take(is_op[ranges.label])
        last = min(int(ops.end.max(initial=cut)), trace_end)
        return int(ops.start.min(initial=cut)), max(last, cut)

    begin = reach_back = -OPEN
    while begin < OPEN:
        position = int(np.searchsorted(samples, begin, side="right")) + stride
        # Moving the cut past the operators that lie across it leaves little to be read twice.
        end = ops_across(int(samples[position]))[1] + 1 if position < len(samples) else OPEN
        end = OPEN if end > trace_end else end
        next_reach_back, reach = ops_across(end) if end < OPEN else (OPEN, OPEN)
        ranges = raw.ranges.overlapping(reach_back, reach + 1)
        ranges = replace(ranges, end=np.maximum(np.minimum(ranges.end, trace_end), ranges.start))
        work = raw.launched.overlapping(reach_back, reach + 1)
        tree = OperatorTree(ranges, facts, raw.rounding_ns, overview.engine_threads)
        done = int(np.searchsorted(samples, end)) / len(samples)
        yield Piece(begin, end, ranges, work, tree), done
        begin, reach_back = end, next_reach_back
