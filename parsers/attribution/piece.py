"""Correlating one piece of a trace: its operators, its ranges, and the GPU work launched in it."""

from __future__ import annotations

import numpy as np

from pyprof import cost
from pyprof.parsers.attribution.context import Carried, Context
from pyprof.parsers.attribution.costing import share_among_kernels
from pyprof.parsers.attribution.structure import BACKWARD, Structure
from pyprof.parsers.attribution.user_ranges import UserRanges
from pyprof.parsers.passes.steps import Steps, step_numbers
from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.parsers.raw.labels import Role, is_any
from pyprof.parsers.raw.trace import Work
from pyprof.tables.nesting import sum_upwards
from pyprof.tables.rows import NONE, Array, Rows, combinations, count, group_codes, take

_ON_CPU = (Work.SYNC, Work.MEMORY)

RANGE_KINDS = {
    Role.USER: "user",
    Role.LAYER: "user",
    Role.MODULE: "module",
    Role.BACKWARD: "backward",
    Role.OPTIMIZER: "optimizer",
    Role.DATA: "data",
}


class Piece:
    """What starts, or is launched, in [begin, end). The rows given reach further, as Context says."""

    def __init__(
        self,
        ranges: Rows,
        work: Rows,
        tree: Structure,
        span: tuple[int, int],
        carried: Carried,
        steps: dict[int, Steps],
    ) -> None:
        self._ranges, self._work, self._tree = ranges, work, tree
        self._begin, self._end = span
        self._carried, self._steps = carried, steps
        self._context = Context(tree, carried, *span)
        self._user_ranges = UserRanges(ranges, carried.paths)
        self._around = tree.nest.around(work["thread"], work["launch"], work["launch_end"])
        self._op = tree.op[self._around]
        self._is_kernel = work["kind"] == Work.KERNEL
        self._kernels = self._per_op(self._is_kernel | (work["kind"] == Work.GRAPH_NODE), 1)
        self._context.settle_costs(self._per_op(~np.isin(work["kind"], _ON_CPU), 1), self._kernels)
        self._context.forget_unclear_phases()

    def _per_op(self, wanted: Array, amounts: Array | int) -> Array:
        total = np.zeros(len(self._tree.role), np.int64)
        np.add.at(total, self._op, wanted * amounts)
        total[NONE] = 0
        return total

    def _when(self, rows: Array, thread: Array, time: Array) -> Rows:
        caller = self._context.caller(rows, thread)
        return {
            "step": step_numbers(self._steps, thread >> 32, time),
            "path": self._user_ranges.paths_at(thread, caller, time),
        }

    def work(self) -> Rows:
        """All the work given, in context. ``is_own`` marks this piece's."""
        work, survey = self._work, self._carried.survey
        rows = {
            **work,
            **self._context.describe(self._around),
            **self._when(self._around, work["thread"], work["launch"]),
            "is_own": (work["launch"] >= self._begin) & (work["launch"] < self._end),
        }
        # Without nodes to go by, the thread still tells the backward pass.
        threads = [
            thread
            for thread in survey.autograd_threads
            if (process := survey.processes.get(thread >> 32)) and not process.has(Role.NODE)
        ]
        rows["phase"][np.isin(work["thread"], threads) & (rows["phase"] == NONE)] = BACKWARD
        return rows

    def ops(self) -> Rows:
        tree, context, work = self._tree, self._context, self._work
        parent = tree.op[tree.parent]
        ops = np.flatnonzero(tree.is_op)
        self_time = tree.end - tree.start
        np.subtract.at(self_time, parent[ops], self_time[ops])
        gpu_self = self._per_op(self._is_kernel, work["end"] - work["start"])
        rows = np.flatnonzero(tree.is_op & context.is_own)
        rows = rows[np.argsort(context.op_id[rows], kind="stable")]
        described = context.describe(rows)
        owned = np.where(context.cost_owner[rows] == rows, described["price"], NONE)
        price = self._carried.prices.columns(owned)
        return {
            **described,
            **self._when(rows, tree.thread[rows], tree.start[rows]),
            **self._span_of(rows),
            "parent_id": context.op_id[parent[rows]],
            "cpu_self": np.maximum(self_time[rows], 0),
            "gpu_self": gpu_self[rows],
            "gpu_time": sum_upwards(gpu_self, parent)[rows],
            "seq": tree.seq[rows],
            "flops": price["flops"],
            "bytes": price["bytes"],
        }

    def _span_of(self, rows: Array) -> Rows:
        tree = self._tree
        return {
            "process": tree.thread[rows] >> 32,
            "thread": tree.thread[rows],
            "start": tree.start[rows],
            "end": tree.end[rows],
        }

    def ranges(self) -> Rows:
        tree, ranges = self._tree, self._ranges
        marked = np.flatnonzero(is_any(tree.role, *RANGE_KINDS) & self._context.is_own)
        is_user = self._carried.facts.role[ranges["label"]] == Role.USER
        user = take(
            ranges, is_user & (ranges["start"] >= self._begin) & (ranges["start"] < self._end)
        )
        rows = {
            name: np.concatenate([getattr(tree, name)[marked], user[name]])
            for name in ("thread", "start", "end", "label")
        }
        rows["place"] = np.append(self._context.place[marked], np.full(count(user), NONE))
        rows["process"] = rows["thread"] >> 32
        rows["step"] = step_numbers(self._steps, rows["process"], rows["start"])
        return take(rows, np.lexsort((rows["thread"], -rows["end"], rows["start"])))

    def tally(self, diagnostics: Diagnostics) -> None:
        """Count the piece's own operators, and what is odd about them."""
        tree, context = self._tree, self._context
        process = tree.thread[tree.is_op & context.is_own] >> 32
        for key, summary in self._carried.survey.processes.items():
            summary.op_count += int(np.count_nonzero(process == key))
        unpaired = (tree.role == Role.NODE) & (tree.seq != NONE) & (context.forward["op_id"] < 0)
        diagnostics.add("node_without_forward", np.count_nonzero(unpaired & context.is_own))
        if self._carried.survey.has_gpu_work:
            matters = self._kernels > 0
        else:
            matters = tree.is_op.copy()
            matters[tree.op[tree.parent[tree.is_op]]] = False
        unpriced = matters & context.is_own & (context.cost_owner == NONE)
        codes, labels = combinations(tree.label[unpriced])
        for (label_id,), calls in zip(labels, np.bincount(codes).tolist(), strict=True):
            label = self._carried.facts.labels[label_id]
            family = cost.op_family(label.name)
            if family != "communication":
                has_formula = cost.has_formula(label.name) or (label.role is Role.NODE and family)
                kind = "op_cost_unknown" if has_formula else "op_without_formula"
                diagnostics.add(kind, calls, label.name[:200])


def with_cost_shares(kernels: Rows, carried: Carried, multiplies: Array) -> Rows:
    """Add flops and bytes. A graph's operator costs anew at every replay."""
    replay = np.where(kernels["node"] == NONE, NONE, kernels["correlation"])
    group = group_codes(kernels["cost_op_id"], replay)
    price = carried.prices.columns(kernels["cost_price"])
    shares = share_among_kernels(group, price, kernels["end"] - kernels["start"], multiplies)
    return {**kernels, **shares}
