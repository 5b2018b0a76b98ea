"""Reading a torch.profiler trace into the raw tables."""

from __future__ import annotations

import io
import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from pyprof import markers
from pyprof.errors import InputError
from pyprof.markers import ALLOCATED_EARLIER
from pyprof.parsers.dialects import Labeller, emit_nvtx, settle
from pyprof.parsers.raw.labels import IGNORED, Label, Role
from pyprof.parsers.raw.trace import (
    OPEN,
    CopyDetail,
    KernelDetail,
    MemoryDetail,
    Progress,
    RawTrace,
    Work,
    device_from,
    integer_or_none,
    waiting_call,
)
from pyprof.parsers.readers.kineto.labels import DESCRIBING, operator_label, python_label
from pyprof.parsers.readers.kineto.stream import EVENTS, JsonStream, Number
from pyprof.parsers.readers.trace_format import TraceFile, TraceFormat
from pyprof.tables.rows import NONE, Interner, take

_BATCH_EVENTS = 65_536
# Times are written in microseconds, and some writers round them.
_ROUNDING_NS = 1000
_DIRECTION = re.compile(r"Memcpy ([HDP])to([HDP])")
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')
_SIDES = {"H": "host", "D": "device", "P": "peer"}
_COLUMNS = {
    "ranges": ("start", "end", "thread", "label", "seq", "order"),
    "calls": ("start", "end", "thread", "correlation", "rank", "wait"),
    "memory": ("start", "end", "thread", "stream", "detail", "size"),
    "work": ("start", "end", "device", "stream", "correlation", "kind", "detail", "size"),
}
_Event = dict[str, Any]


def _read(trace: TraceFile, raw: RawTrace, progress: Progress) -> None:
    reader = _Reader(raw)
    size = trace.path.stat().st_size
    with trace.path.open("rb") as file:
        stream = JsonStream(io.TextIOWrapper(file, "utf-8-sig", errors="replace"))
        try:
            for index, (key, value) in enumerate(stream.items()):
                if key == EVENTS:
                    reader.add(value)
                else:
                    reader.header[key] = value
                if index % _BATCH_EVENTS == _BATCH_EVENTS - 1:
                    reader.flush()
                    progress("Reading", file.tell() / size)
        except ValueError as error:
            raise InputError(
                f"{raw.source} is not a whole JSON trace: {error}.",
                "If it was cut short, copy it again, or let the program finish writing it.",
            ) from error
    reader.finish()


def _has_signature(head: bytes) -> bool:
    return bool(_JSON.match(head) and re.search(rb"traceEvents|schemaVersion", head))


CHROME_TRACE = TraceFormat(
    suffixes=(".trace.json",),
    has_signature=_has_signature,
    accepts=lambda file: bool(_JSON.match(file.head)),
    read=_read,
)


def _nanoseconds(microseconds: Any) -> int:
    if type(microseconds) is int:
        value = microseconds * 1000
    elif isinstance(microseconds, Number) and abs(float(microseconds)) < OPEN:
        value = int(Decimal(microseconds).scaleb(3))
    else:
        raise TypeError("not a time")
    if abs(value) >= OPEN // 2:
        raise OverflowError("not a time")
    return value


def _number(value: Any) -> int:
    known = integer_or_none(value)
    return NONE if known is None else known


def _triple(value: Any) -> tuple[int, ...] | None:
    return tuple(map(_number, value[:3])) if isinstance(value, list) else None


