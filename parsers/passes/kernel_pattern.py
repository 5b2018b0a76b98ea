"""Inferring steps from the order of kernels, where no marker shows them."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from pyprof.parsers.raw.trace import CopyDetail, KernelDetail, RawTrace, SyncDetail, Work
from pyprof.tables.rows import NONE, Array, Interner, Rows, concat, count, padded, take

_LEAST_REPEATS = 3
_LEAST_COVERAGE = 0.5
_LEAST_REGULARITY = 0.7
_BACKWARD_KERNEL = re.compile(r"(?i)backward|[dw]grad|_bwd")


@dataclass(frozen=True)
class Pattern:
    start: Array
    end: Array
    trains: bool


def find_pattern(raw: RawTrace, process: int, autograd_threads: set[int]) -> Pattern | None:
    """A kernel that runs once a step comes back at even distances, with the same ones in between.

    Layers repeat too. A step is told from a layer by a backward pass or a wait for the GPU in it.
    """
    names: Interner[str] = Interner()
    details = raw.details.values
    name = padded(np.array([names(getattr(d, "name", "")) for d in details], np.int32))
    is_backward = padded(np.array([_is_backward_kernel(d) for d in details], bool), False)
    meets_host = padded(np.array([_meets_host(d) for d in details], bool), False)
    parts, meetings = [], []
    for block in raw.launched.scan("process", "kind", "detail", "launch", "thread"):
        rows = take(block, (block["process"] == process) & (block["thread"] != NONE))
        meetings.append(rows["launch"][meets_host[rows["detail"]]])
        rows = take(rows, np.isin(rows["kind"], (Work.KERNEL, Work.GRAPH_REPLAY)))
        backward = is_backward[rows["detail"]] | np.isin(rows["thread"], list(autograd_threads))
        parts.append({"name": name[rows["detail"]], "launch": rows["launch"], "backward": backward})
    if not parts or not count(kernels := concat(parts)):
        return None
    kernels = take(kernels, np.argsort(kernels["launch"], kind="stable"))
    meeting_times = np.sort(np.concatenate(meetings))
    found = []
    for period, anchors in _periods(kernels["name"]):
        start, end = _spans(kernels["launch"], anchors - _lead(kernels, anchors, period), period)
        trains = _mostly_hold(start, end, kernels["launch"][kernels["backward"]])
        if kernels["backward"].mean() > 0.1:
            is_step = trains and _mostly_hold(start, end, kernels["launch"][~kernels["backward"]])
        else:
            is_step = _mostly_hold(start, end, meeting_times)
        if is_step:
            found.append(Pattern(start, end, trains))
    # Something that happens every few training steps repeats too, so the shortest period is the step.
    # Without a backward pass to go by, the longest is the least likely to be a layer.
    return (found[0] if found[0].trains else found[-1]) if found else None


def _is_backward_kernel(detail: object) -> bool:
    return isinstance(detail, KernelDetail) and bool(_BACKWARD_KERNEL.search(detail.name))


def _meets_host(detail: object) -> bool:
    if isinstance(detail, CopyDetail):
        return "host" in (detail.direction or "")
    return isinstance(detail, SyncDetail) and detail.kind != "allocation"


def _mostly_hold(start: Array, end: Array, times: Array) -> bool:
    held = np.searchsorted(times, end, side="right") > np.searchsorted(times, start)
    return bool(held.mean() >= 0.6)


def _periods(name: Array) -> list[tuple[int, Array]]:
    """Periods that explain most kernels, shortest first, each with the places of its anchor."""
    order = np.argsort(name, kind="stable")
    best: dict[int, tuple[tuple[int, int], Array]] = {}
    for places in np.split(order, np.flatnonzero(np.diff(name[order])) + 1):
        if len(places) < _LEAST_REPEATS:
            continue
        distances = np.diff(places)
        period = int(np.sort(distances)[(len(distances) - 1) // 2])
        regular = int(np.count_nonzero(np.abs(distances - period) <= period // 50))
        if regular < _LEAST_REGULARITY * len(distances):
            continue
        # An anchor that also runs in evaluation has some shorter distances.
        merit = (regular, -len(places))
        covers = (regular + 1) * period >= _LEAST_COVERAGE * len(name)
        if covers and (period not in best or merit > best[period][0]):
            best[period] = merit, places
    return [
        (period, places)
        for period, (_, places) in sorted(best.items())
        if (name[period:] == name[:-period]).mean() >= _LEAST_COVERAGE * (1 - 1 / len(places))
    ]


def _lead(kernels: Rows, anchors: Array, period: int) -> int:
    """How many kernels before its anchor a step begins.

    That is where the repetition begins, if it runs unbroken for whole periods. Otherwise it is
    where the CPU usually pauses longest between launches.
    """
    name, launch = kernels["name"], kernels["launch"]
    breaks = np.flatnonzero(name[period:] != name[:-period])
    begin = int(breaks[breaks < anchors[0]].max(initial=-1)) + 1
    end = int(breaks[breaks >= anchors[0]].min(initial=len(name) - period)) + period
    if abs(end - begin - len(anchors) * period) <= period // 20:
        return int(anchors[0]) - begin
    sample = anchors[1:][:: max(len(anchors) // 64, 1)]
    pause = np.diff(launch, prepend=launch[0])
    before = np.maximum(sample[:, None] - np.arange(period), 0)
    return int(np.median(pause[before], axis=0).argmax())


def _spans(launch: Array, first: Array, period: int) -> tuple[Array, Array]:
    first = np.unique(np.maximum(first, 0))
    following = np.append(first[1:], len(launch))
    is_next = np.append(np.diff(first) <= 2 * period, False)
    last = np.where(is_next, following, np.minimum(first + period, following)) - 1
    # What the CPU does before a step's first launch, such as loading its batch, is part of it.
    follows_on = np.append(False, is_next[:-1])
    return np.where(follows_on, launch[first - 1] + 1, launch[first]), launch[last] + 1
