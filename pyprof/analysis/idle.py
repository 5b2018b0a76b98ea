"""Why is the GPU idle, and which line is to blame?"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.answer import Answer, place
from pyprof.analysis.columns import derived, flags, integers
from pyprof.analysis.range_names import without_counters
from pyprof.analysis.run import Run
from pyprof.frames import stack_frames
from pyprof.tables.arrays import Array
from pyprof.tables.intervals import Intervals

DATA, SYNC, ALLOCATION = "waiting for data", "synchronizing call", "allocation"
COMMUNICATION, LAUNCH, HOST = "communication", "launch-bound code", "other CPU work"
PYTHON = "Python between operators"
# A longer gap is not the cost of launching one kernel.
LONG_GAP_NS = 500_000
# The CPU's and the GPU's clocks agree to about this.
_CLOCK_SLACK_NS = 20_000


def idle(run: Run) -> Answer:
    gaps = find_gaps(run)
    where = gaps.place.fillna(gaps.ranges).fillna("")
    rows = (
        gaps.assign(where=where, op=gaps.op.where(gaps.cause.isin((SYNC, ALLOCATION))).fillna(""))
        .groupby(["cause", "where", "op"], as_index=False)
        .agg(time_ns=("time_ns", "sum"), gaps=("gaps", "sum"))
        .sort_values("time_ns", ascending=False, kind="stable")
    )
    rows[["time_ns", "gaps"]] = run.per_step(rows[["time_ns", "gaps"]].astype(float))
    rows = rows.assign(share=rows.time_ns / max(run.step_ns, 1))
    rows[["where", "op"]] = rows[["where", "op"]].where(rows[["where", "op"]] != "")
    causes = rows.groupby("cause").time_ns.sum().sort_values(ascending=False, kind="stable")
    notes = run.notes
    if run.work.file.isna().all():
        notes.append("The trace has no source lines. Record with `pyprof run` to get them.")
    if run.batch_waits.empty and causes.get(HOST, 0) > 0.05 * run.step_ns:
        notes.append(f"No DataLoader is marked, so any wait for data is under '{HOST}'.")
    facts = {**run.scope, "idle_ns": rows.time_ns.sum(), "causes": causes.to_dict()}
    return Answer(rows, facts, notes)


def find_gaps(run: Run) -> pd.DataFrame:
    """The measured steps' idle time and input wait, in total by worker, cause and place."""
    if "gaps" not in run.memo:
        parts = [part for worker in run.busy for part in _Gaps(run, worker).explained()]
        found = pd.concat(parts, ignore_index=True)
        run.memo["gaps"] = found.assign(ranges=without_counters(run, found).astype(object))
    gaps: pd.DataFrame = run.memo["gaps"]
    return gaps


