"""Raw rows, kept in memory up to a budget and in a temporary file beyond it."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np

from pyprof.errors import OutputError
from pyprof.tables.rows import Array, Rows, concat, count, empty, take

# Every so-manieth row's time is kept, to choose cuts that give pieces of like size.
SAMPLE_STRIDE = 64


class Storage:
    """The memory budget and the overflow file that the spools of one trace share."""

    def __init__(self, budget_bytes: int) -> None:
        self._left = budget_bytes
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, column: Array) -> Array | int:
        """The column itself while there is room, and otherwise its offset in the file."""
        if column.nbytes <= self._left:
            self._left -= column.nbytes
            return column
        try:
            with self._lock:
                if self._file is None:
                    # It has no name, so even a kill leaves nothing behind.
                    self._file = tempfile.TemporaryFile(prefix="pyprof-")  # noqa: SIM115
                offset = self._file.seek(0, 2)
                self._file.write(np.ascontiguousarray(column).data)
                self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot write temporary data to {tempfile.gettempdir()}: {error.strerror}.",
                "A long trace needs about half its own size there. Set TMPDIR to a larger disk.",
            ) from error
        return offset

    def get(self, stored: Array | int, dtype: type, size: int) -> Array:
        if not isinstance(stored, int):
            return stored
        assert self._file is not None
        with self._lock:
            self._file.seek(stored)
            return np.frombuffer(self._file.read(size * np.dtype(dtype).itemsize), dtype)

    def release(self, stored: Array | int) -> None:
        if not isinstance(stored, int):
            self._left += stored.nbytes

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


@dataclass(frozen=True)
class Block:
    size: int
    low: int
    high: int
    columns: dict[str, Array | int]


class Spool:
    """Rows in blocks. Each block knows the span that its ``low`` and ``high`` columns cover."""

    def __init__(self, storage: Storage, layout: Mapping[str, type], low: str, high: str) -> None:
        self.storage = storage
        self.layout = layout
        self.blocks: list[Block] = []
        self.samples: list[Array] = []
        self._low = low
        self._high = high

    def __len__(self) -> int:
        return sum(block.size for block in self.blocks)

    def append(self, rows: Mapping[str, Array | int]) -> None:
        """Add rows. A plain integer stands for a constant column."""
        size = np.size(rows[self._low])
        if not size:
            return
        typed: Rows = {
            name: np.broadcast_to(np.asarray(rows[name], dtype), size)
            for name, dtype in self.layout.items()
        }
        low, high = typed[self._low], typed[self._high]
        self.samples.append(low[::SAMPLE_STRIDE].copy())
        # One range around the whole run would have its block read again for every piece.
        outlasting = (high > low.max()) | (low < high.min())
        for part in (take(typed, outlasting), take(typed, ~outlasting)):
            if count(part):
                span = int(part[self._low].min()), int(part[self._high].max())
                stored = {name: self.storage.put(column) for name, column in part.items()}
                self.blocks.append(Block(count(part), *span, stored))

    def read(self, block: Block, *names: str) -> Rows:
        return {
            name: self.storage.get(block.columns[name], self.layout[name], block.size)
            for name in names or self.layout
        }

    def scan(self, *names: str) -> Iterator[Rows]:
        return (self.read(block, *names) for block in self.blocks)

    def drain(self) -> Iterator[Rows]:
        """Every block once, giving its memory back. What is appended meanwhile stays."""
        blocks, self.blocks, self.samples = self.blocks[::-1], [], []
        while blocks:
            block = blocks.pop()
            for stored in block.columns.values():
                self.storage.release(stored)
            yield self.read(block)

    def overlapping(self, begin: int, end: int) -> Rows:
        """The rows with ``high >= begin`` and ``low < end``, in the order they were stored."""
        parts = [empty(self.layout)]
        for block in self.blocks:
            if block.high >= begin and block.low < end:
                rows = self.read(block)
                parts.append(take(rows, (rows[self._high] >= begin) & (rows[self._low] < end)))
        return concat(parts)
