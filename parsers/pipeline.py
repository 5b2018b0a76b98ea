"""Correlating a raw trace piece by piece, so that memory does not grow with its length."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pyprof import cost
from pyprof.errors import EmptyCaptureError
from pyprof.parsers.attribution.context import Carried
from pyprof.parsers.attribution.graphs import GraphCaptures
from pyprof.parsers.attribution.piece import Piece, with_cost_shares
from pyprof.parsers.attribution.structure import Structure
from pyprof.parsers.passes.launches import attach_launches
from pyprof.parsers.passes.memory_marks import move_memory_marks
from pyprof.parsers.passes.processes import Survey, survey
from pyprof.parsers.passes.steps import Steps, find_steps
from pyprof.parsers.passes.windows import keep_to_windows
from pyprof.parsers.raw.labels import Role, is_any
from pyprof.parsers.raw.read_ahead import one_ahead
from pyprof.parsers.raw.spool import SAMPLE_STRIDE
from pyprof.parsers.raw.trace import OPEN, Progress, RawTrace, Work
from pyprof.parsers.to_arrow import Columnist
from pyprof.tables import schema
from pyprof.tables.rows import Rows, concat, count, take

Chunk = tuple[str, pa.Table]

SMALL_TABLES = ("processes", "devices", "steps", "diagnostics")

_WORK_TABLES = {
    Work.KERNEL: schema.KERNELS,
    Work.COPY: schema.COPIES,
    Work.MEMSET: schema.MEMSETS,
    Work.GRAPH_REPLAY: schema.GRAPH_REPLAYS,
    Work.SYNC: schema.SYNCS,
    Work.MEMORY: schema.MEMORY,
}


@dataclass(frozen=True)
class Options:
    tables: Collection[str] = tuple(schema.TABLES)
    step_range: str | None = None
    kernel_rules: tuple[Path, ...] = ()
    # The rank of the file's first worker, if the trace does not tell: by its name, or its turn.
    named_rank: int | None = None
    first_rank: int = 0
    piece_rows: int = 200_000
    # Raw rows beyond this wait on disk.
    memory_bytes: int = 400 * 2**20


def correlate(raw: RawTrace, options: Options, progress: Progress) -> Iterator[Chunk]:
    """The wanted tables, in chunks. Each table's chunks come in its own order."""
    rules = cost.KernelRules.load(options.kernel_rules)
    attach_launches(raw)
    move_memory_marks(raw)
    keep_to_windows(raw)
    overview = survey(raw, options.named_rank, options.first_rank)
    _refuse_empty(raw, overview)
    yield from _chunks(raw, overview, rules, options, progress)


def _chunks(
    raw: RawTrace, overview: Survey, rules: cost.KernelRules, options: Options, progress: Progress
) -> Iterator[Chunk]:
    steps = find_steps(raw, overview, options.step_range)
    carried = Carried(raw, overview)
    columnist = Columnist(raw, carried, rules)
    graphs = GraphCaptures(raw.diagnostics)
    queue = _StartOrder(raw)
    for ranges, launched, tree, span, done in one_ahead(_cuts(raw, carried, options.piece_rows)):
        piece = Piece(ranges, launched, tree, span, carried, steps)
        piece.tally(raw.diagnostics)
        work = piece.work()
        graphs.apply(work)
        for kind, table in _WORK_TABLES.items():
            if table.name in options.tables:
                rows = take(work, work["kind"] == kind)
                if kind is Work.KERNEL:
                    rows = with_cost_shares(rows, carried, columnist.multiplies(rows["detail"]))
                ready = queue.release(kind, take(rows, rows["is_own"]), span[1])
                yield table.name, columnist.table(table, ready)
        for table, build in ((schema.OPS, piece.ops), (schema.RANGES, piece.ranges)):
            if table.name in options.tables:
                yield table.name, columnist.table(table, build())
        progress("Correlating", done)
    yield from _small_tables(raw, overview, steps)


