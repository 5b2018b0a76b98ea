"""What nsys's and nvprof's tables share, both being CUPTI's records."""

from __future__ import annotations

from collections.abc import Callable

from pyprof.parsers.raw.trace import CopyDetail, KernelDetail, RawTrace
from pyprof.tables.rows import NONE, Array, Rows, map_distinct

SHARED_MEMORY = ("staticSharedMemory", "dynamicSharedMemory")

# Arrays are device memory; 11 to 13 are unified memory's migrations.
_COPY_DIRECTIONS = {
    **dict.fromkeys((1, 3, 11), "host_to_device"),
    **dict.fromkeys((2, 4, 12), "device_to_host"),
    **dict.fromkeys((5, 6, 7, 8, 13), "device_to_device"),
    9: "host_to_host",
    10: "peer_to_peer",
}
_PAGEABLE, _UNKNOWN_MEMORY = 0, 7


def packed_size(x: str, y: str, z: str) -> str:
    """SQL for a grid or block as one number. Handing a column to Arrow costs more than a shift."""
    return f"({x} << 32) | ({y} << 16) | {z}"


def _unpacked(size: int) -> tuple[int, ...] | None:
    return (size >> 32, size >> 16 & 0xFFFF, size & 0xFFFF) if size else None


def kernel_details(raw: RawTrace, rows: Rows, name_of: Callable[[int], str]) -> Array:
    def detail(name: int, grid: int, block: int, *resources: int) -> int:
        registers, shared = (amount if amount >= 0 else None for amount in resources)
        sizes = _unpacked(grid), _unpacked(block)
        return raw.details(KernelDetail(name_of(name), *sizes, registers, shared))

    return map_distinct(
        detail, *(rows[n] for n in ("name", "grid", "block", "registers", "shared"))
    )


def copy_details(raw: RawTrace, rows: Rows) -> Array:
    def detail(kind: int, *sides: int) -> int:
        known = not {NONE, _UNKNOWN_MEMORY} & set(sides)
        pageable = _PAGEABLE in sides or (False if known else None)
        return raw.details(CopyDetail(_COPY_DIRECTIONS.get(kind), pageable))

    return map_distinct(detail, rows["copyKind"], rows["srcKind"], rows["dstKind"])
