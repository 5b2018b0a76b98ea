"""How much does communication cost, and which rank holds the others up?"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.answer import Answer
from pyprof.analysis.columns import derived, integers
from pyprof.analysis.idle import find_gaps
from pyprof.analysis.run import Run
from pyprof.tables.intervals import Intervals

# A straggler makes the others wait for this share of a step, and for most of all their waiting.
_STRAGGLER_STEP_SHARE = 0.05
_STRAGGLER_WAIT_SHARE = 0.6


def ranks(run: Run) -> Answer:
    steps = run.measured_steps
    rows = steps.groupby("worker").agg(
        rank=("rank", "first"),
        step_ns=("time_ns", "mean"),
        compute_ns=("compute_ns", "mean"),
        exposed_ns=("communication_ns", "mean"),
    )
    step_counts = steps.groupby("worker").size()
    sent = _collectives(run)
    total = {worker: _time_in_steps(run, steps[steps.worker == worker]) for worker in rows.index}
    rows.insert(3, "communication_ns", pd.Series(total) / step_counts)
    rows.insert(4, "overlapped_ns", rows.communication_ns - rows.exposed_ns)
    by_worker = sent.groupby("worker")
    rows["collectives"] = (by_worker.size() / step_counts).fillna(0)
    rows["bytes"] = by_worker["size"].sum(min_count=1) / step_counts
    sized = sent[sent["size"].notna()].groupby("worker")
    # On the CPU, a collective's call may return long before its data has moved.
    seconds = sized.duration.sum() / 1e9 if run.on_gpu else np.nan
    rows["bytes_per_s"] = sized["size"].sum() / seconds
    arrivals = _last_arrivals(run, sent)
    rows["last_share"] = arrivals.groupby("worker").size() / max(len(arrivals), 1)
    rows["waited_for_ns"] = _waiting_caused(run, arrivals) / step_counts
    if len(arrivals):
        rows[["last_share", "waited_for_ns"]] = rows[["last_share", "waited_for_ns"]].fillna(0)
    facts = {**run.scope, "straggler": _straggler(run, rows) if len(arrivals) else None}
    return Answer(rows.reset_index(drop=True), facts, [*run.notes, *_notes(rows, sent, arrivals)])


def _notes(rows: pd.DataFrame, sent: pd.DataFrame, arrivals: pd.DataFrame) -> list[str]:
    if sent.empty:
        return ["The trace has no communication."]
    notes = []
    if len(rows) == 1:
        notes.append(
            "Finding a straggler takes every rank's trace. Pass them all, or their folder."
        )
    elif arrivals.empty:
        notes.append("The ranks' collectives could not be matched. Record the same steps on all.")
    if sent["size"].isna().all():
        notes.append("Bandwidth needs the collectives' sizes. `pyprof run` records them.")
    return notes


def _time_in_steps(run: Run, steps: pd.DataFrame) -> int:
    own = run.work[run.work.is_communication & (run.work.worker == steps.worker.iloc[0])]
    return int(
        Intervals.union(own.start_ns, own.end_ns).covered(steps.start_ns, steps.end_ns).sum()
    )


def _collectives(run: Run) -> pd.DataFrame:
    """One row for each collective of each worker, in every step that all workers measure."""
    work = run.measured[run.measured.is_communication]
    if not run.on_gpu:
        # Waiting for a collective is communication, but is not another collective.
        is_wait = work.op.str.contains("wait|finalize", na=False)
        work = work[~work.parent_id.isin(work.op_id) & ~is_wait]

    def size(params: str | None) -> float | None:
        stated = json.loads(params or "{}").get("bytes")
        return float(stated) if isinstance(stated, int) else None

    name = work.kernel if run.on_gpu else work.op
    sizes = derived(work, ("params",), size).astype(float)
    return pd.DataFrame(
        {
            **{column: work[column] for column in ("worker", "step", "start_ns")},
            "name": name.astype(object),
            "duration": work.end_ns - work.start_ns,
            # A collective of several kernels has its size once.
            "size": sizes.where(~work.duplicated(["op_id", "step"])),
        }
    ).sort_values("start_ns", kind="stable")


def _last_arrivals(run: Run, sent: pd.DataFrame) -> pd.DataFrame:
    """For each collective that all workers took part in: who came last, and by how much.

    A collective's kernels end together, so on GPUs the shortest came last, whatever the clocks say.
    """
    workers = run.measured_steps.worker.nunique()
    sent = sent.assign(step=integers(sent.step))
    offsets = integers(run.workers.clock_offset_ns, 0)
    sent["arrival"] = -sent.duration if run.on_gpu else sent.start_ns + offsets[sent.worker]
    sent["arrival"] = (sent.arrival - sent.arrival.min()).astype(float)
    sent["turn"] = sent.groupby(["worker", "step", "name"]).cumcount()
    counts = sent.groupby(["worker", "step", "name"]).turn.transform("size")
    counts_by_kind = counts.groupby([sent.step, sent.name])
    sent = sent[counts_by_kind.transform("min") == counts_by_kind.transform("max")]
    table = sent.pivot(index=["step", "name", "turn"], columns="worker", values="arrival").dropna()
    if workers < 2 or table.shape[1] < workers:
        return pd.DataFrame({"worker": [], "step": [], "lateness": []})
    ordered = np.sort(table.to_numpy(), axis=1)
    return pd.DataFrame(
        {
            "worker": table.idxmax(axis=1).to_numpy(),
            "step": table.index.get_level_values("step"),
            "lateness": ordered[:, -1] - np.median(ordered[:, :-1], axis=1),
        }
    )


def _waiting_caused(run: Run, arrivals: pd.DataFrame) -> pd.Series[Any]:
    # Calls that return at once all show the same delay, which the others wait out only once.
    by_step = arrivals.groupby(["worker", "step"]).lateness.agg("sum" if run.on_gpu else "max")
    return by_step.groupby("worker").sum()


def _straggler(run: Run, rows: pd.DataFrame) -> dict[str, Any] | None:
    worker: Any = rows.waited_for_ns.idxmax()
    waited = rows.waited_for_ns[worker]
    if waited < max(
        _STRAGGLER_STEP_SHARE * run.step_ns, _STRAGGLER_WAIT_SHARE * rows.waited_for_ns.sum()
    ):
        return None
    gaps = find_gaps(run).fillna({"place": ""})
    idle = (
        gaps.pivot_table("time_ns", ["cause", "place"], "worker", "sum", 0).reindex(
            columns=rows.index, fill_value=0
        )
        / run.measured_steps.groupby("worker").size()
    )
    extra = idle[worker] - idle.drop(columns=worker).median(axis=1)
    compute = rows.compute_ns[worker] - rows.compute_ns.drop(worker).median()
    is_idle = len(extra) and extra.max() > compute
    cause, where = extra.idxmax() if is_idle else ("more or slower compute", "")
    return {
        "rank": rows["rank"][worker],
        "last_share": rows.last_share[worker],
        "waited_for_ns": waited,
        "cause": cause,
        "place": where or None,
    }
