"""Sets of time: unions of half-open intervals, and how much of a span they cover."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyprof.tables.arrays import Array


@dataclass(frozen=True)
class Intervals:
    """Sorted, apart and not empty. Make one with ``union``."""

    start: Array
    end: Array

    @classmethod
    def union(cls, start: Any, end: Any) -> Intervals:
        start, end = np.asarray(start, np.int64), np.asarray(end, np.int64)
        lasting = np.flatnonzero(end > start)
        order = lasting[np.argsort(start[lasting], kind="stable")]
        start, reach = start[order], np.maximum.accumulate(end[order])
        begins_anew = np.append(True, start[1:] > reach[:-1])[: len(start)]
        return cls(start[begins_anew], reach[np.roll(begins_anew, -1)])

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals.union(np.append(self.start, other.start), np.append(self.end, other.end))

    def __sub__(self, other: Intervals) -> Intervals:
        if not len(self.start) or not len(other.start):
            return self
        edges = np.sort(np.concatenate([self.start, self.end, other.start, other.end]))
        first, last = edges[:-1], edges[1:]
        kept = (self.covered(first, last) > 0) & (other.covered(first, last) == 0)
        return Intervals.union(first[kept], last[kept])

    def covered(self, start: Any, end: Any) -> Array:
        """How much of each [start, end) lies in the set."""
        first, last = (self._before(np.asarray(time, np.int64)) for time in (start, end))
        return last - first

    def _before(self, time: Array) -> Array:
        if not len(self.start):
            return np.zeros(time.shape, np.int64)
        begun = np.searchsorted(self.start, time, side="right")
        total = np.append(0, np.cumsum(self.end - self.start))
        before: Array = total[begun] - np.maximum(self.end[begun - 1] - time, 0) * (begun > 0)
        return before
