"""What `pyprof-parse` says about a trace, tallied from the chunks as they stream past."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from pyprof.report import units
from pyprof.report.grid import Heading, grid, paragraph
from pyprof.tables.arrays import is_valid, to_numpy

_TOP_ROWS = 15
_OWNERS = {"op": "operators", "layer": "layers", "ranges": "your ranges"}
_UNCOUNTED_NOTES = ("no_gpu_work", "recorder_warning", "lines_of_definitions")
_COST_NOTES = ("op_without_formula", "op_cost_unknown")


class ParseOutcome:
    def __init__(self, ranked: bool) -> None:
        self._ranked = ranked
        timed = ["duration_ns", *_OWNERS]
        # The tables that it needs, with the columns that the status needs of each.
        self.reads = {
            "kernels": timed,
            "graph_replays": timed,
            "processes": None,
            "diagnostics": None,
        }
        self.reads.update({"ops": None} if ranked else {})
        self._rows: Counter[str] = Counter()
        self._time_ns: Counter[str] = Counter()
        self._attributed_ns: Counter[str] = Counter()
        self._top: dict[str, tuple[Counter[Any], Counter[Any]]] = {}
        self._diagnostics: list[dict[str, Any]] = []

    def add(self, name: str, chunk: pa.Table) -> None:
        self._rows[name] += chunk.num_rows
        for batch in chunk.to_batches():
            if name == "diagnostics":
                self._diagnostics += batch.to_pylist()
            elif name == "processes":
                self._rows["operators"] += sum(filter(None, batch["op_count"].to_pylist()))
            elif name in ("kernels", "graph_replays"):
                duration = to_numpy(batch["duration_ns"])
                self._time_ns[name] += int(duration.sum())
                for column in _OWNERS:
                    self._attributed_ns[column] += int(duration[is_valid(batch[column])].sum())
            if self._ranked and name == "kernels":
                self._rank(name, batch, "duration_ns", ("kernel", "op", "phase", "tensor_core"))
            elif self._ranked and name == "ops":
                self._rank(name, batch, "cpu_self_ns", ("op", "layer", "phase"))

    def _rank(self, name: str, batch: pa.RecordBatch, time: str, keys: tuple[str, ...]) -> None:
        times, calls = self._top.setdefault(name, (Counter(), Counter()))
        codes = [_codes(batch[key]) for key in keys]
        _, first, group = np.unique(np.stack(codes), axis=1, return_index=True, return_inverse=True)
        totals = np.bincount(group.ravel(), to_numpy(batch[time]))
        for row, total, size in zip(first, totals, np.bincount(group.ravel()), strict=True):
            identity = tuple(batch[key][int(row)].as_py() for key in keys)
            times[identity] += int(total)
            calls[identity] += int(size)

    def status(self) -> str:
        """How many kernels there are, how much GPU time is attributed, and what was odd."""
        found = f"{self._rows['kernels']:,} kernels"
        total = sum(self._time_ns.values())
        if self._rows["graph_replays"]:
            found += f" and {self._rows['graph_replays']:,} whole-graph replays"
        if total:
            shares = (
                f"{units.percent(self._attributed_ns[column] / total)} to {owner}"
                for column, owner in _OWNERS.items()
            )
            found += f", {units.duration(total)} of GPU time. Attributed: {', '.join(shares)}."
        else:
            operators = self._rows.get("ops", self._rows["operators"])
            found += f", {operators:,} operators." if operators else "."
        if total and not self._attributed_ns["layer"]:
            found += " Call pyprof.init() in the script to get layers, lines and dtypes."
        return "\n".join([paragraph(found), *self._notes()])

    def _notes(self) -> list[str]:
        counts: Counter[tuple[str, str]] = Counter()
        unpriced: Counter[str] = Counter()
        for row in self._diagnostics:
            if row["kind"] in _COST_NOTES:
                unpriced[row["subject"]] += row["count"]
            else:
                counts[row["kind"], f"{row['message']} {row['subject'] or ''}"] += row["count"]
        notes = [
            message if kind in _UNCOUNTED_NOTES else f"({n:,}) {message}"
            for (kind, message), n in counts.items()
        ]
        if unpriced:
            commonest = ", ".join(name for name, _ in unpriced.most_common(3))
            notes.append(
                f"The cost of {unpriced.total():,} operator calls is unknown, mostly {commonest}."
            )
        return [paragraph(note, "note: ") for note in notes]

    def top(self) -> str:
        """The kernels that took longest; without any, the operators by CPU time."""
        name = "kernels" if self._rows["kernels"] else "ops"
        titles = {
            "kernels": ("GPU time", "kernel", "op", "phase", "TC"),
            "ops": ("CPU time", "op", "layer", "phase"),
        }[name]
        times, calls = self._top.get(name, (Counter(), Counter()))
        words: dict[Any, str] = {None: units.UNKNOWN, True: "yes", False: "no"}
        numbers = [Heading(titles[0]), Heading("share"), Heading("calls")]
        return grid(
            [*numbers, *(Heading(title, "text") for title in titles[1:])],
            (
                [
                    *(units.duration(time), units.percent(time / max(times.total(), 1))),
                    *(f"{calls[identity]:,}", *(words.get(part, part) for part in identity)),
                ]
                for identity, time in times.most_common(_TOP_ROWS)
            ),
        )


def _codes(column: pa.Array) -> Any:
    values = column.indices if pa.types.is_dictionary(column.type) else column.cast(pa.int32())
    return np.where(is_valid(column), to_numpy(values), -1)
