"""Opening whatever a command was given, as one stream or one set of tables."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from pyprof.errors import InputError, PyprofError, UsageError
from pyprof.parsers.opening.formats import is_parquet, parse_file
from pyprof.parsers.opening.jobs import Job, run_jobs
from pyprof.parsers.opening.paths import expand, rank_in_name
from pyprof.parsers.pipeline import SMALL_TABLES, Chunk, Options
from pyprof.parsers.raw.trace import Progress, no_progress
from pyprof.tables import dataset, schema, stored
from pyprof.tables.selection import EVERYTHING, Selection

# A larger trace's tables wait on disk, and only the columns that are asked for come into memory.
_KEPT_IN_MEMORY_BYTES = 100 * 2**20


@dataclass
class Inputs:
    """A bad file among several is set aside in ``failures``; if all are bad, that is raised."""

    given: Sequence[str]
    options: Options = field(default_factory=Options)
    scheduler: str | None = None
    selection: Selection = EVERYTHING
    failures: list[PyprofError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.paths = expand(self.given)
        self._saved = [path for path in self.paths if path.is_dir()]
        self._lone_tables = [path for path in self.paths if is_parquet(path)]
        self._traces = [p for p in self.paths if p not in (*self._saved, *self._lone_tables)]
        if self._lone_tables and len(self._lone_tables) < len(self.paths):
            raise UsageError(
                f"{self._lone_tables[0]} holds one table, and cannot be mixed with whole traces.",
                "Pass the traces, or data sets saved with `pyprof-parse -o FOLDER/`.",
            )
        if len(self._traces) < len(self.paths) and (
            self.options.step_range or self.options.kernel_rules
        ):
            raise UsageError(
                "Saved tables have their steps and Tensor Core verdicts already.",
                "For --step-range and --kernel-rules, name the trace file itself. `pyprof run` leaves "
                "it beside its tables.",
            )

    @property
    def is_partial(self) -> bool:
        """Whether these are single Parquet files, so that most tables are missing."""
        return bool(self._lone_tables)

    def _options_for(self, path: Path, tables: Collection[str]) -> Options:
        return replace(
            self.options,
            tables=[name for name in schema.TABLES if name in tables or name in SMALL_TABLES],
            named_rank=rank_in_name(path),
            first_rank=self._traces.index(path),
        )

    def _is_one_trace(self) -> bool:
        return (
            self._traces == self.paths
            and len(self.paths) == 1
            and not self.scheduler
            and self.selection == EVERYTHING
        )

    def stream(self, tables: Collection[str], progress: Progress = no_progress) -> Iterator[Chunk]:
        """The chunks of these tables and of the small ones."""
        if self._is_one_trace():
            options, filled = self._options_for(self.paths[0], tables), set()
            for name, chunk in parse_file(self.paths[0], options, progress):
                filled.update([name] * bool(len(chunk)))
                yield name, chunk
            self.selection.refuse_if_empty(filled)
            return
        source = self.open(progress, tables)
        for name in dict.fromkeys((*tables, *SMALL_TABLES)):
            yield from ((name, chunk) for chunk in source.chunks(name))

    def open(
        self, progress: Progress = no_progress, tables: Collection[str] = tuple(schema.TABLES)
    ) -> dataset.Parts | InMemory:
        if self._lone_tables:
            return InMemory(self._read_lone_tables())
        first = self.paths[0]
        if self._is_one_trace() and (
            not first.is_file() or first.stat().st_size < _KEPT_IN_MEMORY_BYTES
        ):
            return InMemory(self.stream(tables, progress))
        saved = [part for folder in self._saved for part in dataset.listed_parts(folder)]
        if not self._traces:
            return self._checked(dataset.Parts(saved, self.selection))
        # A cluster's workers must see the folder, and do not share our /tmp.
        scratch = Path(tempfile.mkdtemp(prefix=".pyprof-", dir="." if self.scheduler else None))
        try:
            made = self._parse_into(scratch, tables, progress, keeps_all=True)
            parts = dataset.Parts([*saved, *((scratch, p) for p in made)], self.selection)
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        weakref.finalize(parts, shutil.rmtree, scratch.absolute(), ignore_errors=True)
        return self._checked(parts)

    def _checked(self, parts: dataset.Parts) -> dataset.Parts:
        filled = {name for name in SMALL_TABLES if any(map(len, parts.chunks(name)))}
        self.selection.refuse_if_empty(filled)
        return parts

    def save(self, folder: Path, progress: Progress = no_progress) -> dataset.Parts:
        """Write every table to a data set, skipping traces whose part is there already."""
        if self._traces != self.paths:
            raise UsageError(
                "Only traces can be saved as a data set, and these are saved tables already.",
                "Copy the folder, or write one table with -o FILE.parquet.",
            )
        try:
            parts = self._parse_into(folder, schema.TABLES, progress, keeps_all=False)
        except InputError:
            dataset.discard_if_unused(folder)
            raise
        saved = self._checked(dataset.Parts([(folder, part) for part in parts]))
        dataset.publish(folder, parts)
        return saved

    def _parse_into(
        self, folder: Path, tables: Collection[str], progress: Progress, keeps_all: bool
    ) -> list[str]:
        dataset.prepare(folder)
        jobs = [Job(path, folder, self._options_for(path, tables)) for path in self._traces]
        parts, failures = run_jobs(jobs, self.scheduler, progress)
        fatal = [error for error in failures if not isinstance(error, InputError)]
        if fatal or not (parts or self._saved):
            raise fatal[0] if fatal else combined(failures)
        self.failures += failures
        return parts

    def _read_lone_tables(self) -> Iterator[Chunk]:
        for path in self._lone_tables:
            table = stored.table_in(path)
            origin_ns = None
            for chunk in stored.read_chunks(path, table):
                if origin_ns is None and "start_ns" in chunk.column_names and len(chunk):
                    origin_ns = chunk["start_ns"][0].as_py()
                yield table.name, self.selection.apply(table.name, chunk, origin_ns or 0)


def combined(failures: Sequence[PyprofError]) -> PyprofError:
    if len(failures) == 1:
        return failures[0]
    listed = "".join(f"\n  {failure.message}" for failure in failures)
    return InputError(f"{len(failures)} files could not be read:{listed}", failures[0].hint)


class InMemory:
    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = list(chunks)

    def chunks(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (chunk for table, chunk in self._chunks if table == name)
