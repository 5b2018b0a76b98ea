"""Our memory markers arrive among the ranges, and belong among the allocations."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.raw.labels import Label, Role, per_label
from pyprof.parsers.raw.trace import MemoryDetail, RawTrace, Work, integer_or_none
from pyprof.tables.rows import NONE, take


def move_memory_marks(raw: RawTrace) -> None:
    def size(label: Label) -> int:
        return integer_or_none(label.attr("bytes")) or 0

    def detail(label: Label) -> int:
        if label.role is not Role.MEMORY:
            return NONE
        told = (label.attr(name) for name in ("holds", "layer", "name"))
        holds, layer, name = (None if value is None else str(value) for value in told)
        location = str(label.attr("location"))
        model = integer_or_none(label.attr("model"))
        return raw.details(
            MemoryDetail(location, "tensors", size(label) < 0, holds, layer, name, model)
        )

    details = per_label(raw.labels, detail, np.int32)
    if (details == NONE).all():
        return
    sizes = np.abs(per_label(raw.labels, size, np.int64))
    for rows in raw.ranges.drain():
        is_mark = details[rows["label"]] != NONE
        raw.ranges.append(take(rows, ~is_mark))
        marks = take(rows, is_mark)
        described = {"detail": details[marks["label"]], "size": sizes[marks["label"]]}
        raw.add_moments(
            Work.MEMORY, {**marks, **described, "end": marks["start"], "stream": marks["seq"]}
        )
