"""A trace as the analyses see it: its workers, their units of work, and the steps to measure."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.columns import floats, integers, labelled, stacked
from pyprof.analysis.step_windows import step_windows
from pyprof.errors import UsageError
from pyprof.tables.frames import Source, read_frame
from pyprof.tables.intervals import Intervals
from pyprof.tables.schema import MATRIX_CATEGORIES

_SHARED = [
    *("rank", "pid", "tid", "start_ns", "step", "phase", "layer", "layer_type", "model", "op"),
    *("op_id", "forward_op", "forward_op_id", "input_shapes", "input_dtypes", "params"),
    *("file", "line", "stack", "ranges"),
]
_ON_GPU = [*_SHARED, "device", "stream", "duration_ns", "launch_ns", "launch_duration_ns"]
_KERNEL = [
    *("kernel", "kernel_name", "category", "block", "registers_per_thread", "shared_memory_bytes"),
    *("tensor_core", "tensor_core_eligible", "tensor_core_reason", "precision"),
    *("flops", "bytes", "cost_op_id"),
]
GRAPH_REPLAY = "CUDA graph replay"


class Run:
    """Every frame here has ``worker``, a row of ``workers``; helper processes are left out.

    With ``whole_trace``, all that was recorded counts as one step.
    """

    def __init__(self, source: Source, whole_trace: bool = False) -> None:
        self.source = source
        self.whole_trace = whole_trace
        # Results that several analyses need.
        self.memo: dict[str, Any] = {}

    def read(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        return read_frame(self.source, name, columns)

    def of_workers(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        frame = self.read(name, columns)
        worker = pd.Index(_keys(self.workers)).get_indexer(pd.Index(_keys(frame)))
        frame["worker"] = worker
        return frame if (worker >= 0).all() else frame[worker >= 0].reset_index(drop=True)

    @cached_property
    def processes(self) -> pd.DataFrame:
        return self.read("processes")

    @cached_property
    def workers(self) -> pd.DataFrame:
        listed = self.processes
        if listed.empty:  # a lone kernels or ops file
            listed = pd.concat([self.read(name, ["rank", "pid"]) for name in ("kernels", "ops")])
            listed = listed.assign(clock_offset_ns=0, source=None, params=None)
        workers = listed.dropna(subset="rank").drop_duplicates(["rank", "pid"])
        return workers.sort_values(["rank", "pid"]).reset_index(drop=True)

    @cached_property
    def on_gpu(self) -> bool:
        """Without kernels or graph replays, all times are CPU times."""
        tables = ("kernels", "graph_replays")
        return any(len(chunk) for name in tables for chunk in self.source.chunks(name, ["rank"]))

    @cached_property
    def work(self) -> pd.DataFrame:
        """Kernels and graph replays; or else operators, whose ``time_ns`` is their self time."""
        if self.on_gpu:
            replays = self.of_workers("graph_replays", _ON_GPU)
            replays["kernel"] = labelled(GRAPH_REPLAY, len(replays))
            replays["category"] = labelled("graph", len(replays))
            work = stacked(self.of_workers("kernels", [*_ON_GPU, *_KERNEL]), replays)
            work["time_ns"] = integers(work.duration_ns)
            work["end_ns"] = integers(work.start_ns) + work.time_ns
        else:
            own = ["end_ns", "cpu_self_ns", "category", "flops", "bytes", "parent_id"]
            work = self.of_workers("ops", [*_SHARED, *own])
            work["time_ns"], work["end_ns"] = integers(work.cpu_self_ns), integers(work.end_ns)
            work["launch_ns"] = work.start_ns
            work["cost_op_id"] = work.op_id.where(work.flops.notna() | work["bytes"].notna())
        if work.empty:
            raise UsageError(
                "There is no kernel and no operator to analyse.",
                "A kernels table is empty where there was no GPU: pass the trace itself."
                if self.processes.empty
                else "Widen the selection, or record with `pyprof run`, which marks operators.",
            )
        work["start_ns"] = integers(work.start_ns)
        work["is_matrix"] = work.category.isin(MATRIX_CATEGORIES)
        work["is_communication"] = work.category == "communication"
        return with_models_told_apart(work)

    @cached_property
    def copies(self) -> pd.DataFrame:
        return self._timed(self.of_workers("copies", [*_ON_GPU, "direction", "pageable", "bytes"]))

    @cached_property
    def memsets(self) -> pd.DataFrame:
        columns = ["rank", "pid", "step", "start_ns", "duration_ns", "launch_ns"]
        return self._timed(self.of_workers("memsets", columns))

    @staticmethod
    def _timed(frame: pd.DataFrame) -> pd.DataFrame:
        start, time = integers(frame.start_ns), integers(frame.duration_ns)
        return frame.assign(start_ns=start, time_ns=time, end_ns=start + time)

    @cached_property
    def syncs(self) -> pd.DataFrame:
        return self.of_workers("syncs")

    @cached_property
    def ranges(self) -> pd.DataFrame:
        return self.of_workers("ranges")

    @cached_property
    def batch_waits(self) -> pd.DataFrame:
        """Waits for a loader, but not those of a thread that only prefetches."""
        waits = self.ranges[self.ranges.kind == "data"]
        computing = self.work[(self.work.phase != "data") & self.work.tid.notna()]
        threads = pd.MultiIndex.from_frame(computing[["worker", "tid"]].drop_duplicates())
        return waits[pd.MultiIndex.from_frame(waits[["worker", "tid"]]).isin(threads)]

    @cached_property
    def busy(self) -> dict[int, dict[str, Intervals]]:
        """Each worker's time, in kinds that do not overlap: the first kind that applies is taken."""
        found = {}
        for worker in np.unique(self.work.worker).tolist():
            own = self.work.worker == worker
            compute = _union(self.work, own & ~self.work.is_communication)
            communication = _union(self.work, own & self.work.is_communication)
            waits = _union(self.batch_waits, self.batch_waits.worker == worker)
            copies = _union(self.copies, self.copies.worker == worker)
            if self.on_gpu:
                compute |= _union(self.memsets, self.memsets.worker == worker)
                kinds = {"compute": compute, "communication": communication}
                kinds |= {"copies": copies, "input_wait": waits}
            else:  # on the CPU these nest in operators, or operators in them
                kinds = {"input_wait": waits, "communication": communication}
                kinds |= {"compute": compute, "copies": copies}
            taken = Intervals.union([], [])
            for kind, intervals in kinds.items():
                kinds[kind], taken = intervals - taken, taken | intervals
            found[worker] = kinds
        return found

    @cached_property
    def steps(self) -> pd.DataFrame:
        return step_windows(self)

    @cached_property
    def measured_steps(self) -> pd.DataFrame:
        return self.steps[self.steps.measured]

    @property
    def has_steps(self) -> bool:
        return bool(self.steps.step.notna().any())

    @property
    def step_ns(self) -> float:
        return float(self.measured_steps.time_ns.mean())

    def per_step(self, amount: Any) -> Any:
        """A total over the measured steps of all workers, as the mean for one step of one."""
        return amount / len(self.measured_steps)

    def step_row(self, frame: pd.DataFrame) -> Any:
        """For each row, its position in ``measured_steps``, or -1."""
        steps = self.measured_steps
        if not self.has_steps:
            return pd.Index(steps.worker).get_indexer(pd.Index(frame.worker))
        known, asked = (integers(f.worker) << 32 | integers(f.step) + 1 for f in (steps, frame))
        return pd.Index(known).get_indexer(pd.Index(asked))

    def in_measured_steps(self, frame: pd.DataFrame) -> pd.DataFrame:
        is_measured = self.step_row(frame) >= 0
        return frame if is_measured.all() else frame[is_measured]

    @cached_property
    def measured(self) -> pd.DataFrame:
        return self.in_measured_steps(self.work)

    def time_share(self, rows: Any) -> float:
        """The share of the measured work's time that these of its rows take."""
        time = self.measured.time_ns
        return float(time[np.asarray(rows, bool)].sum() / max(time.sum(), 1))

    @property
    def scope(self) -> dict[str, Any]:
        """What the figures are of. Every answer starts with this."""
        steps = self.measured_steps
        return {
            "clock": "gpu" if self.on_gpu else "cpu",
            "ranks": int(steps.worker.nunique()),
            "steps": int(self.steps.groupby("worker").size().max()) if self.has_steps else 0,
            "measured_steps": int(steps.groupby("worker").size().max()) if self.has_steps else 0,
            "step_kind": next(iter(steps.kind.dropna()), None),
            "step_source": str(steps.source.iloc[0]),
            "step_ns": self.step_ns,
        }

    @property
    def notes(self) -> list[str]:
        notes = []
        if not self.on_gpu:
            notes.append("There is no GPU work here, so these are CPU times.")
        if self.processes.empty:
            notes.append(
                "A single table lacks copies, waits for data and hardware, so those count as idle or "
                "are unknown. Pass the trace, or save it with `-o FOLDER/`."
            )
        if not self.has_steps and not self.whole_trace:
            notes.append(
                "No whole step was found, so all counts as one. Name the range of one step "
                "with --step-range, or call pyprof.step() in the loop."
            )
        if self.workers.source.nunique() > 1 and not self.work.is_communication.any():
            notes.append(
                "These traces are averaged as ranks of one run, though they never communicate. "
                "To compare two runs, use `pyprof diff`."
            )
        outside = 1 - self.measured.time_ns.sum() / max(self.work.time_ns.sum(), 1)
        if outside >= 0.05:
            unmeasured = self.steps[~self.steps.measured & ~self.steps.warm_up]
            evaluation = "inference steps (such as validation), " * bool(len(unmeasured))
            notes.append(
                f"{outside:.0%} of the work is left out: {evaluation}warm-up and whatever lies "
                "outside the steps. --whole-trace includes it."
            )
        return notes


def _keys(frame: pd.DataFrame) -> Any:
    return integers(frame["rank"]) << 32 | (integers(frame.pid) & 0xFFFFFFFF)


def _union(frame: pd.DataFrame, rows: Any) -> Intervals:
    return Intervals.union(integers(frame.start_ns[rows]), integers(frame.end_ns[rows]))


def with_models_told_apart(work: pd.DataFrame) -> pd.DataFrame:
    """A second model of one class shows as `Net#2`, so that the two are never added up."""
    later = np.flatnonzero(floats(work.model) > 0)
    if not len(later):
        return work
    pairs = work[["layer", "model"]].iloc[later]
    group, distinct = pd.MultiIndex.from_frame(pairs).factorize()
    names = [
        f"{(p := layer.partition('.'))[0]}#{model + 1}{p[1]}{p[2]}" for layer, model in distinct
    ]
    categories = work.layer.cat.categories.union(pd.Index(names).unique())
    codes = work.layer.cat.set_categories(categories).cat.codes.to_numpy().astype(np.int32)
    codes[later] = categories.get_indexer(pd.Index(names))[group]
    return work.assign(layer=pd.Categorical.from_codes(codes, categories))
