"""Telling a file's format by its content, and handing it to the right reader."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pyprof.errors import InputError
from pyprof.parsers.opening import nsys_program
from pyprof.parsers.opening.compression import is_compressed, unpack, unpacked_head
from pyprof.parsers.pipeline import Chunk, Options, correlate
from pyprof.parsers.raw.read_ahead import one_ahead
from pyprof.parsers.raw.spool import Storage
from pyprof.parsers.raw.trace import Progress, RawTrace, no_progress
from pyprof.parsers.readers.database import Database
from pyprof.parsers.readers.kineto.reader import read_chrome_trace
from pyprof.parsers.readers.nsys import reader
from pyprof.parsers.readers.nvprof import is_nvprof, read_nvprof
from pyprof.tables.stored import PARQUET_MAGIC

EXPORT_OPENING = b'{"otherData":{"writer":"pyprof export"},'
_SQLITE = b"SQLite format 3\0"
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])')
_WHAT_WORKS = "pyprof reads nsys reports and exports, torch.profiler's JSON, and nvprof databases."


def _head_or_nothing(path: Path) -> bytes:
    try:
        return first_bytes(path)
    except InputError:
        return b""


def is_parquet(path: Path) -> bool:
    return _head_or_nothing(path).startswith(PARQUET_MAGIC)


def looks_like_trace(path: Path) -> bool:
    """For picking a folder's files. Any JSON or compressed file can be passed by name."""
    head = _head_or_nothing(path)
    if is_compressed(head):
        head = unpacked_head(path, head)
    if head.startswith(EXPORT_OPENING):
        return False
    is_chrome_trace = _JSON.match(head) and re.search(rb"traceEvents|schemaVersion", head)
    return head.startswith((_SQLITE, _NSYS_REPORT)) or bool(is_chrome_trace)


def parse_file(path: Path, options: Options, progress: Progress = no_progress) -> Iterator[Chunk]:
    """One trace file's tables, in chunks."""
    with ExitStack() as cleanup:
        raw = RawTrace(path, "", cleanup.enter_context(closing(Storage(options.memory_bytes))))
        with tempfile.TemporaryDirectory(prefix="pyprof-") as scratch:
            _read(path, raw, Path(scratch), progress)
        # The caller writes one chunk while the next is worked out.
        yield from one_ahead(correlate(raw, options, progress))


def first_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe would block, and cannot be searched
            raise InputError(f"{path} is not a plain file.", "Save the trace to a file first.")
        with path.open("rb") as file:
            head = file.read(512)
    except FileNotFoundError as error:
        raise InputError(f"Not found: {path}", _near_miss(path)) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", _WHAT_WORKS) from error
    if not head:
        raise InputError(
            f"{path} is empty.", "The export or the copy did not finish. Make it again."
        )
    return head


def _near_miss(path: Path) -> str:
    report = path.with_suffix(".nsys-rep")
    if report.exists():
        return f"{report} is there: pass that, and pyprof exports it."
    return "Check the path. `nsys profile` writes report1.nsys-rep to the folder that it ran in."


def _read(path: Path, raw: RawTrace, scratch: Path, progress: Progress) -> None:
    head = first_bytes(path)
    if is_compressed(head):
        progress("Unpacking", 0)
        (scratch / "unpacked").mkdir()
        path = unpack(path, head, scratch / "unpacked")
        with path.open("rb") as file:
            head = file.read(512) or b"?"
    if head.startswith(EXPORT_OPENING):
        raise InputError(
            f"{raw.source} is a timeline from `pyprof export`, which is for Perfetto.",
            "Pass the trace or the data set that it was made from.",
        )
    if _JSON.match(head):
        read_chrome_trace(path, raw, progress)
    elif head.startswith(_NSYS_REPORT):
        progress("Exporting with nsys", 0)
        _read_database(nsys_program.export_report(path, scratch, raw.source), raw, progress)
    elif _SQLITE.startswith(head[: len(_SQLITE)]):
        _read_database(path, raw, progress)
    elif path.suffix == ".qdstrm":
        raise InputError(
            f"{raw.source} is nsys's unconverted event stream.",
            "Turn it into a report with the QdstrmImporter of the same nsys version.",
        )
    else:
        raise InputError(f"{raw.source} is not a trace.", _WHAT_WORKS)


def _read_database(path: Path, raw: RawTrace, progress: Progress) -> None:
    with closing(Database(path, raw.source)) as database:
        if is_nvprof(database):
            raw.format = "nvprof"
            read_nvprof(database, raw)
        elif reader.is_export(database):
            raw.format = "nsys"
            reader.read_export(database, raw, progress)
        else:
            raise InputError(f"{raw.source} is an SQLite database, but not a trace.", _WHAT_WORKS)
