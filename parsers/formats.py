"""Telling a file's format by its content, and handing it to the right reader."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pyprof.errors import InputError
from pyprof.parsers.database import Database
from pyprof.parsers.nsys import program, reader
from pyprof.parsers.pipeline import Chunk, Options, correlate
from pyprof.parsers.raw import Progress, RawTrace
from pyprof.parsers.spool import Storage

_SQLITE = b"SQLite format 3\0"
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
_WHAT_WORKS = "pyprof reads nsys reports and their SQLite exports."


def _quiet(stage: str, done: float) -> None:
    pass


def parse_file(path: Path, options: Options, progress: Progress = _quiet) -> Iterator[Chunk]:
    """One trace file's tables, in chunks."""
    with ExitStack() as cleanup:
        raw = RawTrace(path, "", cleanup.enter_context(closing(Storage())))
        with tempfile.TemporaryDirectory(prefix="pyprof-") as scratch:
            _read(path, raw, Path(scratch), progress)
        yield from correlate(raw, options, progress)


def first_bytes(path: Path) -> bytes:
    try:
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
    if head.startswith(_NSYS_REPORT):
        progress("Exporting with nsys", 0)
        _read_database(program.export_report(path, scratch, raw.source), raw, progress)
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
        if not reader.is_export(database):
            raise InputError(f"{raw.source} is an SQLite database, but not a trace.", _WHAT_WORKS)
        raw.format = "nsys"
        reader.read_export(database, raw, progress)