class _Gaps:
    """One worker's gaps. Each is shared out among causes, the best attested first."""

    def __init__(self, run: Run, worker: int) -> None:
        self._run, self._worker = run, worker
        steps = run.measured_steps[run.measured_steps.worker == worker]
        kinds = run.busy[worker]
        free = Intervals.union(steps.start_ns, steps.end_ns)
        free -= kinds["compute"] | kinds["communication"] | kinds["copies"]
        self._start, self._end = free.start, free.end
        self._left = free.end - free.start
        self._work = self._own(run.work)
        self._waiting = kinds["input_wait"]
        self._next = _at(self._work.start_ns, self._end, "following")
        self._previous = _at(self._work.end_ns, self._start, "preceding")

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        is_own = frame.worker == self._worker
        return frame if is_own.all() else frame[is_own]

    def explained(self) -> list[pd.DataFrame]:
        waits = self._own(self._run.batch_waits).assign(op=None, ranges=None, phase="data")
        wait = _at(waits.start_ns, self._end, "preceding")
        parts = [self._charge(DATA, self._waiting.covered(self._start, self._end), waits, wait)]
        if self._run.on_gpu:
            calls = self._own(self._run.syncs)
            parts += [self._allocations(calls[calls.kind == "allocation"]), self._syncs(calls)]
        work = self._work
        # The GPU can idle while a collective that was launched long ago waits for its turn.
        near = np.append(flags(work.is_communication), False)
        launched = np.append(integers(work.launch_ns), 0)[self._next] < self._start
        waited = (near[self._next] | near[self._previous]) & launched
        parts.append(self._charge(COMMUNICATION, self._left * waited, work, self._next))
        is_short = self._left < LONG_GAP_NS
        short_cause = LAUNCH if self._run.on_gpu else PYTHON
        parts.append(self._charge(short_cause, self._left * is_short, work, self._next))
        return [*parts, self._long_gaps()]

    def _allocations(self, calls: pd.DataFrame) -> pd.DataFrame:
        spent = Intervals.union(calls.start_ns, calls.end_ns) - self._waiting
        call = _at(calls.start_ns, self._end, "preceding")
        return self._charge(ALLOCATION, spent.covered(self._start, self._end), calls, call)

    def _syncs(self, calls: pd.DataFrame) -> pd.DataFrame:
        """A wait that ends in a gap has drained the GPU's queue.

        Without it the CPU would be ahead by as long as it waited, so it is charged that much at most.
        """
        copies = self._own(self._run.copies)
        copies = copies[flags(copies.pageable) & copies.launch_ns.notna()]
        uploads = copies.direction == "host_to_device"
        copies = copies.assign(
            start_ns=copies.launch_ns, end_ns=copies.launch_ns + copies.launch_duration_ns
        )
        names = ["start_ns", "end_ns", "file", "line", "op", "ranges", "phase"]
        plain = dict.fromkeys(("file", "op", "ranges", "phase"), object)
        waits = pd.concat(
            [f[names].astype(plain) for f in (calls[calls.kind != "allocation"], copies)]
        )
        upload_ends = integers(copies.end_ns[uploads])
        # torch follows a blocking copy with a synchronizing call of its own.
        after_upload = Intervals.union(upload_ends, upload_ends + _CLOCK_SLACK_NS)
        start, end = integers(waits.start_ns), integers(waits.end_ns)
        waits["is_upload"] = after_upload.covered(start, end + 1) > 0
        order = np.argsort(end, kind="stable")
        waited = np.append(0, np.cumsum((end - start)[order] + _CLOCK_SLACK_NS))
        # Each wait counts for the first gap that is not over when it ends.
        since = np.maximum(
            self._start - _CLOCK_SLACK_NS, np.append(self._start[:1], self._end)[:-1]
        )
        first, last = (np.searchsorted(end[order], t, side="right") for t in (since, self._end))
        wait = np.append(order, -1)[last - 1]
        return self._charge(SYNC, waited[last] - waited[first], waits, wait)

    def _long_gaps(self) -> pd.DataFrame:
        """What held the CPU up lies where the stacks before and after the gap part."""
        rows = np.flatnonzero(self._left)
        after = _rows(
            self._work, self._next[rows], ["file", "line", "op", "ranges", "phase", "stack"]
        )
        after["before"] = _rows(self._work, self._previous[rows], ["stack"])["stack"]
        after["place"] = derived(after, ("before", "stack", "file", "line"), _parting_line)
        return self._totals(HOST, self._left[rows], after)

    def _charge(self, cause: str, wanted: Array, blamed: pd.DataFrame, row: Array) -> pd.DataFrame:
        taken = np.minimum(wanted, self._left)
        self._left = self._left - taken
        rows = np.flatnonzero(taken)
        names = ["file", "line", "op", "ranges", "phase", "is_upload"]
        return self._totals(cause, taken[rows], _rows(blamed, row[rows], names))

    def _totals(self, cause: str, time: Array, context: pd.DataFrame) -> pd.DataFrame:
        if "place" not in context:
            context["place"] = derived(context, ("file", "line"), place)
        context["is_upload"] = flags(context["is_upload"]) if "is_upload" in context else False
        keys = ["place", "op", "ranges", "phase", "is_upload"]
        totals = (
            context.assign(time_ns=time)
            .groupby(keys, observed=True, dropna=False)
            .time_ns.agg(time_ns="sum", gaps="size")
            .reset_index()
        )
        totals = totals.astype(dict.fromkeys(keys[:-1], object))
        return totals.assign(worker=self._worker, cause=cause)


def _at(times: pd.Series[Any], moments: Array, side: str) -> Array:
    """For each moment, the position of the first time from it on, or the last up to it; else -1."""
    values = integers(times)
    order = np.argsort(values, kind="stable")
    if side == "following":
        place = np.searchsorted(values[order], moments)
    else:
        place = np.searchsorted(values[order], moments, side="right") - 1
    return np.append(order, -1)[place]


def _rows(frame: pd.DataFrame, positions: Array, names: list[str]) -> pd.DataFrame:
    """Rows by position, null for -1."""
    present = [name for name in names if name in frame]
    return pd.DataFrame(
        {name: frame[name].array.take(positions, allow_fill=True) for name in present}
    )


def _parting_line(before: str | None, after: str | None, file: Any, line: Any) -> str | None:
    pairs = zip(stack_frames(before), stack_frames(after), strict=False)
    frame = next((second for first, second in pairs if first != second), None)
    return place(frame.file, frame.line) if frame and not frame.library else place(file, line)
