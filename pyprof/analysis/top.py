"""Where does the time go: by layer, operator, shape, kernel, line, range or category?"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.answer import Answer, place
from pyprof.analysis.columns import derived, floats, integers
from pyprof.analysis.hardware import capability_of, device_of
from pyprof.analysis.layer_tree import as_tree, folded_names
from pyprof.analysis.range_names import without_counters
from pyprof.analysis.run import Run
from pyprof.cost.gpus import theoretical_occupancy
from pyprof.errors import UsageError
from pyprof.tables.nesting import nearest

GROUPINGS = ("layer", "op", "shape", "kernel", "line", "range", "category")
_NEEDS_MARKERS = "Record with `pyprof run` or pyprof.init() to get them."
_REMEDIES = {
    "layer": f"The trace names no layers. {_NEEDS_MARKERS}",
    "op": f"The trace marks no operators. {_NEEDS_MARKERS}",
    "shape": f"The trace has no shapes. {_NEEDS_MARKERS}",
    "line": f"The trace has no source lines. {_NEEDS_MARKERS}",
    "range": "The trace has no ranges of your own. Add some with nvtx.annotate.",
    "kernel": "There are no kernels to list. Record on a GPU.",
    "category": f"No operator is of a known category. {_NEEDS_MARKERS}",
}
# A rate is given where the cost of this share of the time is known.
_KNOWN_ENOUGH = 0.8


def unnamed(by: str) -> str:
    return f"(no {'op' if by == 'shape' else by})"


def names(run: Run, work: pd.DataFrame, by: str) -> pd.Series[Any]:
    """What each row is listed under. Backward work goes under its forward operator."""
    columns: tuple[str, ...]
    name: Callable[..., str | None]
    if by in ("op", "shape"):
        work = forward_calls(run, work)
        columns, name = ("op", "input_shapes")[: 1 if by == "op" else 2], _call_name
    elif by == "line":
        columns, name = ("file", "line"), place
    elif by == "kernel" and not run.on_gpu:
        columns, name = ("worker",), lambda _: None
    else:
        work = without_counters(run, work).to_frame(by) if by == "range" else work
        columns, name = (by,), lambda value: value
    return derived(work, columns, lambda *values: name(*values) or unnamed(by))


def shapes_text(shapes: str | None) -> str:
    listed = json.loads(shapes or "[]")
    return " ".join("x".join(map(str, shape)) for shape in listed if shape)


def _call_name(op: str | None, shapes: str | None = None) -> str | None:
    return op and f"{op} {shapes_text(shapes)}".rstrip()


def forward_calls(run: Run, work: pd.DataFrame) -> pd.DataFrame:
    """For each row, the operator and shapes under which its forward and backward work meet.

    ATen launches `convolution` through `cudnn_convolution`, but the node is the outer one's.
    """
    if "forward calls" not in run.memo:
        ops = run.read(
            "ops", ["op_id", "parent_id", "forward_op_id", "op", "category", "input_shapes"]
        )
        ids = pd.Index(integers(ops.op_id))
        made_node = np.zeros(len(ops) + 1, bool)
        made_node[ids.get_indexer(pd.Index(integers(ops.forward_op_id.drop_duplicates())))] = True
        # A checkpoint or a compiled region makes one node for much unlike work, and has no category.
        parent = ids.get_indexer(pd.Index(integers(ops.parent_id)))
        maker = nearest(made_node[:-1] & ops.category.notna().to_numpy(), parent)
        run.memo["forward calls"] = ops[["op", "input_shapes"]], ids, maker
    ops, ids, maker = run.memo["forward calls"]
    if ops.empty:  # a lone kernels table
        return work.assign(op=derived(work, ("forward_op", "op"), lambda made, op: made or op))
    row = ids.get_indexer(pd.Index(integers(work.forward_op_id.fillna(work.op_id))))
    row = np.where(maker[row] >= 0, maker[row], row)
    return pd.DataFrame(
        {name: ops[name].array.take(row, allow_fill=True) for name in ops}, work.index
    )


def amounts(work: pd.DataFrame, counts_launches: bool) -> pd.DataFrame:
    """Each row's part in the sums. They can be added up over any grouping."""
    time = work.time_ns.to_numpy()
    is_backward = work.phase.isin(("backward", "recompute")).to_numpy()
    is_forward = (work.phase == "forward").to_numpy()
    call = pd.Index(integers(work.op_id) << 20 | (integers(work.step) & 0xFFFFF))
    is_call = counts_launches | work.op_id.isna().to_numpy() | ~call.duplicated()
    parts = {
        "time_ns": time,
        "forward_ns": time * is_forward,
        "backward_ns": time * is_backward,
        "other_ns": time * ~(is_forward | is_backward),
        "calls": is_call.astype(np.int64),
    }
    for cost in ("flops", "bytes"):
        amount = floats(work[cost])
        parts[cost], parts[f"{cost}_known_ns"] = np.nan_to_num(amount), time * ~np.isnan(amount)
    return pd.DataFrame(parts, work.index)


