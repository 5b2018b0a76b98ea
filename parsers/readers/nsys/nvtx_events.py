"""Reading NVTX_EVENTS into raw ranges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pyprof import markers
from pyprof.parsers.dialects import Labeller
from pyprof.parsers.raw.trace import OPEN, RawTrace
from pyprof.parsers.readers.database import Database
from pyprof.parsers.readers.nsys.counters import split_counters
from pyprof.parsers.readers.nsys.ids import thread_of
from pyprof.tables.arrays import to_numpy
from pyprof.tables.rows import NONE, Array, Interner, Rows, combinations, concat, take

TABLE = "NVTX_EVENTS"
_RANGE_TYPES = (59, 60, 70, 71)
_MARK, _THREAD_NAME, _DOMAIN_NAME = 34, 39, 75
_PAYLOADS = ("uint64Value", "int64Value", "uint32Value", "int32Value")
_NO_TEXT = "''"
_SLACK_NS = 10**9


@dataclass(frozen=True)
class _Batch:
    rows: Rows
    # For each distinct message: process, domain, event type, plain text, registered string's id.
    messages: list[tuple[int, int, int, bytes, int]]


class NvtxEvents:
    """``read`` runs on worker threads; ``add`` and ``finish`` run on the caller's."""

    def __init__(self, database: Database, strings: Mapping[int, str], raw: RawTrace) -> None:
        self._database = database
        self._strings = strings
        self._raw = raw
        self._messages: Interner[tuple[int, int, bool, str]] = Interner()
        self._domains: dict[tuple[int, int], str] = {}
        self._late: list[Rows] = []
        self._latest_ordinary_end = 0
        details = database.select("ANALYSIS_DETAILS", "duration", "startTime")
        known = details and all(isinstance(value, int) for value in details[0])
        self._duration, self._clock_start = details[0] if known else (OPEN, 0)
        self._labeller = Labeller(raw.diagnostics)
        self._without_counters = lru_cache(2**16)(self._labeller.without_counters)

    def queries(self) -> list[str]:
        def column(*names: str, default: object = NONE) -> str:
            return self._database.column_or(TABLE, *names, default=default)

        columns = {
            "start": "start",
            "end": column("end", default=OPEN),
            "thread": column("globalTid", default=0),
            "type": f"eventType | ({column('domainId', default=0)} << 8)",
            "text": f"cast({column('text', default=_NO_TEXT)} as blob)",
            "string": column("textId"),
        }
        if any(text.startswith(markers.PREFIX) for text in self._strings.values()):
            columns["payload"] = column(*_PAYLOADS)
        return self._database.queries(TABLE, columns)

    def read(self, query: str) -> _Batch | None:
        batch = self._database.read(query, texts=("text",))
        if batch is None:
            return None
        text, texts, seq = split_counters(batch.pop("text"))
        column = {name: to_numpy(values) for name, values in batch.items()}
        thread = thread_of(column["thread"])
        event_type = column["type"] & 0xFF
        message, distinct = combinations(thread >> 32, column["type"], text, column["string"])
        rows = {
            "start": column["start"],
            "end": np.where(event_type == _MARK, column["start"], column["end"]),
            "thread": thread,
            "label": message,
            "seq": np.where(seq == NONE, column.get("payload", NONE), seq),
        }
        return _Batch(
            rows,
            [
                (process, packed >> 8, packed & 0xFF, texts[code], string)
                for process, packed, code, string in distinct
            ],
        )

    def add(self, batch: _Batch) -> None:
        rows = batch.rows
        ids, numbers = np.full(len(batch.messages), NONE), np.full(len(batch.messages), NONE)
        for code, (process, domain, event_type, plain, string) in enumerate(batch.messages):
            text = plain.decode(errors="replace") or self._strings.get(string, "")
            if event_type == _DOMAIN_NAME:
                self._domains[process, domain] = text
            elif event_type == _THREAD_NAME:
                threads = rows["thread"][rows["label"] == code].tolist()
                self._raw.thread_names.update(dict.fromkeys(threads, text))
            elif event_type == _MARK or event_type in _RANGE_TYPES:
                text, numbers[code] = self._without_counters(text)
                owner = process if domain else NONE  # only the default domain's id is universal
                ids[code] = self._messages((owner, domain, event_type == _MARK, text))
        seq = np.maximum(rows["seq"], numbers[rows["label"]])
        rows = {**rows, "label": ids[rows["label"]], "seq": seq}
        rows = take(rows, rows["label"] != NONE)
        late = self._might_be_on_raw_clock(rows)
        self._late.append(take(rows, late))
        ordinary = take(rows, ~late)
        closed = ordinary["end"][ordinary["end"] != OPEN]
        self._latest_ordinary_end = int(closed.max(initial=self._latest_ordinary_end))
        self._raw.add_ranges(ordinary)

    def _might_be_on_raw_clock(self, rows: Rows) -> Array:
        """Some versions write the system clock's own reading for ranges that were left open."""
        limit = min(self._duration, OPEN) + _SLACK_NS
        latest = np.where(rows["end"] == OPEN, rows["start"], rows["end"])
        suspect: Array = (latest > limit) & (latest >= self._clock_start)
        suspect &= rows["start"] - self._clock_start <= limit
        return suspect

    def finish(self, latest_cuda_ns: int) -> None:
        if self._late:
            late = concat(self._late)
            # If other events pass the stated duration too, times were shifted or the file was grown.
            if max(latest_cuda_ns, self._latest_ordinary_end) <= self._duration + _SLACK_NS:
                on_raw_clock = late["start"] > self._duration + _SLACK_NS
                late["start"] = late["start"] - self._clock_start * on_raw_clock
                late["end"] = np.full_like(late["end"], OPEN)
            self._raw.add_ranges(late)
        self._raw.labels = self._labeller.label_all(
            (text, self._domains.get((process, domain), "?") if domain else "", instant)
            for process, domain, instant, text in self._messages.values
        )
