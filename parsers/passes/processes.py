"""One light pass over the whole trace, for the facts that no single piece can tell."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyprof.parsers.raw.labels import Label, Role, per_label
from pyprof.parsers.raw.trace import ON_GPU, OPEN, RawTrace, Work, integer_or_none
from pyprof.tables.rows import NONE, Array, Rows, combinations, factorize, take

_AUTOGRAD_THREAD = "pt_autograd"
_CALLER_ROLES = (Role.USER, Role.LAYER, Role.OPTIMIZER, Role.DATA, Role.BACKWARD, Role.STEP)


@dataclass
class Process:
    start: int = OPEN
    end: int = -OPEN
    rank: int | None = None
    op_count: int = 0
    devices: set[int] = field(default_factory=set)
    launching_threads: set[int] = field(default_factory=set)
    ranges: Counter[tuple[int, Role]] = field(default_factory=Counter)  # by thread and role
    attrs: dict[str, Any] = field(default_factory=dict)
    # When the model's work begins, as opposed to building it.
    first_forward: int = OPEN
    # For each thread: the lowest sequence number that a Python-level operator showed, and minus
    # the start of the last to show it. That one made the first node; initializers make none.
    first_makers: dict[int, tuple[int, int]] = field(default_factory=dict)
    # The thread that runs the training loop.
    home: int = NONE

    def has(self, *roles: Role) -> bool:
        return any(role in roles for _, role in self.ranges)


@dataclass
class Survey:
    processes: dict[int, Process]
    # Threads known by name to be autograd's.
    autograd_threads: set[int]
    # Threads that launch work for the home thread while it waits in backward().
    helper_threads: set[int]
    rank_source: str

    @property
    def end(self) -> int:
        return max((process.end for process in self.processes.values()), default=0)

    @property
    def engine_threads(self) -> list[int]:
        """Threads that run autograd nodes for another."""
        return [
            thread
            for process in self.processes.values()
            for thread, role in process.ranges
            if role is Role.NODE and thread != process.home
        ]

    @property
    def has_gpu_work(self) -> bool:
        return any(process.devices for process in self.processes.values())


def survey(raw: RawTrace, named_rank: int | None, first_rank: int) -> Survey:
    processes: dict[int, Process] = {}
    roles = per_label(raw.labels, lambda label: label.role, np.int8)
    opens_step = per_label(raw.labels, _opens_step, bool)
    may_make_node = per_label(raw.labels, _may_make_node, bool)
    for rows in raw.ranges.scan():
        role = roles[rows["label"]]
        raw.diagnostics.add("open_range", np.count_nonzero(rows["end"][role != 0] == OPEN))
        _note_ranges(processes, take({**rows, "role": role}, role != Role.IGNORED), opens_step)
        _note_makers(processes, take(rows, may_make_node[rows["label"]] & (rows["seq"] != NONE)))
        described = take(rows, role == Role.PROCESS)
        for thread, label in combinations(described["thread"], described["label"])[1]:
            processes[thread >> 32].attrs.update(json.loads(raw.labels[label].attrs))
    for rows in raw.launched.scan("start", "end", "launch", "process", "device", "kind", "thread"):
        _note_work(processes, rows)
    named = {t for t, name in raw.thread_names.items() if name.startswith(_AUTOGRAD_THREAD)}
    helpers = set(named)
    for key, process in processes.items():
        process.home = _home_thread(process, named)
        made = (-start for _, start in process.first_makers.values())
        process.first_forward = min([process.first_forward, *made])
        if not any(thread >> 32 == key for thread in named):
            helpers |= _unnamed_helpers(process)
    first_ranks = {"trace": raw.rank, "file name": named_rank, "order": first_rank}
    rank_source = _assign_ranks(processes, first_ranks)
    return Survey(dict(sorted(processes.items())), named, helpers, rank_source)


def _opens_step(label: Label) -> bool:
    """Whether this shows the model at work, given that an operator also has a sequence number."""
    if label.role is not Role.OP or label.call is None:
        return label.role in (Role.MODULE, Role.DATA)
    return not label.python_level


def _may_make_node(label: Label) -> bool:
    if label.role is not Role.OP or label.call is None or not label.python_level:
        return False
    return any(tensor.requires_grad is not False for tensor in label.call.tensors())


def _note_makers(processes: dict[int, Process], rows: Rows) -> None:
    for thread in factorize(rows["thread"])[1].tolist():
        own = rows["thread"] == thread
        lowest = int(rows["seq"][own].min())
        found = lowest, -int(rows["start"][own & (rows["seq"] == lowest)].max())
        known = processes[thread >> 32].first_makers
        known[thread] = min(found, known.get(thread, found))


def _extents(group: Array, groups: int, start: Array, end: Array) -> tuple[list[int], list[int]]:
    first, last = np.full(groups, OPEN), np.full(groups, -OPEN)
    np.minimum.at(first, group, start)
    np.maximum.at(last, group, end)
    return first.tolist(), last.tolist()


def _note_ranges(processes: dict[int, Process], rows: Rows, opens_step: Array) -> None:
    opening = opens_step[rows["label"]] & ((rows["role"] != Role.OP) | (rows["seq"] != NONE))
    group, groups = combinations(rows["thread"], rows["role"], opening)
    end = np.where(rows["end"] == OPEN, rows["start"], rows["end"])
    first, last = _extents(group, len(groups), rows["start"], end)
    for index, size in enumerate(np.bincount(group).tolist()):
        thread, role, opens = groups[index]
        process = processes.setdefault(thread >> 32, Process())
        process.start, process.end = min(process.start, first[index]), max(process.end, last[index])
        process.ranges[thread, Role(role)] += size
        if opens:
            process.first_forward = min(process.first_forward, first[index])


def _note_work(processes: dict[int, Process], rows: Rows) -> None:
    group, groups = combinations(rows["process"], rows["thread"], rows["device"], rows["kind"])
    first, last = _extents(
        group,
        len(groups),
        np.minimum(rows["start"], rows["launch"]),
        np.maximum(rows["end"], rows["launch"]),
    )
    for index, (key, thread, device, kind) in enumerate(groups):
        process = processes.setdefault(key, Process())
        process.start, process.end = min(process.start, first[index]), max(process.end, last[index])
        if kind in ON_GPU:
            process.devices.add(device)
        if kind == Work.KERNEL and thread != NONE:
            process.launching_threads.add(thread)


def _home_thread(process: Process, autograd_threads: set[int]) -> int:
    def merit(thread: int) -> tuple[bool, bool, int, int, int]:
        return (
            thread not in autograd_threads,
            process.ranges[thread, Role.BACKWARD] > 0 or not process.ranges[thread, Role.NODE],
            sum(process.ranges[thread, role] for role in _CALLER_ROLES),
            process.ranges[thread, Role.OP],
            -thread,
        )

    threads = {thread for thread, _ in process.ranges} | process.launching_threads
    return max(threads, key=merit, default=NONE)


def _unnamed_helpers(process: Process) -> set[int]:
    """Older PyTorch does not name its threads. Without markers, autograd's is one with no ranges."""
    if process.has(Role.OP, Role.NODE):
        return set()
    return process.launching_threads - {thread for thread, _ in process.ranges}


