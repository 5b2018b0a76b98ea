"""Our memory markers arrive among the ranges, and belong among the allocations."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.raw.details import MemoryDetail
from pyprof.parsers.raw.events import Work, WorkKind, integer_or_none
from pyprof.parsers.raw.labels import Label, LabelKind, per_label
from pyprof.parsers.raw.trace import RawTrace
from pyprof.tables.rows import NONE, constant


def move_memory_marks(raw: RawTrace) -> None:
    def size(label: Label) -> int:
        return integer_or_none(label.attr("bytes")) or 0

    def detail(label: Label) -> int:
        if label.kind is not LabelKind.MEMORY:
            return NONE
        stated = (label.attr(name) for name in ("holds", "layer", "name"))
        holds, layer, name = (None if value is None else str(value) for value in stated)
        space = str(label.attr("location"))
        model = integer_or_none(label.attr("model"))
        return raw.details(
            MemoryDetail(space, "tensors", size(label) < 0, holds, layer, name, model)
        )

    details = per_label(raw.labels, detail, np.int32)
    if (details == NONE).all():
        return
    sizes = np.abs(per_label(raw.labels, size, np.int64))
    for ranges in raw.ranges.drain():
        is_mark = details[ranges.label] != NONE
        raw.ranges.append(ranges.take(~is_mark))
        marks = ranges.take(is_mark)
        events = Work(
            start=marks.start,
            end=marks.start,
            kind=constant(WorkKind.MEMORY),
            detail=details[marks.label],
            size=sizes[marks.label],
            address=marks.payload,
        )
        raw.add_cpu_events(marks.thread, events)
