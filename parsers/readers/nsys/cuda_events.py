"""Reading the CUDA tables into raw calls and raw GPU work."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pyprof.parsers.raw.trace import MemoryDetail, RawTrace, Work, waiting_call
from pyprof.parsers.readers.cupti import SHARED_MEMORY, copy_details, kernel_details, packed_size
from pyprof.parsers.readers.database import Database
from pyprof.parsers.readers.nsys.graph_nodes import GraphNodes
from pyprof.parsers.readers.nsys.ids import process_of, thread_of
from pyprof.tables.arrays import to_numpy
from pyprof.tables.rows import NONE, Rows, map_distinct

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
_MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
_ALLOCATIONS = "CUDA_GPU_MEMORY_USAGE_EVENTS"
_HOST_MEMORY = (0, 1)
_REPLAYS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"


class CudaEvents:
    """``read`` runs on worker threads; the functions that ``queries`` gives run on the caller's."""

    def __init__(self, database: Database, strings: Mapping[int, str], raw: RawTrace) -> None:
        self._database = database
        self._strings = strings
        self._raw = raw
        self._graph_nodes = GraphNodes(database, raw)
        self.latest_ns = 0

    def queries(self) -> list[tuple[str, Callable[[Rows], None]]]:
        tables: dict[str, tuple[dict[str, str], Callable[[Rows], None]]] = {
            _KERNELS: (self._kernel_columns(), self._add_kernels),
            _CALLS: (self._call_columns(), self._add_calls),
            _COPIES: (
                self._work_columns(_COPIES, "copyKind", "srcKind", "dstKind"),
                self._add_copy,
            ),
            _MEMSETS: (self._work_columns(_MEMSETS), lambda rows: self._add(Work.MEMSET, rows)),
            _REPLAYS: (
                self._work_columns(_REPLAYS),
                lambda rows: self._add(Work.GRAPH_REPLAY, rows),
            ),
            _ALLOCATIONS: (self._allocation_columns(), self._add_allocations),
        }
        return [
            (query, add)
            for table, (columns, add) in tables.items()
            for query in self._database.queries(table, columns)
        ]

    def read(self, query: str) -> Rows | None:
        batch = self._database.read(query)
        return batch and {name: to_numpy(values) for name, values in batch.items()}

    def _work_columns(self, table: str, *more: str) -> dict[str, str]:
        optional = {
            "process": "globalPid",
            "correlation": "correlationId",
            "size": "bytes",
            "node": "graphNodeId",
            **{name: name for name in more},
        }
        present = self._database.columns(table)
        return {
            "start": "start",
            "end": "end",
            "device": "deviceId",
            "stream": "streamId",
            **{
                name: self._database.column_or(table, source)
                for name, source in optional.items()
                if source in present or name not in ("size", "node")
            },
        }

    def _kernel_columns(self) -> dict[str, str]:
        def column(*names: str, default: int = NONE) -> str:
            return self._database.column_or(_KERNELS, *names, default=default)

        def packed(size: str) -> str:
            return packed_size(*(column(size + axis, default=0) for axis in "XYZ"))

        return {
            **self._work_columns(_KERNELS),
            "name": column("demangledName", "shortName", "mangledName"),
            "grid": packed("grid"),
            "block": packed("block"),
            "registers": column("registersPerThread"),
            "shared": " + ".join(map(column, SHARED_MEMORY)),
        }

    def _call_columns(self) -> dict[str, str]:
        sources = {"thread": "globalTid", "correlation": "correlationId", "class": "eventClass"}
        return {
            "start": "start",
            "end": "end",
            "name": "nameId",
            **{name: self._database.column_or(_CALLS, source) for name, source in sources.items()},
        }

    def _allocation_columns(self) -> dict[str, str]:
        sources = {"process": "globalPid", "device": "deviceId", "stream": "address"}
        sources |= {"correlation": "correlationId", "size": "bytes", "memory": "memKind"}
        sources |= {"start": "start", "end": "start", "is_free": "memoryOperationType"}
        return {name: self._database.column_or(_ALLOCATIONS, of) for name, of in sources.items()}

    def _add_allocations(self, rows: Rows) -> None:
        def detail(device: int, memory: int, is_free: int) -> int:
            location = "cpu" if memory in _HOST_MEMORY else f"cuda:{device}"
            return self._raw.details(MemoryDetail(location, "cuda", bool(is_free)))

        details = map_distinct(detail, rows["device"], rows["memory"], rows["is_free"])
        self._add(Work.MEMORY, {**rows, "detail": details})

    def _add(self, kind: Work, rows: Rows) -> None:
        self.latest_ns = max(self.latest_ns, int(rows["end"].max()))
        rows = {**rows, "process": process_of(rows["process"])}
        if "node" in rows:
            rows["node"] = self._graph_nodes.originals(rows["process"], rows["node"])
        self._raw.add_work(kind, rows)

    def _add_kernels(self, rows: Rows) -> None:
        details = kernel_details(self._raw, rows, lambda n: self._strings.get(n, "unnamed kernel"))
        self._add(Work.KERNEL, {**rows, "detail": details})

    def _add_copy(self, rows: Rows) -> None:
        self._add(Work.COPY, {**rows, "detail": copy_details(self._raw, rows)})

    def _add_calls(self, rows: Rows) -> None:
        def wait(name: int) -> int:
            detail = waiting_call(self._strings.get(name, ""))
            return NONE if detail is None else self._raw.details(detail)

        # With CUDA backtraces on, a call has a second, slightly wider row of another class.
        is_double = rows["class"] > 1
        self.latest_ns = max(self.latest_ns, int(rows["end"].max()))
        self._raw.add_calls(
            {**rows, "thread": thread_of(rows["thread"]), "rank": is_double},
            np.where(is_double, NONE, map_distinct(wait, rows["name"])),
        )