def _assign_ranks(processes: dict[int, Process], first_ranks: dict[str, int | None]) -> str:
    """Ranks from our markers; failing that, workers count up by pid. Returns what decided."""
    tiers = (
        [key for key, process in processes.items() if process.devices],
        [key for key, p in processes.items() if p.has(Role.NODE, Role.OPTIMIZER, Role.DATA)],
        [key for key, process in processes.items() if process.has(Role.MODULE)],
        [key for key, process in processes.items() if process.has(Role.OP)],
        list(processes),
    )
    workers = sorted(next((tier for tier in tiers if tier), []))
    marked = {key: integer_or_none(processes[key].attrs.get("rank")) for key in workers}
    if any(rank is not None and rank >= 0 for rank in marked.values()):
        for key, rank in marked.items():
            processes[key].rank = rank
        return "markers"
    if len(workers) > 1:  # what the trace states is then the launcher's rank
        first_ranks = {**first_ranks, "trace": None}
    source, first = next(
        (source, n) for source, n in first_ranks.items() if n is not None and n >= 0
    )
    for offset, key in enumerate(workers):
        processes[key].rank = first + offset
    return source


def per_process(process: Array, values: dict[int, int]) -> Array:
    """Look up a number for each row's process; NONE where there is none."""
    codes, keys = factorize(process)
    return np.array([values.get(key, NONE) for key in keys.tolist()], np.int64)[codes]
