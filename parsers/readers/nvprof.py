"""Reading an nvprof database. It holds one process, and its times count from 1970."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import cache

import cxxfilt
import numpy as np

from pyprof.parsers.dialects import Labeller
from pyprof.parsers.raw.trace import (
    OPEN,
    Progress,
    RawTrace,
    Work,
    device_from,
    integer_or_none,
    waiting_call,
)
from pyprof.parsers.readers.cupti import SHARED_MEMORY, copy_details, kernel_details, packed_size
from pyprof.parsers.readers.database import Database, has_any_table, has_sqlite_signature
from pyprof.parsers.readers.trace_format import TraceFile, TraceFormat
from pyprof.tables.arrays import to_numpy
from pyprof.tables.rows import NONE, Rows, combinations, concat, map_distinct, padded, take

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
    raw.only_pid = integer_or_none(pids[0][0]) if pids else None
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


def _batches(database: Database, table: str, **columns: str) -> Iterator[Rows]:
    columns = {"start": "start", "end": "end", "correlation": "correlationId", **columns}
    for batch in filter(None, map(database.read, database.queries(_KIND + table, columns))):
        yield {name: to_numpy(values) for name, values in batch.items()}


def _demangled(name: str) -> str:
    try:
        return str(cxxfilt.demangle(name)) if len(name) <= _LONGEST_DEMANGLED else name
    except (cxxfilt.Error, ValueError):  # not a C++ name, or no C++ library on this machine
        return name


def _read_work(database: Database, strings: dict[int, str], raw: RawTrace) -> None:
    place = {"device": "deviceId", "stream": "streamId", "process": "0"}
    name_of = cache(lambda key: _demangled(strings.get(key, "unnamed kernel")))
    kernel = {
        "name": "name",
        "registers": "registersPerThread",
        "shared": " + ".join(SHARED_MEMORY),
        **{size: packed_size(*(size + axis for axis in "XYZ")) for size in ("grid", "block")},
    }
    for table in ("CONCURRENT_KERNEL", "KERNEL"):
        for rows in _batches(database, table, **place, **kernel):
            raw.add_work(Work.KERNEL, {**rows, "detail": kernel_details(raw, rows, name_of)})
    sides = {side: _MEMORY_KIND.format(side) for side in ("srcKind", "dstKind")}
    for rows in _batches(database, "MEMCPY", **place, **sides, size="bytes", copyKind="copyKind"):
        raw.add_work(Work.COPY, {**rows, "detail": copy_details(raw, rows)})
    for rows in _batches(database, "MEMSET", **place, size="bytes"):
        raw.add_work(Work.MEMSET, rows)


def _read_calls(database: Database, raw: RawTrace) -> None:
    def wait(number: int) -> int:
        detail = waiting_call(_CALL_NAMES.get(number, ""))
        return NONE if detail is None else raw.details(detail)

    thread = "threadId & 4294967295"  # stored signed here, and unsigned in the markers
    for table, number, rank in (("RUNTIME", "cbid", "0"), ("DRIVER", "0", "1")):
        for rows in _batches(database, table, thread=thread, number=number, rank=rank):
            raw.add_calls(rows, map_distinct(wait, rows["number"]))


def _read_ranges(database: Database, strings: dict[int, str], raw: RawTrace) -> None:
    """A range is two rows with one id. Its owner is 12 bytes: pid, thread id and zeros."""
    columns = {name: name for name in ("timestamp", "id", "flags", "name")}
    columns["owner"] = "coalesce(cast(objectId as blob), x'')"
    parts = []
    for query in database.queries(_KIND + "MARKER", columns):
        if batch := database.read(query, texts=("owner",)):
            owners = batch.pop("owner").dictionary_encode()
            tids = [int.from_bytes(o[4:8], "little") for o in owners.dictionary.to_pylist()]
            thread = np.array(tids, np.int64)[to_numpy(owners.indices)]
            parts.append({"thread": thread, **{n: to_numpy(v) for n, v in batch.items()}})
    if not parts:
        return
    rows = concat(parts)
    starts, ends = (take(rows, rows["flags"] & flag != 0) for flag in (_RANGE_START, _RANGE_END))
    ends = take(ends, np.argsort(ends["id"]))
    match = np.searchsorted(ends["id"], starts["id"])
    is_closed = padded(ends["id"])[match] == starts["id"]
    labeller = Labeller(raw.diagnostics)
    label, names = combinations(starts["name"])
    split = [labeller.without_counters(strings.get(name, "")) for (name,) in names]
    raw.labels = labeller.label_all((text, "", False) for text, _ in split)
    raw.add_ranges(
        {
            "start": starts["timestamp"],
            "end": np.where(is_closed, padded(ends["timestamp"])[match], OPEN),
            "thread": starts["thread"],
            "label": label,
            "seq": np.array([seq for _, seq in split], np.int64)[label],
        }
    )
