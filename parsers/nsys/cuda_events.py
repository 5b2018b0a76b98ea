"""Reading the CUDA tables into raw calls and raw GPU work."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pyprof.parsers.database import Database
from pyprof.parsers.nsys.graph_nodes import GraphNodes
from pyprof.parsers.nsys.ids import process_of, thread_of
from pyprof.parsers.raw import CopyDetail, KernelDetail, RawTrace, Work, waiting_call
from pyprof.parsers.rows import NONE, Rows, map_distinct
from pyprof.tables.arrays import to_numpy

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
_MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
_REPLAYS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"

# CUPTI's copy kinds. Arrays are device memory; 11 to 13 are unified memory's migrations.
COPY_DIRECTIONS = {
    **dict.fromkeys((1, 3, 11), "host_to_device"),
    **dict.fromkeys((2, 4, 12), "device_to_host"),
    **dict.fromkeys((5, 6, 7, 8, 13), "device_to_device"),
    9: "host_to_host",
    10: "peer_to_peer",
}
_PAGEABLE, _UNKNOWN_MEMORY = 0, 7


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

        # Handing a column to Arrow costs more than shifting it, so small numbers share one.
        def packed(*names: str) -> str:
            x, y, z = (column(name, default=0) for name in names)
            return f"({x} << 32) | ({y} << 16) | {z}"

        return {
            **self._work_columns(_KERNELS),
            "name": column("demangledName", "shortName", "mangledName"),
            "grid": packed("gridX", "gridY", "gridZ"),
            "block": packed("blockX", "blockY", "blockZ"),
            "registers": column("registersPerThread"),
            "shared": f"{column('staticSharedMemory')} + {column('dynamicSharedMemory')}",
        }

    def _call_columns(self) -> dict[str, str]:
        sources = {"thread": "globalTid", "correlation": "correlationId", "class": "eventClass"}
        return {
            "start": "start",
            "end": "end",
            "name": "nameId",
            **{name: self._database.column_or(_CALLS, source) for name, source in sources.items()},
        }

    def _add(self, kind: Work, rows: Rows) -> None:
        self.latest_ns = max(self.latest_ns, int(rows["end"].max()))
        rows = {**rows, "process": process_of(rows["process"])}
        if "node" in rows:
            rows["node"] = self._graph_nodes.originals(rows["process"], rows["node"])
        self._raw.add_work(kind, rows)

    def _add_kernels(self, rows: Rows) -> None:
        def unpacked(size: int) -> tuple[int, ...] | None:
            return (size >> 32, size >> 16 & 0xFFFF, size & 0xFFFF) if size else None

        def detail(name: int, grid: int, block: int, registers: int, shared: int) -> int:
            kernel = KernelDetail(
                self._strings.get(name, "unnamed kernel"),
                unpacked(grid),
                unpacked(block),
                registers if registers >= 0 else None,
                shared if shared >= 0 else None,
            )
            return self._raw.details(kernel)

        parts = (rows[name] for name in ("name", "grid", "block", "registers", "shared"))
        self._add(Work.KERNEL, {**rows, "detail": map_distinct(detail, *parts)})

    def _add_copy(self, rows: Rows) -> None:
        def detail(kind: int, *sides: int) -> int:
            known = not {NONE, _UNKNOWN_MEMORY} & set(sides)
            pageable = _PAGEABLE in sides or (False if known else None)
            return self._raw.details(CopyDetail(COPY_DIRECTIONS.get(kind), pageable))

        details = map_distinct(detail, rows["copyKind"], rows["srcKind"], rows["dstKind"])
        self._add(Work.COPY, {**rows, "detail": details})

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
