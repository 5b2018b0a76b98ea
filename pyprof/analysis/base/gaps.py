"""The stretches in which a worker's GPU is idle, each shared out among its causes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyprof.analysis.base.answer import place
from pyprof.analysis.base.batch import WorkerBatch, sums_by
from pyprof.analysis.base.busy_time import Events, events_by_worker
from pyprof.analysis.base.columns import derived, flags, integers, repeated_text, stacked, summed
from pyprof.analysis.base.origins import without_step_counters
from pyprof.frames import is_library_path, stack_frames
from pyprof.tables.arrays import Array
from pyprof.tables.intervals import Intervals

DATA, SYNC, ALLOCATION = "waiting for data", "synchronizing call", "allocation"
COMMUNICATION, LAUNCH, HOST = "communication", "launch-bound code", "other CPU work"
PYTHON = "Python between operators"
# A longer gap is not the cost of launching one kernel.
LONG_GAP_NS = 500_000
# The CPU's and the GPU's clocks agree to about this.
_CLOCK_SLACK_NS = 20_000
_CONTEXT = ["file", "line", "op", "ranges", "phase"]
_KEYS = ("worker", "cause", "place", "op", "ranges", "phase", "is_upload")


@dataclass(frozen=True)
class _Charges:
    """Time that one cause takes of some gaps, with the row that is to blame for each."""

    cause: str
    worker: Array
    time_ns: Array
    blamed: Array
    previous_work: Array


class _BatchGaps:
    """What the workers of a batch share: the frames that gaps are blamed on, and their arrays."""

    def __init__(self, batch: WorkerBatch) -> None:
        tables, self._batch = batch.tables, batch
        self._blocking_calls = _blocking_calls(batch)
        self._allocations = tables.syncs[tables.syncs.kind == "allocation"]
        self._work_events = events_by_worker(tables, batch.work)
        self._wait_events = events_by_worker(tables, tables.batch_waits)
        self._allocation_events = events_by_worker(tables, self._allocations)
        self._blocking_events = events_by_worker(tables, self._blocking_calls)
        # Each has one more element, for the row -1.
        self._is_communication = np.append(flags(batch.work.is_communication), False)
        self._launch = np.append(integers(batch.work.launch_ns), 0)

    def totals(self) -> pd.DataFrame:
        by_cause: dict[str, list[_Charges]] = {}
        for worker in self._batch.windows.measured:
            for charges in self._charges(worker):
                by_cause.setdefault(charges.cause, []).append(charges)
        none = _Charges(HOST, *np.zeros((4, 0), np.int64))
        described = [self._described(own) for own in by_cause.values() or [[none]]]
        return without_step_counters(stacked(described), self._batch.step_counters)

    def _charges(self, worker: int) -> Iterator[_Charges]:
        """Gaps are explained whole. One that a selection cuts keeps that share of each cause."""
        busy, windows = self._batch.busy[worker], self._batch.windows
        gaps = windows.selectable[worker] | windows.measured[worker]
        gaps -= busy.compute | busy.communication | busy.copies
        work = self._work_events[worker]
        following, previous = work.first_starting_from(gaps.end), work.last_ended_by(gaps.start)

        def charges(cause: str, time: Array, blamed: Array) -> _Charges:
            kept = np.flatnonzero(time)
            return _Charges(
                cause, np.full(len(kept), worker), time[kept], blamed[kept], previous[kept]
            )

        measured = windows.measured[worker]
        not_waiting = measured - busy.input_wait
        waiting_ns = (measured - not_waiting).covered(gaps.start, gaps.end)
        yield charges(DATA, waiting_ns, self._wait_events[worker].last_started_by(gaps.end))
        left = gaps.end - gaps.start - busy.input_wait.covered(gaps.start, gaps.end)
        measured_share = not_waiting.covered(gaps.start, gaps.end) / np.maximum(left, 1)

        def take(cause: str, wanted: Array, blamed: Array) -> _Charges:
            nonlocal left
            taken = np.minimum(wanted, left)
            left = left - taken
            return charges(cause, taken * measured_share, blamed)

        # The best attested causes go first.
        if self._batch.tables.on_gpu:
            calls = self._allocation_events[worker]
            allocating_ns = (calls.intervals - busy.input_wait).covered(gaps.start, gaps.end)
            yield take(ALLOCATION, allocating_ns, calls.last_started_by(gaps.end))
            yield take(SYNC, *_blocked_time(gaps, self._blocking_events[worker]))
        # The GPU can idle while a collective that was launched long ago waits for its turn.
        is_by_collective = self._is_communication[following] | self._is_communication[previous]
        was_launched = self._launch[following] < gaps.start
        yield take(COMMUNICATION, left * (is_by_collective & was_launched), following)
        short_cause = LAUNCH if self._batch.tables.on_gpu else PYTHON
        yield take(short_cause, left * (left < LONG_GAP_NS), following)
        yield take(HOST, left, following)

    def _described(self, parts: list[_Charges]) -> pd.DataFrame:
        cause, work = parts[0].cause, self._batch.work
        blamed = np.concatenate([part.blamed for part in parts])
        if cause == DATA:
            rows = _rows_at(self._batch.tables.batch_waits, blamed, ["file", "line"])
            rows["op"] = rows["ranges"] = repeated_text(None, len(rows))
            rows["phase"] = repeated_text("data", len(rows))
        elif cause == SYNC:
            rows = _rows_at(self._blocking_calls, blamed, [*_CONTEXT, "is_upload"])
        else:
            rows = _rows_at(self._allocations if cause == ALLOCATION else work, blamed, _CONTEXT)
        if cause == HOST:
            previous = np.concatenate([part.previous_work for part in parts])
            rows["before"], rows["after"] = (
                work["stack"].array.take(at, allow_fill=True) for at in (previous, blamed)
            )
            rows["place"] = derived(rows, ("before", "after", "file", "line"), _parting_line)
        else:
            rows["place"] = derived(rows, ("file", "line"), place)
        rows = rows.assign(
            cause=repeated_text(cause, len(rows)),
            is_upload=flags(rows.is_upload) if cause == SYNC else False,
            worker=np.concatenate([part.worker for part in parts]),
            time_ns=np.concatenate([part.time_ns for part in parts]).astype(float),
            gaps=1,
        )
        return summed(rows[[*_KEYS, "time_ns", "gaps"]], _KEYS)


def _blocking_calls(batch: WorkerBatch) -> pd.DataFrame:
    """Synchronizing calls, and the launches of copies from or to pageable memory."""
    copies = batch.copies[flags(batch.copies.pageable) & batch.copies.launch_ns.notna()]
    copies = copies.assign(
        start_ns=copies.launch_ns, end_ns=copies.launch_ns + copies.launch_duration_ns
    )
    syncs = batch.tables.syncs[batch.tables.syncs.kind != "allocation"]
    names = ["worker", "start_ns", "end_ns", *_CONTEXT]
    calls = stacked([syncs[names], copies[names]])
    uploads = events_by_worker(batch.tables, copies[copies.direction == "host_to_device"])
    is_upload = np.zeros(len(calls), bool)
    for worker, own in events_by_worker(batch.tables, calls).items():
        # torch follows a blocking copy with a synchronizing call of its own.
        after_upload = Intervals.union(uploads[worker].end, uploads[worker].end + _CLOCK_SLACK_NS)
        is_upload[own.row] = after_upload.covered(own.start, own.end + 1) > 0
    return calls.assign(is_upload=pd.array(is_upload, "boolean"))


def _blocked_time(gaps: Intervals, calls: Events) -> tuple[Array, Array]:
    """For each gap, how long the calls that ended in it had waited, and the last of them.

    Such a call has drained the GPU's queue. Without it the CPU would be ahead by as long as it
    waited, so it is charged that much at most.
    """
    order = np.argsort(calls.end, kind="stable")
    waited = np.append(0, np.cumsum((calls.end - calls.start)[order] + _CLOCK_SLACK_NS))
    # Each call counts for the first gap that is not over when it ends.
    since = np.maximum(gaps.start - _CLOCK_SLACK_NS, np.append(gaps.start[:1], gaps.end)[:-1])
    first, last = (np.searchsorted(calls.end[order], t, side="right") for t in (since, gaps.end))
    return waited[last] - waited[first], np.append(calls.row[order], -1)[last - 1]


def _rows_at(frame: pd.DataFrame, positions: Array, names: list[str]) -> pd.DataFrame:
    """Rows by position, null for -1."""
    return pd.DataFrame(
        {name: frame[name].array.take(positions, allow_fill=True) for name in names}
    )


def _parting_line(
    before: str | None, after: str | None, file: str | None, line: int | None
) -> str | None:
    """What held the CPU up lies where the stacks before and after the gap part."""
    pairs = zip(stack_frames(before), stack_frames(after), strict=False)
    frame = next((second for first, second in pairs if first != second), None)
    # A library's line serves only where the work's own is one too.
    is_telling = frame is not None and (not frame.library or is_library_path(file or ""))
    return place(frame.file, frame.line) if frame and is_telling else place(file, line)


def _gap_totals(batch: WorkerBatch) -> pd.DataFrame:
    return _BatchGaps(batch).totals()


# The measured steps' idle time and input wait.
GAPS = sums_by(_KEYS, _gap_totals)
