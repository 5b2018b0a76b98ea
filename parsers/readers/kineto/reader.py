"""Reading a torch.profiler trace: its events, and the keys beside them that describe the run."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping

from pyprof import markers
from pyprof.errors import InputError
from pyprof.parsers.raw.devices import device_from
from pyprof.parsers.raw.events import integer_or_none
from pyprof.parsers.raw.labels import LabelKind
from pyprof.parsers.raw.trace import Progress, RawTrace
from pyprof.parsers.readers.kineto.events import EventCollector, column_value
from pyprof.parsers.readers.kineto.stream import EVENTS, JsonStream
from pyprof.parsers.readers.trace_format import TraceFile, TraceFormat
from pyprof.tables.rows import NONE

_BATCH_EVENTS = 65_536
# Times are written in microseconds, and some writers round them.
_ROUNDING_NS = 1000
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')


def _read(trace: TraceFile, raw: RawTrace, progress: Progress) -> None:
    events = EventCollector(raw)
    header: dict[str, object] = {}
    size = trace.path.stat().st_size
    with trace.path.open("rb") as file:
        stream = JsonStream(io.TextIOWrapper(file, "utf-8-sig", errors="replace"))
        try:
            for index, (key, value) in enumerate(stream.items()):
                if key == EVENTS:
                    events.add(value)
                else:
                    header[key] = value
                if index % _BATCH_EVENTS == _BATCH_EVENTS - 1:
                    events.flush()
                    progress("Reading", file.tell() / size)
        except ValueError as error:
            raise InputError(
                f"{raw.source} is not a whole JSON trace: {error}.",
                "If it was cut short, copy it again, or let the program finish writing it.",
            ) from error
    if not events.count and "schemaVersion" not in header:
        raise InputError(
            f"{raw.source} is JSON, but not a trace.",
            "pyprof reads what torch.profiler's export_chrome_trace writes.",
        )
    marker_texts = markers.read_embedded_texts(header.get(markers.DOMAIN))
    events.finish(marker_texts)
    raw.format = "embedded" if marker_texts else "torch.profiler"
    raw.rounding_ns = _ROUNDING_NS
    _read_header(header, raw)
    if any(label.kind is LabelKind.FRAMES for label in raw.labels):
        raw.diagnostics.add("lines_of_definitions")


def _read_header(header: Mapping[str, object], raw: RawTrace) -> None:
    raw.clock_offset_ns = integer_or_none(header.get("baseTimeNanoseconds", 0))
    if isinstance(distributed := header.get("distributedInfo"), dict):
        raw.rank = integer_or_none(distributed.get("rank"))
    devices = header.get("deviceProperties")
    for gpu in devices if isinstance(devices, list) else ():
        if isinstance(gpu, dict):
            keys = ("name", "computeMajor", "computeMinor", "numSms", "", "totalGlobalMem")
            raw.devices[NONE, column_value(gpu.get("id"))] = device_from(*map(gpu.get, keys))


def _has_signature(head: bytes) -> bool:
    return bool(_JSON.match(head) and re.search(rb"traceEvents|schemaVersion", head))


CHROME_TRACE = TraceFormat(
    suffixes=(".trace.json",),
    has_signature=_has_signature,
    accepts=lambda file: bool(_JSON.match(file.head)),
    read=_read,
)
