"""Reading an nvprof database. It holds one process, and its times count from 1970."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import cxxfilt
import numpy as np

from pyprof.parsers.dialects import Labeller
from pyprof.parsers.raw.details import waiting_call
from pyprof.parsers.raw.devices import device_from
from pyprof.parsers.raw.events import OPEN, CudaCalls, Ranges, WorkKind, integer_or_none
from pyprof.parsers.raw.threads import TID_MASK
from pyprof.parsers.raw.trace import Progress, RawTrace
from pyprof.parsers.readers.cupti import (
    SHARED_MEMORY,
    copy_details,
    gpu_work,
    kernel_details,
    packed_size,
)
from pyprof.parsers.readers.database import Batch, Database, has_any_table, has_sqlite_signature
from pyprof.parsers.readers.trace_format import TraceFile, TraceFormat
from pyprof.tables.arrays import to_numpy
from pyprof.tables.rows import NONE, Int64s, Rows, combinations, constant, map_distinct

_KIND = "CUPTI_ACTIVITY_KIND_"
_RANGE_START, _RANGE_END = 2, 4
_LONGEST_DEMANGLED = 4096
# nvprof numbers its calls. These are the runtime's that can wait, from CUPTI's headers.
_CALL_NAMES = {
    20: "cudaMalloc",
    22: "cudaFree",
    25: "cudaMallocHost",
    26: "cudaFreeHost",
    27: "cudaHostAlloc",
    31: "cudaMemcpy",
    126: "cudaThreadSynchronize",
    131: "cudaStreamSynchronize",
    137: "cudaEventSynchronize",
    165: "cudaDeviceSynchronize",
}
# CUPTI's own memory kinds count from "unknown"; nsys's, which the copies are read by, do not.
_MEMORY_KIND = "coalesce({}, 0) - 1"


def _read(file: TraceFile, raw: RawTrace, progress: Progress) -> None:
    with closing(Database(file.path, file.shown_as)) as database:
        _read_tables(database, raw)


DATABASE = TraceFormat(
    suffixes=(".nvvp",),
    has_signature=has_sqlite_signature,
    accepts=lambda file: has_any_table(file, "StringTable"),
    read=_read,
)


def _read_tables(database: Database, raw: RawTrace) -> None:
    raw.format = "nvprof"
    strings = {key: str(text) for key, text in database.select("StringTable", "_id_", "value")}
    raw.clock_offset_ns = 0
    pids = database.select(_KIND + "RUNTIME", "processId", where="1 limit 1")
    raw.pids[0] = (integer_or_none(pids[0][0]) if pids else None) or 0
    _read_work(database, strings, raw)
    _read_calls(database, raw)
    _read_ranges(database, strings, raw)
    for number, name, *capability, sms, clock_khz, memory, kilobytes_per_s in database.select(
        _KIND + "DEVICE",
        *("id", "name", "computeCapabilityMajor", "computeCapabilityMinor", "numMultiprocessors"),
        *("coreClockRate", "globalMemorySize", "globalMemoryBandwidth"),
    ):
        clock, bandwidth = (1000 * (integer_or_none(n) or 0) for n in (clock_khz, kilobytes_per_s))
        specifications = (*capability, sms, clock, memory, bandwidth)
        raw.devices[NONE, number] = device_from(strings.get(name), *specifications)


def _batches(database: Database, table: str, **columns: str) -> Iterator[Batch]:
    common = {"start": "start", "end": "end", "correlation": "correlationId"}
    return database.batches(_KIND + table, common | columns)


def _demangled(name: str) -> str:
    try:
        return str(cxxfilt.demangle(name)) if len(name) <= _LONGEST_DEMANGLED else name
    except (cxxfilt.Error, ValueError):  # not a C++ name, or no C++ library on this machine
        return name


def _read_work(database: Database, strings: dict[int, str], raw: RawTrace) -> None:
    queue = {"device": "deviceId", "stream": "streamId"}
    name_of = cache(lambda key: _demangled(strings.get(key, "unnamed kernel")))
    kernel = {
        "name": "name",
        "registers": "registersPerThread",
        "shared": " + ".join(SHARED_MEMORY),
        **{size: packed_size(*(size + axis for axis in "XYZ")) for size in ("grid", "block")},
    }
    for table in ("CONCURRENT_KERNEL", "KERNEL"):
        for batch in _batches(database, table, **queue, **kernel):
            raw.add_work(gpu_work(WorkKind.KERNEL, batch, kernel_details(raw, batch, name_of)))
    sides = {side: _MEMORY_KIND.format(side) for side in ("srcKind", "dstKind")}
    for batch in _batches(database, "MEMCPY", **queue, **sides, size="bytes", copyKind="copyKind"):
        raw.add_work(gpu_work(WorkKind.COPY, batch, copy_details(raw, batch)))
    for batch in _batches(database, "MEMSET", **queue, size="bytes"):
        raw.add_work(gpu_work(WorkKind.MEMSET, batch))


def _read_calls(database: Database, raw: RawTrace) -> None:
    def wait(number: int) -> int:
        detail = waiting_call(_CALL_NAMES.get(number, ""))
        return NONE if detail is None else raw.details(detail)

    thread = f"threadId & {TID_MASK}"  # stored signed here, and unsigned in the markers
    # A runtime call makes a driver call with the same correlation id, and is itself the launch.
    for priority, (table, number) in enumerate((("RUNTIME", "cbid"), ("DRIVER", "0"))):
        for batch in _batches(database, table, thread=thread, number=number):
            calls = CudaCalls(
                start=batch["start"],
                end=batch["end"],
                thread=batch["thread"],
                correlation=batch["correlation"],
                priority=constant(priority),
            )
            raw.add_calls(calls, map_distinct(wait, batch["number"]))


@dataclass(frozen=True)
class _RangeEdges(Rows):
    """A range is two of these with one id: its start and its end, as the flags tell."""

    time: Int64s
    thread: Int64s
    id: Int64s
    flags: Int64s
    name: Int64s


def _read_edges(database: Database) -> Iterator[_RangeEdges]:
    columns = {name: name for name in ("timestamp", "id", "flags", "name")}
    # An owner is 12 bytes: pid, thread id and zeros.
    columns["owner"] = "coalesce(cast(objectId as blob), x'')"
    for query in database.queries(_KIND + "MARKER", columns):
        if batch := database.read(query, texts=("owner",)):
            owners = batch["owner"].dictionary_encode()
            tids = [int.from_bytes(o[4:8], "little") for o in owners.dictionary.to_pylist()]
            yield _RangeEdges(
                time=to_numpy(batch["timestamp"]),
                thread=np.array(tids, np.int64)[to_numpy(owners.indices)],
                id=to_numpy(batch["id"]),
                flags=to_numpy(batch["flags"]),
                name=to_numpy(batch["name"]),
            )


def _read_ranges(database: Database, strings: dict[int, str], raw: RawTrace) -> None:
    edges = _RangeEdges.concat(_read_edges(database))
    starts, ends = (edges.take(edges.flags & flag != 0) for flag in (_RANGE_START, _RANGE_END))
    ends = ends.take(np.argsort(ends.id))
    match = ends.take_or_none(np.searchsorted(ends.id, starts.id))
    labeller = Labeller(raw.diagnostics)
    label, names = combinations(starts.name)
    split = [labeller.without_counters(strings.get(name, "")) for (name,) in names]
    raw.labels = labeller.label_all((text, "", False) for text, _ in split)
    raw.add_ranges(
        Ranges(
            start=starts.time,
            end=np.where(match.id == starts.id, match.time, OPEN),
            thread=starts.thread,
            label=label,
            payload=np.array([seq for _, seq in split], np.int64)[label],
        )
    )
