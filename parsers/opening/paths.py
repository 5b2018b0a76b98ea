"""From what the user typed, files, folders and globs, to the inputs that it stands for."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from pyprof.errors import InputError
from pyprof.parsers.opening.formats import has_trace_name, looks_like_trace
from pyprof.tables.dataset import is_dataset

_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_. ]?([0-9]{1,6})(?![0-9])")
# Each of the tasks that share a folder of `pyprof run`'s has its own inside.
TASK_PREFIX = "task-"


def is_task_folder(path: Path) -> bool:
    return bool(re.fullmatch(f"{TASK_PREFIX}[0-9-]+", path.name)) and path.is_dir()


def expand(given: Sequence[str]) -> list[Path]:
    """Trace files and saved data sets, each once."""
    found: dict[Path, Path] = {}
    for text in given:
        # A file's own name goes before its meaning as a pattern.
        is_pattern = not Path(text).exists() and re.search(r"[*?\[]", text)
        matches = [Path(match) for match in glob.glob(text, recursive=True)] if is_pattern else []
        for path in _without_exported_reports(matches) or [Path(text)]:
            for member in _members(path) if path.is_dir() and not is_dataset(path) else [path]:
                found.setdefault(member.resolve(), member)
    if not found:
        raise InputError("No trace was given.", "Pass a file, a folder or a glob.")
    kept = set(_without_exported_reports(list(found.values())))
    return [path for path in found.values() if path in kept]


def _members(folder: Path) -> list[Path]:
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    # `pyprof run` leaves the tables beside the traces that they came from.
    saved = [path for path in entries if path.name == "tables" and is_dataset(path)]
    traces = [p for p in entries if p.is_file() and (has_trace_name(p) or looks_like_trace(p))]
    if not saved and not traces:
        # A task without a trace is an error: the others' figures would pass for the whole job's.
        if tasks := _in_natural_order([path for path in entries if is_task_folder(path)]):
            return [member for task in tasks for member in _members(task)]
        inner = sorted(path for path in entries if path.is_dir())
        example = f" Name one, such as {inner[-1]}." if inner else ""
        raise InputError(
            f"There is no trace in the folder {folder}.", f"Subfolders are not searched.{example}"
        )
    return saved or _without_exported_reports(traces)


def _without_exported_reports(paths: list[Path]) -> list[Path]:
    """In natural order. A report beside its own export would count the same run twice."""
    exports = {path.with_suffix("") for path in paths if path.suffix == ".sqlite"}
    kept = [
        p
        for p in paths
        if p.suffix not in (".nsys-rep", ".qdrep") or p.with_suffix("") not in exports
    ]
    return _in_natural_order(kept)


def _in_natural_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"[0-9]+", lambda n: n[0].zfill(20), str(path)))


def rank_in_name(path: Path) -> int | None:
    found = _RANK_IN_NAME.search(path.name) or _RANK_IN_NAME.fullmatch(path.parent.name)
    return int(found[1]) if found else None
