"""Turning torch.profiler's events, one at a time, into raw rows."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Mapping
from decimal import Decimal

from pyprof import markers
from pyprof.markers import ALLOCATED_EARLIER
from pyprof.parsers.dialects import Labeller, emit_nvtx, reconcile
from pyprof.parsers.raw.details import CopyDetail, KernelDetail, MemoryDetail, waiting_call
from pyprof.parsers.raw.events import OPEN, WorkKind, integer_or_none
from pyprof.parsers.raw.labels import IGNORED, Label
from pyprof.parsers.raw.threads import TID_MASK
from pyprof.parsers.raw.trace import RawTrace
from pyprof.parsers.readers.kineto.labels import DESCRIBING, operator_label, python_label
from pyprof.parsers.readers.kineto.pending import PendingEvents
from pyprof.parsers.readers.kineto.stream import Number
from pyprof.tables.rows import NONE, Interner

_DIRECTION = re.compile(r"Memcpy ([HDP])to([HDP])")
_SIDES = {"H": "host", "D": "device", "P": "peer"}

_Object = Mapping[str, object]


def _nanoseconds(microseconds: object) -> int:
    if type(microseconds) is int:
        value = microseconds * 1000
    elif isinstance(microseconds, Number) and abs(float(microseconds)) < OPEN:
        value = int(Decimal(microseconds).scaleb(3))
    else:
        raise TypeError("not a time")
    if abs(value) >= OPEN // 2:
        raise OverflowError("not a time")
    return value


def column_value(value: object) -> int:
    """The integer itself, or NONE for anything that a column cannot hold."""
    known = integer_or_none(value)
    return NONE if known is None else known


def _triple(value: object) -> tuple[int, ...] | None:
    return tuple(map(column_value, value[:3])) if isinstance(value, list) else None


class EventCollector:
    """A trace is one process's. Its events for the GPU carry the device's number as their pid."""

    def __init__(self, raw: RawTrace) -> None:
        self._raw = raw
        self.count = 0
        self._pending = PendingEvents()
        # A number stands for the text of one of our markers, which may come later in the file.
        self._labels: Interner[Label | int] = Interner()
        self._label_ids: dict[tuple[object, ...], int] = {}
        self._labeller = Labeller(raw.diagnostics)
        # For each memory space: the time and thread of its first event, and the bytes in use then.
        self._allocated_before: dict[str, tuple[int, int, int]] = {}
        handlers: dict[tuple[str, ...], Callable[[_Object, _Object, int, int], None]] = {
            ("cpu_op", "operator"): self._add_operator,
            ("user_annotation",): self._add_annotation,
            ("python_function",): self._add_python,
            ("cuda_runtime", "cuda_driver", "runtime"): self._add_call,
            ("kernel",): self._add_kernel,
            ("gpu_memcpy", "memcpy"): self._add_copy,
            ("gpu_memset", "memset"): self._add_memset,
        }
        self._handlers = {name: add for names, add in handlers.items() for name in names}

    def add(self, event: object) -> None:
        try:
            if not isinstance(event, dict):
                raise TypeError("not a JSON object")
            phase, args = event.get("ph"), event.get("args") or {}
            self.count += phase is not None
            if phase == "X" and (add := self._handlers.get(str(event.get("cat")).lower())):
                start = _nanoseconds(event["ts"])
                add(event, args, start, start + _nanoseconds(event["dur"]))
            elif event.get("name") == "[memory]":
                self._add_memory(event, args)
            elif phase == "M" and "pt_autograd" in str(args.get("name")):
                self._raw.thread_names[self._thread(event)] = "pt_autograd"
        except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError):
            self._raw.diagnostics.add("unreadable_event")

    def _thread(self, event: _Object) -> int:
        if self._raw.only_pid is None and type(pid := event.get("pid")) is int:
            self._raw.only_pid = pid & self._raw.pid_mask
        tid = event["tid"]
        if not isinstance(tid, (int, str, float)):
            raise TypeError("not a thread id")
        try:
            number = int(tid)
        except ValueError:
            number = zlib.crc32(str(tid).encode(errors="replace"))
        return number & TID_MASK

    def _add_range(
        self, event: _Object, args: _Object, start: int, end: int, label: int, payload: int = NONE
    ) -> None:
        if self._labels[label] is not IGNORED:
            order = column_value(args.get("External id", args.get("Python id")))
            self._pending.ranges.append((start, end, self._thread(event), label, payload, order))

    def _label(self, key: tuple[object, ...], read: Callable[[], Label]) -> int:
        if key not in self._label_ids:
            self._label_ids[key] = self._labels(read())
        return self._label_ids[key]

    def _add_operator(self, event: _Object, args: _Object, start: int, end: int) -> None:
        name, seq = str(event["name"]), max(column_value(args.get("Sequence number")), NONE)
        described = {key: args[key] for key in DESCRIBING if key in args}
        described["in backward"] = bool(args.get("Fwd thread id")) or seq == NONE
        key = ("op", name, repr(described), seq != NONE)
        label = self._label(key, lambda: operator_label(name, described, seq != NONE))
        self._add_range(event, args, start, end, label, seq)

    def _add_annotation(self, event: _Object, args: _Object, start: int, end: int) -> None:
        name = str(event["name"])
        if embedded := markers.read_embedded_name(name):
            index, payload = embedded
            self._add_range(event, args, start, end, self._labels(index), column_value(payload))
        else:
            label = self._label(("user", name), lambda: self._annotation_label(name))
            self._add_range(event, args, start, end, label)

    def _annotation_label(self, name: str) -> Label:
        return emit_nvtx.well_known(name) or self._labeller.label(name, "torch.profiler")

    def _add_python(self, event: _Object, args: _Object, start: int, end: int) -> None:
        name = str(event["name"])
        if not name.startswith("<built-in"):  # these name an address, so few repeat
            self._add_range(
                event, args, start, end, self._label((name,), lambda: python_label(name))
            )

    def _add_call(self, event: _Object, args: _Object, start: int, end: int) -> None:
        key = ("call", str(event["name"]))
        if key not in self._label_ids:
            wait = waiting_call(key[1])
            self._label_ids[key] = NONE if wait is None else self._raw.details(wait)
        thread, correlation = self._thread(event), column_value(args.get("correlation"))
        self._pending.calls.append((start, end, thread, correlation, self._label_ids[key]))

    def _add_work(self, kind: WorkKind, args: _Object, start: int, end: int, detail: int) -> None:
        device, stream, correlation, size = (
            column_value(args.get(key)) for key in ("device", "stream", "correlation", "bytes")
        )
        self._pending.work.append((start, end, kind, device, stream, correlation, detail, size))

    def _add_kernel(self, event: _Object, args: _Object, start: int, end: int) -> None:
        kernel = KernelDetail(
            str(event["name"]),
            *(_triple(args.get("grid")), _triple(args.get("block"))),
            *map(integer_or_none, (args.get("registers per thread"), args.get("shared memory"))),
        )
        self._add_work(WorkKind.KERNEL, args, start, end, self._raw.details(kernel))

    def _add_copy(self, event: _Object, args: _Object, start: int, end: int) -> None:
        name = str(event["name"])
        sides = _DIRECTION.match(name)
        copy = CopyDetail(
            sides and f"{_SIDES[sides[1]]}_to_{_SIDES[sides[2]]}",
            "Pageable" in name if "->" in name else None,
        )
        self._add_work(WorkKind.COPY, args, start, end, self._raw.details(copy))

    def _add_memset(self, event: _Object, args: _Object, start: int, end: int) -> None:
        self._add_work(WorkKind.MEMSET, args, start, end, NONE)

    def _add_memory(self, event: _Object, args: _Object) -> None:
        space = "cpu" if args["Device Type"] == 0 else f"cuda:{column_value(args['Device Id'])}"
        time, thread, size = (
            _nanoseconds(event["ts"]),
            self._thread(event),
            column_value(args["Bytes"]),
        )
        detail = self._raw.details(MemoryDetail(space, "tensors", size < 0))
        self._pending.memory.append(
            (time, thread, column_value(args.get("Addr")), detail, abs(size))
        )
        if (total := integer_or_none(args.get("Total Allocated"))) is not None:
            first = (time, thread, max(total - size, 0))
            self._allocated_before[space] = min(self._allocated_before.get(space, first), first)

    def _add_what_was_allocated_before(self) -> None:
        for space, (time, thread, size) in self._allocated_before.items():
            if size:
                detail = self._raw.details(MemoryDetail(space, "tensors", False, ALLOCATED_EARLIER))
                self._pending.memory.append((time - 1, thread, NONE, detail, size))

    def flush(self) -> None:
        self._pending.add_to(self._raw)
        self._pending = PendingEvents()

    def finish(self, marker_texts: list[str]) -> None:
        """``marker_texts`` are those of our own markers, which events name only by number."""
        if not marker_texts:  # our own markers list each block that existed at the start
            self._add_what_was_allocated_before()
        self.flush()
        labels = [self._resolved(label, marker_texts) for label in self._labels.values]
        self._raw.labels = reconcile(labels)

    def _resolved(self, label: Label | int, texts: list[str]) -> Label:
        if isinstance(label, Label):
            return label
        if label < len(texts):
            return self._labeller.label(texts[label])
        self._raw.diagnostics.add("unreadable_marker")
        return IGNORED
