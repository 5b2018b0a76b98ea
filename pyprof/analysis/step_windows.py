"""Each step's stretch of wall time, what filled it, and whether it is typical."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyprof.analysis.columns import integers
from pyprof.tables.arrays import Array
from pyprof.tables.intervals import Intervals

if TYPE_CHECKING:
    from pyprof.analysis.run import Run

PARTS = ("compute", "communication", "copies", "input_wait", "idle")
WHOLE_TRACE = "the whole trace"


def step_windows(run: Run) -> pd.DataFrame:
    listed = _listed_steps(run)
    names = ["worker", "step", "start_ns", "end_ns", "launch_ns"]
    done = pd.concat([frame[names] for frame in (run.work, run.copies, run.memsets) if len(frame)])
    # Every worker needs steps, or their figures would not be of the same thing.
    has_steps = set(listed.worker) >= set(run.busy) and not run.whole_trace
    parts = []
    for worker, kinds in run.busy.items():
        own = done[done.worker == worker]
        steps = _on_gpu_clock(listed[listed.worker == worker], own) if has_steps else _whole(own)
        start, end = steps.start_ns.to_numpy(), steps.end_ns.to_numpy()
        split = {f"{kind}_ns": kinds[kind].covered(start, end) for kind in PARTS[:-1]}
        steps = steps.assign(worker=worker, rank=run.workers["rank"][worker], time_ns=end - start)
        steps = steps.assign(**split, idle_ns=end - start - sum(split.values()))
        waits = run.batch_waits[run.batch_waits.worker == worker]
        steps["loader_ns"] = Intervals.union(waits.start_ns, waits.end_ns).covered(start, end)
        parts.append(_judged(steps))
    columns = ["worker", "rank", "step", "kind", "source", "start_ns", "end_ns", "time_ns"]
    columns += [*(f"{part}_ns" for part in PARTS), "loader_ns", "warm_up", "outlier", "measured"]
    return pd.concat(parts, ignore_index=True)[columns]


def _listed_steps(run: Run) -> pd.DataFrame:
    if not run.processes.empty:
        return run.of_workers("steps").astype({"kind": object, "source": object})
    launches = run.work.groupby(["worker", "step"]).launch_ns
    spans = launches.agg(start_ns="min", end_ns="max").reset_index()
    # The time between two steps' launches belongs to the later one, as it does in a whole trace.
    spans["end_ns"] += 1
    spans["start_ns"] = spans.groupby("worker").end_ns.shift().fillna(spans.start_ns)
    return spans.assign(kind=None, source="the table's step column")


def _whole(done: pd.DataFrame) -> pd.DataFrame:
    span = {"start_ns": [int(done.start_ns.min())], "end_ns": [int(done.end_ns.max())]}
    return pd.DataFrame(
        {**span, "step": pd.array([None], "Int64"), "kind": None, "source": WHOLE_TRACE}
    )


def _on_gpu_clock(steps: pd.DataFrame, done: pd.DataFrame) -> pd.DataFrame:
    """The GPU runs behind the CPU. A step is over when both are done with it, and the next begins."""
    launched = done[done.launch_ns.notna()]
    launch = integers(launched.launch_ns)
    order = np.argsort(launch, kind="stable")
    finished = np.append(
        np.iinfo(np.int64).min, np.maximum.accumulate(integers(launched.end_ns)[order])
    )

    def caught_up(times: Array) -> Array:
        later: Array = np.maximum(times, finished[np.searchsorted(launch[order], times)])
        return later

    start, end = caught_up(integers(steps.start_ns)), caught_up(integers(steps.end_ns))
    return steps[["step", "kind", "source"]].assign(start_ns=start, end_ns=np.maximum(start, end))


def _judged(steps: pd.DataFrame) -> pd.DataFrame:
    """Slow steps at the start are warm-up, and are not measured. Later odd ones are outliers."""
    is_main = (steps.kind == "training").to_numpy()
    is_main = is_main if is_main.any() else ~is_main
    time = steps.time_ns.to_numpy()[is_main]
    typical = time[1:] if len(time) > 1 else time
    median = np.median(typical)
    # 1.4826 times the median deviation estimates a standard deviation.
    tolerance = max(3 * 1.4826 * np.median(np.abs(typical - median)), 0.25 * median)
    leading = np.logical_and.accumulate(time > median + tolerance)
    leading &= np.arange(len(time)) < len(time) // 2
    warm_up, outlier = np.zeros(len(steps), bool), np.zeros(len(steps), bool)
    warm_up[is_main] = leading
    outlier[is_main] = ~leading & (np.abs(time - median) > tolerance) & (len(time) >= 4)
    return steps.assign(warm_up=warm_up, outlier=outlier, measured=is_main & ~warm_up)