class _Reader:
    """A trace is one process's. Its events for the GPU carry the device's number as their pid."""

    def __init__(self, raw: RawTrace) -> None:
        self.header: dict[str, Any] = {}
        self._raw = raw
        self._pid: int | None = None
        self._events = 0
        self._pending: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
        self._labels: Interner[Label | int] = Interner()
        self._label_ids: dict[tuple[Any, ...], int] = {}
        self._labeller = Labeller(raw.diagnostics)
        self._allocated_before: dict[str, tuple[int, int, int]] = {}
        self._thread_names: dict[int, str] = {}
        handlers: dict[tuple[str, ...], Callable[[_Event, _Event, int, int], None]] = {
            ("cpu_op", "operator"): self._add_operator,
            ("user_annotation",): self._add_annotation,
            ("python_function",): self._add_python,
            ("cuda_runtime", "cuda_driver", "runtime"): self._add_call,
            ("kernel",): self._add_kernel,
            ("gpu_memcpy", "memcpy"): self._add_copy,
            ("gpu_memset", "memset"): self._add_memset,
        }
        self._handlers = {name: add for names, add in handlers.items() for name in names}

    def add(self, event: Any) -> None:
        try:
            phase, args = event.get("ph"), event.get("args") or {}
            self._events += phase is not None
            if phase == "X" and (add := self._handlers.get(str(event.get("cat")).lower())):
                start = _nanoseconds(event["ts"])
                add(event, args, start, start + _nanoseconds(event["dur"]))
            elif event.get("name") == "[memory]":
                self._add_memory(event, args)
            elif phase == "M" and "pt_autograd" in str(args.get("name")):
                self._thread_names[self._thread(event)] = "pt_autograd"
        except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError):
            self._raw.diagnostics.add("unreadable_event")

    def _thread(self, event: _Event) -> int:
        if self._pid is None and type(event.get("pid")) is int:
            self._pid = event["pid"] & 0x7FFFFFFF
        tid = event["tid"]
        try:
            return int(tid) & 0xFFFFFFFF
        except ValueError:
            return zlib.crc32(str(tid).encode(errors="replace"))

    def _add_range(self, event: _Event, start: int, end: int, label: int, seq: int = NONE) -> None:
        if self._labels[label] is not IGNORED:
            args = event.get("args") or {}
            order = _number(args.get("External id", args.get("Python id")))
            self._pending["ranges"].append((start, end, self._thread(event), label, seq, order))

    def _label(self, key: tuple[Any, ...], read: Callable[[], Label]) -> int:
        if key not in self._label_ids:
            self._label_ids[key] = self._labels(read())
        return self._label_ids[key]

    def _add_operator(self, event: _Event, args: _Event, start: int, end: int) -> None:
        name, seq = str(event["name"]), max(_number(args.get("Sequence number")), NONE)
        described = {key: args[key] for key in DESCRIBING if key in args}
        described["in backward"] = bool(args.get("Fwd thread id")) or seq == NONE
        key = ("op", name, repr(described), seq != NONE)
        label = self._label(key, lambda: operator_label(name, described, seq != NONE))
        self._add_range(event, start, end, label, seq)

    def _add_annotation(self, event: _Event, args: _Event, start: int, end: int) -> None:
        name = str(event["name"])
        if embedded := markers.read_embedded_name(name):
            index, payload = embedded
            self._add_range(event, start, end, self._labels(index), _number(payload))
        else:
            label = self._label(("user", name), lambda: self._annotation_label(name))
            self._add_range(event, start, end, label)

    def _annotation_label(self, name: str) -> Label:
        return emit_nvtx.well_known(name) or self._labeller.label(name, "torch.profiler")

    def _add_python(self, event: _Event, args: _Event, start: int, end: int) -> None:
        name = str(event["name"])
        if not name.startswith("<built-in"):  # these name an address, so few repeat
            self._add_range(event, start, end, self._label((name,), lambda: python_label(name)))

    def _add_call(self, event: _Event, args: _Event, start: int, end: int) -> None:
        key = ("call", str(event["name"]))
        if key not in self._label_ids:
            wait = waiting_call(key[1])
            self._label_ids[key] = NONE if wait is None else self._raw.details(wait)
        thread, correlation = self._thread(event), _number(args.get("correlation"))
        self._pending["calls"].append((start, end, thread, correlation, 0, self._label_ids[key]))

    def _add_work(self, kind: Work, args: _Event, start: int, end: int, detail: int) -> None:
        device, stream, correlation, size = (
            _number(args.get(key)) for key in ("device", "stream", "correlation", "bytes")
        )
        self._pending["work"].append((start, end, device, stream, correlation, kind, detail, size))

    def _add_kernel(self, event: _Event, args: _Event, start: int, end: int) -> None:
        kernel = KernelDetail(
            str(event["name"]),
            *(_triple(args.get("grid")), _triple(args.get("block"))),
            *map(integer_or_none, (args.get("registers per thread"), args.get("shared memory"))),
        )
        self._add_work(Work.KERNEL, args, start, end, self._raw.details(kernel))

    def _add_copy(self, event: _Event, args: _Event, start: int, end: int) -> None:
        name = str(event["name"])
        sides = _DIRECTION.match(name)
        copy = CopyDetail(
            sides and f"{_SIDES[sides[1]]}_to_{_SIDES[sides[2]]}",
            "Pageable" in name if "->" in name else None,
        )
        self._add_work(Work.COPY, args, start, end, self._raw.details(copy))

    def _add_memset(self, event: _Event, args: _Event, start: int, end: int) -> None:
        self._add_work(Work.MEMSET, args, start, end, NONE)

    def _add_memory(self, event: _Event, args: _Event) -> None:
        location = "cpu" if args["Device Type"] == 0 else f"cuda:{_number(args['Device Id'])}"
        time, thread, size = _nanoseconds(event["ts"]), self._thread(event), _number(args["Bytes"])
        detail = self._raw.details(MemoryDetail(location, "tensors", size < 0))
        self._pending["memory"].append(
            (time, time, thread, _number(args.get("Addr")), detail, abs(size))
        )
        if (total := integer_or_none(args.get("Total Allocated"))) is not None:
            first = (time, thread, max(total - size, 0))
            self._allocated_before[location] = min(
                self._allocated_before.get(location, first), first
            )

    def _add_what_was_allocated_before(self) -> None:
        for location, (time, thread, size) in self._allocated_before.items():
            if size:
                detail = self._raw.details(
                    MemoryDetail(location, "tensors", False, ALLOCATED_EARLIER)
                )
                self._pending["memory"].append((time - 1, time - 1, thread, NONE, detail, size))

    def flush(self) -> None:
        for table, values in self._pending.items():
            rows = dict(zip(_COLUMNS[table], np.array(values, np.int64).T.copy(), strict=True))
            if table == "ranges":
                # Where a coarse clock gives two the same times, the one entered first is outside.
                self._raw.add_ranges(take(rows, np.lexsort((rows["order"], rows["start"]))))
            elif table == "memory":
                self._raw.add_moments(Work.MEMORY, rows)
            elif table == "calls":
                self._raw.add_calls(rows, rows["wait"])
            else:
                self._raw.add_work(Work.KERNEL, {**rows, "process": np.zeros_like(rows["kind"])})
        self._pending.clear()

    def finish(self) -> None:
        raw, header = self._raw, self.header
        if not self._events and "schemaVersion" not in header:
            raise InputError(
                f"{raw.source} is JSON, but not a trace.",
                "pyprof reads what torch.profiler's export_chrome_trace writes.",
            )
        texts = markers.read_embedded_texts(header.get(markers.DOMAIN))
        if not texts:  # our own markers list what there was
            self._add_what_was_allocated_before()
        self.flush()
        raw.labels = settle([self._resolved(label, texts) for label in self._labels.values])
        raw.format = "embedded" if texts else "torch.profiler"
        raw.only_pid, raw.rounding_ns, raw.thread_names = (
            self._pid,
            _ROUNDING_NS,
            self._thread_names,
        )
        raw.clock_offset_ns = integer_or_none(header.get("baseTimeNanoseconds", 0))
        if isinstance(distributed := header.get("distributedInfo"), dict):
            raw.rank = integer_or_none(distributed.get("rank"))
        devices = header.get("deviceProperties")
        for gpu in devices if isinstance(devices, list) else ():
            if isinstance(gpu, dict):
                keys = ("name", "computeMajor", "computeMinor", "numSms", "", "totalGlobalMem")
                raw.devices[NONE, _number(gpu.get("id"))] = device_from(*map(gpu.get, keys))
        if any(label.role is Role.FRAMES for label in raw.labels):
            raw.diagnostics.add("lines_of_definitions")

    def _resolved(self, label: Label | int, texts: list[str]) -> Label:
        if isinstance(label, Label):
            return label
        if label < len(texts):
            return self._labeller.label(texts[label])
        self._raw.diagnostics.add("unreadable_marker")
        return IGNORED