def _cuts(
    raw: RawTrace, carried: Carried, piece_rows: int
) -> Iterator[tuple[Rows, Rows, Structure, tuple[int, int], float]]:
    """Each piece's ranges, work, tree and span, and the share of the trace that is then done."""
    samples = np.sort(np.concatenate([*raw.ranges.samples, *raw.launched.samples]))
    stride = max(piece_rows // SAMPLE_STRIDE, 1)
    is_op = is_any(carried.facts.role, Role.OP, Role.NODE)
    trace_end = carried.survey.end

    def ops_across(cut: int) -> tuple[int, int]:
        rows = raw.ranges.overlapping(cut, cut)
        ops = take(rows, is_op[rows["label"]])
        last = min(int(ops["end"].max(initial=cut)), trace_end)
        return int(ops["start"].min(initial=cut)), max(last, cut)

    begin = reach_back = -OPEN
    while begin < OPEN:
        position = int(np.searchsorted(samples, begin, side="right")) + stride
        # Moving the cut past the operators that lie across it leaves little to be read twice.
        end = ops_across(int(samples[position]))[1] + 1 if position < len(samples) else OPEN
        end = OPEN if end > trace_end else end
        next_reach_back, reach = ops_across(end) if end < OPEN else (OPEN, OPEN)
        ranges = raw.ranges.overlapping(reach_back, reach + 1)
        ranges["end"] = np.maximum(np.minimum(ranges["end"], trace_end), ranges["start"])
        work = raw.launched.overlapping(reach_back, reach + 1)
        tree = Structure(ranges, carried.facts, raw.rounding_ns, carried.survey.engine_threads)
        done = int(np.searchsorted(samples, end)) / len(samples)
        yield ranges, work, tree, (begin, end), done
        begin, reach_back = end, next_reach_back


class _StartOrder:
    """Work is correlated in launch order, and listed in start order. Some has to wait its turn."""

    def __init__(self, raw: RawTrace) -> None:
        self._waiting: dict[Work, Rows] = {}
        # How much earlier than its launch any work appears to start.
        self._skew = max(
            (int((r["launch"] - r["start"]).max()) for r in raw.launched.scan("launch", "start")),
            default=0,
        )

    def release(self, kind: Work, rows: Rows, launched_until: int) -> Rows:
        if kind in self._waiting:
            rows = concat([self._waiting.pop(kind), rows])
        order = np.argsort(rows["start"], kind="stable")
        if not np.diff(rows["start"][order]).all():
            keys: tuple[str, ...] = (
                "end",
                "correlation",
                "thread",
                "stream",
                "device",
                "process",
                "start",
            )
            # On a coarse clock, a block can be made and freed at one time. Their order must stay.
            keys = keys[-2:] if kind is Work.MEMORY else keys
            order = np.lexsort([rows[key] for key in keys])
        safe_until = OPEN if launched_until == OPEN else launched_until - max(self._skew, 0)
        ready = int(np.searchsorted(rows["start"][order], safe_until))
        if ready < count(rows):
            self._waiting[kind] = take(rows, order[ready:])
        return take(rows, order[:ready])


def _refuse_empty(raw: RawTrace, overview: Survey) -> None:
    roles = [role for role in Role if role not in (Role.PROCESS, Role.WINDOW)]
    if any(process.devices or process.has(*roles) for process in overview.processes.values()):
        return
    warnings = [w for w in dict.fromkeys(raw.recorder_warnings) if "CUDA" in w or "NVTX" in w]
    said = "".join(f"\n  nsys warned: {warning}" for warning in warnings[:6])
    raise EmptyCaptureError(
        f"{raw.source} is a failed capture: it has no GPU kernels and no operator markers.{said}",
        "Record again with `nsys profile -t cuda,nvtx python train.py`, with pyprof.init() in the "
        "script. Check that the script gets as far as its GPU work, that a --capture-range is "
        "really started, and that nsys is not older than the GPU's driver.",
    )


def _small_tables(raw: RawTrace, overview: Survey, steps: dict[int, Steps]) -> Iterator[Chunk]:
    if not overview.has_gpu_work:
        raw.diagnostics.add("no_gpu_work")
    processes: list[dict[str, object]] = []
    devices: list[dict[str, object]] = []
    step_rows: list[dict[str, object]] = []
    for key, process in overview.processes.items():
        identity = {"rank": process.rank, "pid": raw.pid(key)}
        processes.append(
            {
                **identity,
                "rank_source": None if process.rank is None else overview.rank_source,
                "op_count": process.op_count,
                "source": raw.source.name,
                "format": raw.format,
                "clock_offset_ns": raw.clock_offset_ns,
                "start_ns": process.start,
                "end_ns": process.end,
                "params": json.dumps(process.attrs, sort_keys=True) if process.attrs else None,
            }
        )
        devices += (
            {**identity, "device": number, **asdict(raw.device(key, number))}
            for number in sorted(process.devices)
        )
        if own := steps.get(key):
            spans = zip(own.start.tolist(), own.end.tolist(), own.kinds, own.sources, strict=True)
            step_rows += (
                {**identity, "step": n, "start_ns": a, "end_ns": b, "kind": kind, "source": source}
                for n, (a, b, kind, source) in enumerate(spans)
            )
    yield schema.PROCESSES.name, schema.from_records(schema.PROCESSES, processes)
    yield schema.DEVICES.name, schema.from_records(schema.DEVICES, devices)
    yield schema.STEPS.name, schema.from_records(schema.STEPS, step_rows)
    yield schema.DIAGNOSTICS.name, raw.diagnostics.table()
