"""Giving the files of one run their ranks, step numbers and operator ids.

Each file is parsed alone and counts from 0. Most files are other processes, but one process can
leave several, as torch.profiler's schedule and nsys's repeated capture ranges do. Those become one
rank, on the clock of its first file. Numbering parts that were saved with their final numbers
changes nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pyprof.tables.source import Part, PartTables, Shifts

_STATED_BY_THE_PROCESS = ("markers", "trace")
_PROCESS_COLUMNS = (
    *("rank", "pid", "rank_source", "format"),
    *("clock_offset_ns", "start_ns", "end_ns", "op_count"),
)


@dataclass(frozen=True, eq=False)
class _File:
    """What numbering needs to know of one part."""

    tables: PartTables
    rank_by_pid: dict[int, int]
    rank_source: str | None
    format: str | None
    clock_offset_ns: int
    start_ns: int
    end_ns: int
    op_count: int

    @property
    def unix_span_ns(self) -> tuple[int, int]:
        return self.start_ns + self.clock_offset_ns, self.end_ns + self.clock_offset_ns

    def overlaps(self, other: _File) -> bool:
        (start, end), (other_start, other_end) = self.unix_span_ns, other.unix_span_ns
        return start <= other_end and other_start <= end


def number_parts(parts: Sequence[PartTables]) -> list[Part]:
    files = [_describe(part) for part in parts]
    first_op_ids, op_count = {}, 0
    for file in files:
        first_op_ids[file], op_count = op_count, op_count + file.op_count
    numbered: dict[_File, Part] = {}
    for series, rank_shifts in _with_rank_shifts(_series_of(files), files):
        in_time_order = sorted(series, key=lambda file: file.unix_span_ns)
        shifts = zip(_step_shifts(in_time_order), _time_shifts(in_time_order), strict=True)
        for file, (step, time_ns) in zip(in_time_order, shifts, strict=True):
            own = Shifts(first_op_ids[file], rank_shifts[file], step, time_ns)
            numbered[file] = Part(file.tables, own, in_time_order[0].start_ns)
    return [numbered[file] for file in files]


def _describe(tables: PartTables) -> _File:
    chunks = tables.chunks("processes", _PROCESS_COLUMNS)
    rows = [row for chunk in chunks for row in chunk.to_pylist()]
    workers = [row for row in rows if row["rank"] is not None]
    first = workers[0] if workers else dict.fromkeys(_PROCESS_COLUMNS)
    return _File(
        tables,
        {row["pid"]: row["rank"] for row in workers},
        first["rank_source"],
        first["format"],
        first["clock_offset_ns"] or 0,
        min((row["start_ns"] or 0 for row in rows), default=0),
        max((row["end_ns"] or 0 for row in rows), default=0),
        sum(row["op_count"] or 0 for row in rows),
    )


def _series_of(files: Sequence[_File]) -> list[list[_File]]:
    """The files, grouped by the processes that wrote them."""
    found: list[list[_File]] = []
    by_pid: defaultdict[int, list[list[_File]]] = defaultdict(list)
    for file in files:
        candidates = (series for pid in file.rank_by_pid for series in by_pid[pid])
        series = next((series for series in candidates if _continues(file, series)), None)
        if series is None:
            found.append(series := [])
            for pid in file.rank_by_pid:
                by_pid[pid].append(series)
        series.append(file)
    return found


def _continues(file: _File, series: Sequence[_File]) -> bool:
    """Ranks in containers share a pid too, but they run at the same time."""
    first = series[0]
    if {file.rank_source, first.rank_source} <= {*_STATED_BY_THE_PROCESS}:
        return bool(file.rank_by_pid.items() & first.rank_by_pid.items())
    if file.rank_source == first.rank_source == "order":
        is_alike = file.rank_by_pid.keys() == first.rank_by_pid.keys()
    else:
        is_alike = file.rank_by_pid == first.rank_by_pid
    return is_alike and file.format == first.format and not any(map(file.overlaps, series))


def _with_rank_shifts(
    all_series: list[list[_File]], files: Sequence[_File]
) -> list[tuple[list[_File], dict[_File, int]]]:
    """A guessed rank that is taken already gives way to the next free one."""
    # The parser took each file's turn for its rank. A file that continues another has no turn.
    first_of = {file: series[0] for series in all_series for file in series}
    skipped_turns, skipped = {}, 0
    for file in files:
        skipped_turns[file] = skipped if file.rank_source == "order" else 0
        skipped += file.rank_source == "order" and file.rank_by_pid != first_of[file].rank_by_pid
    shifted, taken = [], set[int]()
    for series in all_series:
        first = series[0]
        ranks = set(first.rank_by_pid.values())
        shift = -min(skipped_turns[first], min(ranks, default=0))
        if first.rank_source not in _STATED_BY_THE_PROCESS and {r + shift for r in ranks} & taken:
            shift = max(taken) + 1 - min(ranks)
        shifts = {file: shift + _rank_difference(first, file) for file in series}
        taken |= {rank + shifts[file] for file in series for rank in file.rank_by_pid.values()}
        shifted.append((series, shifts))
    return shifted


def _rank_difference(first: _File, later: _File) -> int:
    shared = first.rank_by_pid.keys() & later.rank_by_pid.keys()
    return first.rank_by_pid[min(shared)] - later.rank_by_pid[min(shared)] if shared else 0


def _step_shifts(series: Sequence[_File]) -> list[int]:
    """Steps count on from one file to the next."""
    if len(series) == 1:
        return [0]
    shifts, next_step = [], 0
    for file in series:
        chunks = file.tables.chunks("steps", ["step"])
        steps = [step for chunk in chunks for step in chunk["step"].drop_null().to_pylist()]
        shifts.append(max(next_step - min(steps, default=0), 0))
        next_step = max(steps) + shifts[-1] + 1 if steps else next_step
    return shifts


def _time_shifts(series: Sequence[_File]) -> list[int]:
    """Onto the first file's clock. Where clocks cannot tell, a file follows the one before it."""
    shifts, free_from = [], series[0].start_ns
    for file in series:
        by_clock = file.clock_offset_ns - series[0].clock_offset_ns
        shifts.append(max(by_clock, free_from - file.start_ns))
        free_from = file.end_ns + shifts[-1] + 1
    return shifts
