"""How much memory is in use over time, and what is live at the peak?"""

from __future__ import annotations

import numpy as np
import pandas as pd

from pyprof.analysis.answer import Answer
from pyprof.analysis.columns import derived, integers
from pyprof.analysis.run import Run, with_models_told_apart
from pyprof.markers import ALLOCATED_EARLIER, SAVED_FOR_BACKWARD

_CURVE_POINTS = 1500
_KINDS_BY_PHASE = {
    "forward": "activation",
    "recompute": "activation",
    "backward": "gradient or workspace",
    "optimizer": "optimizer state or workspace",
    "data": "batch",
}


def memory(run: Run) -> Answer:
    """Of the device whose use goes highest. A GPU's goes before the host's."""
    events = changes(run)
    if events.empty:
        note = "The trace has no memory events. Record with `pyprof run --memory` or init(memory=True)."
        return Answer(
            pd.DataFrame(columns=["layer", "kind", "bytes", "blocks", "share"]), {}, [note]
        )
    peak = int(events.in_use.to_numpy().argmax())
    live = live_at(events, peak)
    rows = (
        live.assign(layer=live.layer.astype(object).fillna("(no layer)"))
        .groupby(["layer", "kind"], as_index=False, observed=True)
        .agg(bytes=("bytes", "sum"), blocks=("bytes", "size"))
        .sort_values("bytes", ascending=False, kind="stable")
    )
    peak_bytes = int(events.in_use.iloc[peak])
    notes = []
    if events.address.isna().all():
        rows = rows.head(0)
        notes.append("These old memory events lack addresses, so what is live cannot be told.")
    if events.source.iloc[0] == "cuda":
        notes.append("These are CUDA's allocations: the growth of torch's pool, not its tensors.")
    if events.holds.isna().all():
        notes.append("What was allocated before the trace began is not counted.")
    facts = {
        "rank": events["rank"].iloc[0],
        "location": events.location.iloc[0],
        "peak_bytes": peak_bytes,
        "peak_ns": events.start_ns.iloc[peak],
        "peak_in": events[["phase", "layer", "op"]].iloc[peak].to_dict(),
        "curve": _curve(events),
    }
    return Answer(rows.assign(share=rows["bytes"] / max(peak_bytes, 1)), facts, notes)


def changes(run: Run) -> pd.DataFrame:
    """One device's allocations and frees that change its use, with ``in_use`` after each."""
    columns = ["rank", "pid", "start_ns", "location", "source", "address", "bytes", "holds", "name"]
    columns += ["step", "phase", "layer", "model", "op", "op_id", "stack", "file", "line"]
    events = with_models_told_apart(run.of_workers("memory", columns))
    for preferred in (events.source == "tensors", events.location != "cpu"):
        if preferred[events.index].any():
            events = events[preferred[events.index]]
    devices = [_counted(own) for _, own in events.groupby(["worker", "location"], observed=True)]
    devices = [device for device in devices if len(device)]
    return max(devices, key=lambda device: device.in_use.max()) if devices else events.head(0)


def _counted(events: pd.DataFrame) -> pd.DataFrame:
    """Adds ``freed_at``, the position of an allocation's free, and whether autograd ``saved`` it."""
    notes = events[events["bytes"] == 0]
    events = events[events["bytes"] != 0].reset_index(drop=True)
    address, size = integers(events.address), integers(events["bytes"])
    order = np.argsort(address, kind="stable")
    earlier, later = order[:-1], order[1:]
    same_block = (address[earlier] == address[later]) & (address[later] != -1)
    closes = same_block & (size[earlier] > 0) & (size[later] < 0)
    # A block can be reported twice: by its tensor and by the allocator, or by two windows.
    repeats = same_block & (np.sign(size[earlier]) == np.sign(size[later]))
    counts = (size > 0) | (address == -1) | (events.holds == ALLOCATED_EARLIER).any()
    counts[later[closes]] = True
    counts[later[repeats]] = False
    # Each free gives back what its block's first report took.
    first = np.maximum.accumulate(np.where(np.append(False, repeats), 0, np.arange(len(order))))
    opener = order[first][:-1][closes]
    size = size.copy()
    size[later[closes]] = -size[opener]
    position = np.cumsum(counts) - 1
    freed_at = np.full(len(events), len(events))
    freed_at[opener] = position[later[closes]]
    events = events.assign(bytes=size, freed_at=freed_at)[counts].reset_index(drop=True)
    events = _with_notes(events, notes)
    kind = derived(
        events, ("holds", "phase"), lambda holds, p: holds or _KINDS_BY_PHASE.get(p, "other")
    )
    return events.assign(in_use=events["bytes"].cumsum(), kind=kind)


def _with_notes(events: pd.DataFrame, notes: pd.DataFrame) -> pd.DataFrame:
    """A note is about the block that was last allocated at its address."""
    keys = {"address": np.int64, "start_ns": np.int64}
    made = events[(events["bytes"] > 0) & events.address.notna()][[*keys]].astype(keys)
    notes = notes.dropna(subset="address").astype(keys)
    found = pd.merge_asof(notes, made.reset_index(), on="start_ns", by="address").dropna(
        subset="index"
    )
    found = found.set_axis(found["index"].astype(int))
    named = found[found.holds != SAVED_FOR_BACKWARD]
    named = named[~named.index.duplicated()]
    events = events.astype({"holds": object, "layer": object})
    for column in ("holds", "layer"):
        events.loc[named.index, column] = named[column].astype(object)
    return events.assign(saved=events.index.isin(found.index[found.holds == SAVED_FOR_BACKWARD]))


def live_at(events: pd.DataFrame, position: int) -> pd.DataFrame:
    """The blocks that are allocated once the event at ``position`` has happened."""
    past = events.iloc[: position + 1]
    live: pd.DataFrame = past[(past["bytes"] > 0) & (past.freed_at > position)].copy()
    # Frees of blocks from before the trace come off their one sum.
    is_sum = live.holds == ALLOCATED_EARLIER
    live.loc[is_sum, "bytes"] -= live["bytes"].sum() - past.in_use.iloc[-1]
    return live


def _curve(events: pd.DataFrame) -> pd.DataFrame:
    """Thinned to each stretch's highest and lowest, so that no peak is lost."""
    stretch = np.arange(len(events)) * _CURVE_POINTS // len(events)
    by_stretch = events.in_use.groupby(stretch)
    kept = np.unique(np.concatenate([by_stretch.idxmax(), by_stretch.idxmin(), [len(events) - 1]]))
    return events.loc[kept, ["start_ns", "in_use"]]


def use_by_operator(run: Run) -> pd.Series:
    """The most memory in use during each operator, by its id and name."""
    events = changes(run)
    keys = [integers(events.op_id), events.op.astype(object).fillna("")]
    return events.in_use.groupby(keys).max()
