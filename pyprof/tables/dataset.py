"""All tables of one or many traces, as a folder of Parquet files.

    pyprof.json           the version, and the parts in order
    <table>/<part>.parquet
    _done/<part>          written once all of a part's tables are

A part is one trace file. Nothing counts until pyprof.json lists it, so an interrupted run leaves
the data set as it was.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pyprof.errors import InputError, OutputError
from pyprof.tables import schema
from pyprof.tables.arrays import from_numpy, is_valid, to_numpy
from pyprof.tables.atomic import atomic_file, cannot_write
from pyprof.tables.selection import EVERYTHING, SELECTED_BY, Selection
from pyprof.tables.stored import check_version, read_chunks
from pyprof.tables.writers import table_writer

MANIFEST = "pyprof.json"
_DONE = "_done"
_PART_NAME = re.compile(r"part-[0-9a-f]{16}")
_OP_IDS = ("op_id", "parent_id", "forward_op_id", "cost_op_id")


def is_dataset(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or (folder / _DONE).is_dir()


def prepare(folder: Path) -> None:
    try:
        if folder.is_dir() and not is_dataset(folder) and any(folder.iterdir()):
            raise OutputError(f"{folder} already holds other files.", "Name a new or empty folder.")
        (folder / _DONE).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error


def discard_if_unused(folder: Path) -> None:
    """Undo ``prepare`` after a run in which no part was written."""
    if not (folder / MANIFEST).exists() and not any(folder.glob("*/*")):
        for inner in folder.iterdir():
            inner.rmdir()
        folder.rmdir()


def _file(folder: Path, table: str, part: str) -> Path:
    return folder / table / f"{part}.parquet"


def has_part(folder: Path, part: str, tables: Collection[str]) -> bool:
    return (folder / _DONE / part).exists() and all(_file(folder, t, part).exists() for t in tables)


def write_part(
    folder: Path, part: str, tables: Collection[str], chunks: Iterable[tuple[str, pa.Table]]
) -> None:
    try:
        with ExitStack() as stack:
            writers = {}
            for name in tables:
                (folder / name).mkdir(exist_ok=True)
                destination = str(_file(folder, name, part))
                writers[name] = stack.enter_context(table_writer(schema.TABLES[name], destination))
            for name, chunk in chunks:
                writers[name](chunk)
        (folder / _DONE / part).touch()
    except OSError as error:
        raise cannot_write(folder, error) from error


def publish(folder: Path, parts: Sequence[str]) -> None:
    """Make these the data set's parts, and remove any others."""
    with atomic_file(folder / MANIFEST) as file:
        file.write(json.dumps({"version": schema.VERSION, "parts": list(parts)}, indent=1).encode())
    for inner in (_DONE, *schema.TABLES):
        for path in (folder / inner).glob("part-*"):
            if _PART_NAME.fullmatch(path.stem) and path.stem not in parts:
                path.unlink()


def listed_parts(folder: Path) -> list[tuple[Path, str]]:
    again = "Run pyprof-parse again; it skips what is done."
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        check_version(manifest["version"], folder)
        if not all(_PART_NAME.fullmatch(part) for part in manifest["parts"]):
            raise ValueError("a part has a name that pyprof does not give")
    except FileNotFoundError as error:
        raise InputError(f"{folder} is an unfinished data set.", again) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}.", again) from error
    return [(folder, part) for part in manifest["parts"]]


@dataclass
class _Part:
    """Each part numbers its own from 0. These shifts make the numbers unique among all parts."""

    folder: Path
    name: str
    origin_ns: int = 0
    shifts: dict[str, int] = field(default_factory=dict)


class Parts:
    """Parts read as one set of tables, one after the other."""

    def __init__(
        self, parts: Sequence[tuple[Path, str]], selection: Selection = EVERYTHING
    ) -> None:
        self._selection = selection
        self._parts = [_Part(*part) for part in parts]
        ops, ranks = 0, set[int]()
        next_step: dict[tuple[int, int], int] = {}
        for part in self._parts:
            processes, steps = (self._records(part, t) for t in (schema.PROCESSES, schema.STEPS))
            part.origin_ns = min((row["start_ns"] or 0 for row in processes), default=0)
            part.shifts = dict.fromkeys(_OP_IDS, ops)
            ops += sum(row["op_count"] or 0 for row in processes)
            own = {row["rank"] for row in processes} - {None}
            is_guess = all(row["rank_source"] in ("order", "file name", None) for row in processes)
            shift = part.shifts["rank"] = (
                max(ranks) + 1 - min(own) if own & ranks and is_guess else 0
            )
            ranks |= {rank + shift for rank in own}
            # One process can leave several files, as torch.profiler's schedule does.
            keys = [((row["rank"] or 0) + shift, row["pid"]) for row in steps]
            first = part.shifts["step"] = max((next_step.get(key, 0) for key in keys), default=0)
            next_step.update(
                {k: first + row["step"] + 1 for k, row in zip(keys, steps, strict=True)}
            )

    @staticmethod
    def _records(part: _Part, table: schema.Table) -> list[dict[str, Any]]:
        chunks = read_chunks(_file(part.folder, table.name, part.name), table)
        return [row for chunk in chunks for row in chunk.to_pylist()]

    def chunks(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        needed = columns
        if columns is not None and self._selection != EVERYTHING:
            needed = [*columns, *SELECTED_BY]
        for part in self._parts:
            for chunk in read_chunks(
                _file(part.folder, name, part.name), schema.TABLES[name], needed
            ):
                yield self._selection.apply(name, _shifted(chunk, part.shifts), part.origin_ns)


def _shifted(chunk: pa.Table, shifts: dict[str, int]) -> pa.Table:
    for name, shift in shifts.items():
        if shift and name in chunk.column_names:
            column = chunk[name].combine_chunks()
            values = from_numpy(to_numpy(column) + np.int64(shift), is_valid(column))
            chunk = chunk.set_column(chunk.column_names.index(name), name, values)
    return chunk