def finished(run: Run, sums: pd.DataFrame) -> pd.DataFrame:
    """Sums as means for one step, with shares and rates."""
    rows: pd.DataFrame = run.per_step(
        sums.drop(columns=["flops_known_ns", "bytes_known_ns"]).astype(float)
    )
    rows.insert(1, "share", sums.time_ns / max(run.measured.time_ns.sum(), 1))
    for cost in ("flops", "bytes"):
        is_known = (sums[f"{cost}_known_ns"] >= _KNOWN_ENOUGH * sums.time_ns) & (sums.time_ns > 0)
        rows[cost] = rows[cost].where(is_known)
        rows[f"{cost}_per_s"] = rows[cost] / rows.time_ns * 1e9
    return rows.assign(depth=sums.depth) if "depth" in sums else rows


def top(run: Run, by: str = "layer", depth: int | None = None, fold: bool = False) -> Answer:
    if by not in GROUPINGS:
        raise UsageError(f"Cannot group by {by!r}.", f"Choose from {', '.join(GROUPINGS)}.")
    work = run.measured
    name = names(run, work, by)
    sums = amounts(work, by in ("kernel", "category")).groupby(name, observed=True).sum()
    sums.index = sums.index.astype(object)
    if by == "layer" and len(sums):
        sums = as_tree(sums.groupby(folding(work, sums.index)).sum() if fold else sums, depth)
    else:
        sums = sums.sort_index().sort_values("time_ns", ascending=False, kind="stable")
    rows = finished(run, sums)
    if by == "layer":
        rows["layer_type"] = rows.index.map(layer_types(work, fold).get)
    if by in ("kernel", "shape") and len(work):
        rows = rows.join(_facts_of_longest(work, name))
    if by == "kernel" and run.on_gpu:
        rows = rows.join(_occupancy(run, work, name))
    notes = run.notes
    if list(rows.index) == [unnamed(by)]:
        notes.append(_REMEDIES[by])
    elif rows.flops.isna().all():
        notes.append("FLOP/s and bytes/s need shapes and dtypes. " + _NEEDS_MARKERS)
    facts = {**run.scope, "by": by, "total_ns": run.per_step(work.time_ns.sum())}
    return Answer(rows.rename_axis("name").reset_index(), facts, notes)


def _types(work: pd.DataFrame) -> dict[str, str]:
    types = work[["layer", "layer_type"]].drop_duplicates("layer").dropna(subset="layer")
    return dict(zip(types.layer, types.layer_type.astype(object).fillna(""), strict=True))


def folding(work: pd.DataFrame, layers: Any) -> Any:
    """For each of these layers, the folded name to group it under."""
    known = _types(work)
    return layers.map(folded_names({layer: known.get(layer) for layer in layers}))


def layer_types(work: pd.DataFrame, fold: bool) -> dict[str, str]:
    """The class of each layer that has work of its own, unless folding mixes classes in it."""
    known = _types(work)
    listed_as = folded_names(known) if fold else {}
    classes: dict[str, set[str]] = {}
    for layer, kind in known.items():
        classes.setdefault(listed_as.get(layer, layer), set()).add(kind)
    return {name: min(kinds) for name, kinds in classes.items() if len(kinds) == 1 and all(kinds)}


def _facts_of_longest(work: pd.DataFrame, name: pd.Series[Any]) -> pd.DataFrame:
    longest = work.time_ns.groupby(name, observed=True).idxmax()
    wanted = (
        "category",
        "input_dtypes",
        "tensor_core",
        "tensor_core_eligible",
        "tensor_core_reason",
    )
    facts = work[[column for column in wanted if column in work]].loc[longest]
    return facts.set_axis(longest.index.astype(object))


def _occupancy(run: Run, work: pd.DataFrame, name: pd.Series[Any]) -> pd.Series[Any]:
    """Theoretical occupancy, as a mean over time."""
    capability = capability_of(device_of(run))

    def occupancy(block: str | None, registers: int | None, shared: int | None) -> float | None:
        if capability is None or block is None or registers is None or shared is None:
            return None
        return theoretical_occupancy(capability, math.prod(json.loads(block)), registers, shared)

    launch = ("block", "registers_per_thread", "shared_memory_bytes")
    share = derived(work, launch, occupancy).astype(float)
    weight = work.time_ns.clip(lower=1).where(share.notna())
    mean = (share * weight).groupby(name, observed=True).sum() / weight.groupby(
        name, observed=True
    ).sum()
    return mean.set_axis(mean.index.astype(object)).rename("occupancy")
