"""CPU ranges and GPU work on one clock, in lanes, with their launches and partners."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pyprof.analysis.columns import derived, integers
from pyprof.analysis.run import Run
from pyprof.tables.arrays import Array, from_numpy, to_numpy
from pyprof.tables.frames import to_frame
from pyprof.tables.nesting import Nest

_MOST_WORKERS = 4
_MOST_STEPS = 5
_CONTEXT = ["phase", "layer", "file", "line", "input_shapes", "op_id", "forward_op_id"]
_TEXTS = ["name", "phase", "layer", "file", "input_shapes", "lane"]


@dataclass(frozen=True)
class Timeline:
    """``events`` have ``launch`` and ``partner``: positions of other events, or -1."""

    events: pd.DataFrame
    lanes: list[str]
    left_out: str | None


def clock_shifts(run: Run) -> Array:
    """For each worker, what to add to its times so that all line up."""
    offsets = integers(run.workers.clock_offset_ns, 0)
    shifts: Array = offsets - offsets.min()
    return shifts


def timeline(run: Run, most_events: int) -> Timeline:
    """The first measured steps of the first workers, as far as ``most_events`` allows."""
    workers = sorted(run.busy)[:_MOST_WORKERS]
    shifts, parts, was_cut = clock_shifts(run), [], False
    steps = (
        run.measured_steps[run.measured_steps.worker.isin(workers)]
        .groupby("worker")
        .head(_MOST_STEPS)
    )
    for worker in workers:
        own = steps[steps.worker == worker]
        launched = run.work[(run.work.worker == worker) & (run.work.step == own.step.iloc[0])]
        # The CPU may have begun the step long before the GPU got to it.
        begin = min(int(own.start_ns.min()), int(integers(launched.launch_ns).min(initial=2**62)))
        events = _events(run, worker, begin, int(own.end_ns.max()))
        room = most_events // len(workers)
        if len(events) > room:
            events, was_cut = events.nsmallest(room, "launch_ns"), True
        times = ["start_ns", "end_ns", "launch_ns"]
        events["start_ns"] = events.start_ns.clip(lower=begin)
        events["end_ns"] = events.end_ns.clip(upper=int(events.end_ns[~events.is_range].max()))
        events[times] += shifts[worker]
        parts.append(events)
    events = pd.concat(parts, ignore_index=True)
    events[["start_ns", "end_ns", "launch_ns"]] -= events.start_ns.min()
    lanes = events.sort_values(["worker", "on_gpu"], kind="stable").lane.unique().tolist()
    events["lane"] = pd.Index(lanes).get_indexer(pd.Index(events.lane))
    events = _linked(events.assign(depth=_depths(events)))
    is_partial = was_cut or len(steps) < len(run.steps)
    shown = f"steps {steps.step.min()} to {steps.step.max()}" if run.has_steps else "the trace"
    shown = f"the first {len(events):,} events of {shown}" if was_cut else shown
    shown += f" on the first {len(workers)} ranks" if len(workers) < len(run.busy) else ""
    return Timeline(events, lanes, f"This shows {shown}." if is_partial else None)


def _events(run: Run, worker: int, begin: int, end: int) -> pd.DataFrame:
    identity = run.workers.iloc[worker]
    prefix = f"rank {identity['rank']} " if len(run.busy) > 1 else ""
    ops = _ops_between(run, begin, end)
    ops = ops[(ops["rank"] == identity["rank"]) & (ops.pid == identity.pid)]
    ranges = run.ranges[run.ranges.worker == worker]
    ranges = ranges[(ranges.end_ns > begin) & (ranges.start_ns < end)]
    phase = ranges.kind.astype(object).where(ranges.kind.isin(("backward", "optimizer", "data")))
    parts = [ranges.assign(phase=phase, is_range=True), ops.assign(name=ops.op)]
    parts = [
        part.assign(lane=derived(part, ("tid",), lambda t: f"{prefix}CPU {t}")) for part in parts
    ]
    for work in (run.work, run.copies) if run.on_gpu else ():
        launch = work.launch_ns.fillna(work.start_ns)
        work = work[(work.worker == worker) & (launch >= begin) & (launch < end)]
        lane = derived(work, ("device", "stream"), lambda d, s: f"{prefix}GPU {d} stream {s}")
        name = work.kernel if "kernel" in work else work.direction
        parts.append(work.assign(name=name, lane=lane, on_gpu=True))
    columns = ["name", "lane", "start_ns", "end_ns", "launch_ns", "on_gpu", "is_range", *_CONTEXT]
    types: dict[str, Any] = {**dict.fromkeys(columns, "Int64"), **dict.fromkeys(_TEXTS, object)}
    events = pd.concat(
        [part.reindex(columns=columns).astype(types) for part in parts], ignore_index=True
    )
    events["launch_ns"] = events.launch_ns.fillna(events.start_ns)
    events = events.astype(dict.fromkeys(("start_ns", "end_ns", "launch_ns"), np.int64))
    return events.assign(
        worker=worker, on_gpu=events.on_gpu.notna(), is_range=events.is_range.notna()
    )


def _ops_between(run: Run, begin: int, end: int) -> pd.DataFrame:
    """Filtered chunk by chunk: a long trace has millions, and few are wanted."""
    columns = ["rank", "pid", "tid", "start_ns", "end_ns", "op", *_CONTEXT]
    kept = []
    for chunk in run.source.chunks("ops", columns):
        start = to_numpy(chunk["start_ns"].combine_chunks())
        kept.append(chunk.select(columns).filter(from_numpy((start >= begin) & (start < end))))
    return to_frame(pa.concat_tables(kept)) if kept else run.read("ops", columns)


def _depths(events: pd.DataFrame) -> Array:
    nest = Nest(events.lane.to_numpy(), events.start_ns.to_numpy(), events.end_ns.to_numpy())
    depth, ancestor = np.zeros(len(events), int), nest.parent
    while (ancestor >= 0).any():
        depth[nest.order] += ancestor >= 0
        ancestor = np.append(nest.parent, -1)[ancestor]
    return depth


def _linked(events: pd.DataFrame) -> pd.DataFrame:
    """A forward operator's partner is the longest of the nodes that it made."""
    op_id, forward_id = integers(events.op_id), integers(events.forward_op_id)
    calls = np.flatnonzero(~events.on_gpu.to_numpy() & (op_id >= 0))
    known = pd.Index(op_id[calls])
    own, forward = (
        np.append(calls, -1)[known.get_indexer(pd.Index(i))] for i in (op_id, forward_id)
    )
    nodes = calls[forward[calls] >= 0]
    nodes = nodes[np.argsort((events.end_ns - events.start_ns).to_numpy()[nodes], kind="stable")]
    backward = np.full(len(events) + 1, -1)
    backward[forward[nodes]] = nodes
    partner = np.where(forward >= 0, forward, backward[own])
    return events.assign(launch=np.where(events.on_gpu, own, -1), partner=partner)
