"""All tables of one or many traces, as a folder of Parquet files.

    pyprof.json           the version, and the parts in order
    <table>/<part>.parquet
    _done/<part>          written once all of a part's tables are

A part is one trace file. Nothing counts until pyprof.json lists it, so an interrupted run leaves
the data set as it was.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pyprof.errors import InputError, OutputError
from pyprof.tables import schema, stored
from pyprof.tables.atomic import atomic_file, cannot_write
from pyprof.tables.writers import table_writer

MANIFEST = "pyprof.json"
_DONE = "_done"
_PART_NAME = re.compile(r"part-[0-9a-f]{16}")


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


def part_name(identity: object) -> str:
    return f"part-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class StoredPart:
    """One trace file's tables in a data set."""

    folder: Path
    name: str

    def _file(self, table: str) -> Path:
        return self.folder / table / f"{self.name}.parquet"

    def chunks(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return stored.read_chunks(self._file(name), schema.TABLES[name], columns)

    def row_count(self, name: str) -> int:
        return stored.row_count(self._file(name))

    def is_complete(self, tables: Collection[str]) -> bool:
        files = (self.folder / _DONE / self.name, *map(self._file, tables))
        return all(file.exists() for file in files)

    def write(self, tables: Collection[str], chunks: Iterable[tuple[str, pa.Table]]) -> None:
        try:
            with ExitStack() as stack:
                writers = {}
                for name in tables:
                    (self.folder / name).mkdir(exist_ok=True)
                    writer = table_writer(schema.TABLES[name], str(self._file(name)))
                    writers[name] = stack.enter_context(writer)
                for name, chunk in chunks:
                    writers[name](chunk)
            (self.folder / _DONE / self.name).touch()
        except OSError as error:
            raise cannot_write(self.folder, error) from error


def publish(folder: Path, parts: Sequence[str]) -> None:
    """Make these the data set's parts, and remove any others."""
    with atomic_file(folder / MANIFEST) as file:
        file.write(json.dumps({"version": schema.VERSION, "parts": list(parts)}, indent=1).encode())
    for inner in (_DONE, *schema.TABLES):
        for path in (folder / inner).glob("part-*"):
            if _PART_NAME.fullmatch(path.stem) and path.stem not in parts:
                path.unlink()


def listed_parts(folder: Path) -> list[StoredPart]:
    again = "Run pyprof-parse again; it skips what is done."
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        stored.check_version(manifest["version"], folder)
        if not all(_PART_NAME.fullmatch(part) for part in manifest["parts"]):
            raise ValueError("a part has a name that pyprof does not give")
    except FileNotFoundError as error:
        raise InputError(f"{folder} is an unfinished data set.", again) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}.", again) from error
    return [StoredPart(folder.absolute(), part) for part in manifest["parts"]]
