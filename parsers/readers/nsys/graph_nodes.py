"""CUDA graph nodes: following instantiations and clones back to the moment of capture."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.raw.trace import RawTrace, Work
from pyprof.parsers.readers.database import Database
from pyprof.parsers.readers.nsys.ids import thread_of
from pyprof.tables.arrays import to_numpy
from pyprof.tables.rows import NONE, Array, Rows, concat, group_codes, take

_TABLE = "CUDA_GRAPH_NODE_EVENTS"
_MOST_GENERATIONS = 32


class GraphNodes:
    def __init__(self, database: Database, raw: RawTrace) -> None:
        columns = {
            "start": "start",
            "thread": database.column_or(_TABLE, "globalTid", default=0),
            "node": database.column_or(_TABLE, "graphNodeId"),
            "original": database.column_or(_TABLE, "originalGraphNodeId", default=0),
        }
        batches = filter(None, map(database.read, database.queries(_TABLE, columns)))
        parts = [{name: to_numpy(values) for name, values in batch.items()} for batch in batches]
        self._copies: Rows | None = None
        if not parts:
            return
        events = concat(parts)
        events["thread"] = thread_of(events["thread"])
        events["process"] = events["thread"] >> 32
        # A node can have several rows. One that names an original decides; else the first does.
        is_copy = (events["original"] > 0) & (events["original"] != events["node"])
        node = group_codes(events["process"], events["node"])
        order = np.lexsort((events["start"], ~is_copy, node))
        deciding = order[np.diff(node[order], prepend=NONE) != 0]
        self._copies = take(events, deciding[is_copy[deciding]])
        captures = take(events, deciding[~is_copy[deciding]])
        raw.add_moments(Work.GRAPH_NODE, {**captures, "end": captures["start"]})

    def originals(self, process: Array, node: Array) -> Array:
        """The id that each node had when it was captured; NONE for work outside graphs."""
        node = np.where(node > 0, node, NONE)
        if self._copies is None:
            return node
        copies = len(self._copies["node"])
        rows = np.flatnonzero(node != NONE)
        for _ in range(_MOST_GENERATIONS):
            if not len(rows):
                break
            # Codes count up in order of first appearance, so a copy's code is its own row.
            row = group_codes(
                np.append(self._copies["process"], process[rows]),
                np.append(self._copies["node"], node[rows]),
            )[copies:]
            rows, row = rows[row < copies], row[row < copies]
            node[rows] = self._copies["original"][row]
        return node
