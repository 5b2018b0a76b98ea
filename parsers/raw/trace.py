"""The raw tables that every reader fills, whatever the file's format."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyprof.errors import InputError
from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.parsers.raw.labels import Label
from pyprof.parsers.raw.spool import Spool, Storage
from pyprof.tables.rows import NONE, Array, Interner, Rows, take

# The end of a range that was never closed, until the trace's own end is known.
OPEN = 2**62

# Told a stage's name and the share of it that is done.
Progress = Callable[[str, float], None]


def no_progress(stage: str, done: float) -> None:
    pass


class Work(enum.IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH_REPLAY = 3
    SYNC = 4  # a CPU call, which is placed among the ranges as a launch is
    GRAPH_NODE = 5  # the moment at which a graph's node was captured
    MEMORY = 6  # an allocation or a free; its `stream` is the address, and `size` is never negative


ON_GPU = (Work.KERNEL, Work.COPY, Work.MEMSET, Work.GRAPH_REPLAY)

# `thread` is thread_key(process, tid). `seq` is autograd's sequence number, or NONE.
RANGE_LAYOUT = {
    "start": np.int64,
    "end": np.int64,
    "thread": np.int64,
    "label": np.int32,
    "seq": np.int64,
}
# Of several calls with one correlation id, the one with the lowest `rank` is the launch.
CALL_LAYOUT = {
    "start": np.int64,
    "end": np.int64,
    "thread": np.int64,
    "correlation": np.int64,
    "rank": np.int8,
}
# `detail` is an id in RawTrace.details; `size` is in bytes; `node` is a CUDA graph node's id.
WORK_LAYOUT = {
    "start": np.int64,
    "end": np.int64,
    "process": np.int32,
    "device": np.int32,
    "stream": np.int64,
    "correlation": np.int64,
    "kind": np.int8,
    "detail": np.int32,
    "size": np.int64,
    "node": np.int64,
}
# Work with its launch. Without one, `thread` is NONE and `launch` is the work's own start.
LAUNCHED_LAYOUT = {**WORK_LAYOUT, "launch": np.int64, "launch_end": np.int64, "thread": np.int64}


def thread_key(process: Array, tid: Array) -> Array:
    key: Array = (process.astype(np.int64) << 32) | (tid.astype(np.int64) & 0xFFFFFFFF)
    return key


@dataclass(frozen=True)
class KernelDetail:
    name: str
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    shared_memory_bytes: int | None = None


@dataclass(frozen=True)
class CopyDetail:
    direction: str | None
    pageable: bool | None


@dataclass(frozen=True)
class SyncDetail:
    call: str
    kind: str


@dataclass(frozen=True)
class MemoryDetail:
    location: str
    source: str
    is_free: bool
    holds: str | None = None
    layer: str | None = None
    name: str | None = None
    model: int | None = None


Detail = KernelDetail | CopyDetail | SyncDetail | MemoryDetail

_WAITING_CALLS = {
    "synchronize": r"cu(da)?(Device|Thread|Ctx|Stream|Event)Synchronize",
    "copy": r"cu(da)?Memcpy(?!.*Async).*",
    "allocation": r"cuda(Malloc|Free)(Host|Managed)?|cudaHost(Alloc|Register)"
    r"|cuMem(Alloc|Free|Create|Release|Map|Unmap|HostAlloc)",
}


def waiting_call(name: str) -> SyncDetail | None:
    """What kind of wait a CUDA call is, if it is one."""
    call = re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", name[:200])
    for kind, pattern in _WAITING_CALLS.items():
        if re.fullmatch(pattern, call):
            return SyncDetail(call, kind)
    return None


@dataclass(frozen=True)
class Device:
    name: str | None = None
    compute_major: int | None = None
    compute_minor: int | None = None
    sm_count: int | None = None
    clock_hz: int | None = None
    memory_bytes: int | None = None
    bandwidth_bytes_per_s: int | None = None

    @property
    def capability(self) -> tuple[int, int] | None:
        return (self.compute_major, self.compute_minor or 0) if self.compute_major else None


def integer_or_none(value: object) -> int | None:
    """A number from a trace, if it is one that a table can hold."""
    return value if type(value) is int and abs(value) < OPEN else None


def device_from(name: object, *specifications: object) -> Device:
    """A Device from a trace's own values, in field order. Traces write zero for unknown."""
    numbers = [integer_or_none(value) for value in specifications]
    known = [n if n or (index == 1 and numbers[0]) else None for index, n in enumerate(numbers)]
    return Device(name if isinstance(name, str) and name else None, *known)


@dataclass
class RawTrace:
    source: Path
    format: str
    storage: Storage
    labels: list[Label] = field(default_factory=list)
    details: Interner[Detail] = field(default_factory=Interner)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    thread_names: dict[int, str] = field(default_factory=dict)
    # The bits of a process key that are the pid.
    pid_mask: int = 0x7FFFFFFF
    # The pid of a trace that holds one process, whose key is then 0.
    only_pid: int | None = None
    # How far the recorder may have rounded a range's end.
    rounding_ns: int = 0
    # By (pid, device number); pid NONE holds for every process.
    devices: dict[tuple[int, int], Device] = field(default_factory=dict)
    clock_offset_ns: int | None = None
    rank: int | None = None
    recorder_warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ranges = Spool(self.storage, RANGE_LAYOUT, "start", "end")
        self.calls = Spool(self.storage, CALL_LAYOUT, "correlation", "correlation")
        self.work = Spool(self.storage, WORK_LAYOUT, "start", "start")
        self.launched = Spool(self.storage, LAUNCHED_LAYOUT, "launch", "launch")

    def device(self, process: int, number: int) -> Device:
        own = self.devices.get((self.pid(process), number))
        return own or self.devices.get((NONE, number), Device())

    def pid(self, process: int) -> int:
        return process & self.pid_mask if self.only_pid is None else self.only_pid

    def add_ranges(self, rows: Rows) -> None:
        self.ranges.append({**rows, "end": self._possible_end(rows)})

    def add_work(self, kind: Work, rows: Rows) -> None:
        absent = {"detail": NONE, "size": NONE, "node": NONE, "kind": int(kind)}
        self.work.append({**absent, **rows, "end": self._possible_end(rows)})

    def add_calls(self, rows: Rows, waits: Array) -> None:
        """Add CUDA calls. ``waits`` holds each one's SyncDetail id, or NONE."""
        rows = {**rows, "end": self._possible_end(rows)}
        self.calls.append(rows)
        self.add_moments(Work.SYNC, take({**rows, "detail": waits}, waits != NONE))

    def add_moments(self, kind: Work, rows: Rows) -> None:
        """Add events of a CPU thread that are to be placed among its ranges."""
        absent = dict.fromkeys(("device", "stream", "correlation", "detail", "size", "node"), NONE)
        own = {"launch": rows["start"], "launch_end": rows["end"], "process": rows["thread"] >> 32}
        self.launched.append({**absent, **rows, **own, "kind": int(kind)})

    def _possible_end(self, rows: Rows) -> Array:
        first, last = rows["start"].min(initial=0), rows["start"].max(initial=0)
        if first < -OPEN // 2 or last >= OPEN or rows["end"].max(initial=0) > OPEN:
            raise InputError(
                f"{self.source} is damaged: it has times that no clock gives.",
                "Export or record it again.",
            )
        self.diagnostics.add("impossible_time", np.count_nonzero(rows["end"] < rows["start"]))
        end: Array = np.maximum(rows["start"], rows["end"])
        return end
