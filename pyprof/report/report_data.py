"""All that the report's page shows, gathered from the analyses and cut to a size that opens fast."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.advice import advise
from pyprof.analysis.answer import Answer, plain
from pyprof.analysis.breakdown import breakdown, input_pipeline
from pyprof.analysis.diff import diff
from pyprof.analysis.hardware import NO_OVERRIDES, Overrides, device_of
from pyprof.analysis.idle import idle
from pyprof.analysis.memory import memory
from pyprof.analysis.ranks import ranks
from pyprof.analysis.roofline import roofline
from pyprof.analysis.run import Run
from pyprof.analysis.source_files import read_sources
from pyprof.analysis.step_windows import PARTS
from pyprof.analysis.summary import summary
from pyprof.analysis.timeline import timeline
from pyprof.analysis.top import top
from pyprof.report.answers import scope_line

_MOST_ROWS = 1000
_MOST_LAYERS = 3000
_MOST_BREAKDOWN_ROWS = 20_000
_MOST_STEP_BARS = 300
_MOST_EVENTS = 40_000
_LONGEST_TEXT = 300


def report_data(
    run: Run,
    title: str,
    root: Path | None,
    baseline: Run | None = None,
    overrides: Overrides = NO_OVERRIDES,
) -> dict[str, Any]:
    """With no ``root``, no source file is read."""
    lines = top(run, "line")
    parts = breakdown(run)
    return {
        "title": title,
        "root": root and f"{root.resolve()}/",
        "scope": scope_line(run.scope),
        "summary": summary(run, overrides).as_json(),
        "device": device_of(run),
        "steps": _step_bars(run),
        "advice": advise(run).as_json(),
        "idle": _cut(idle(run), 50),
        "layers": _cut(top(run, "layer"), _MOST_LAYERS),
        "folded_layers": _cut(top(run, "layer", fold=True), _MOST_LAYERS),
        "breakdown": _columns(parts.head(_MOST_BREAKDOWN_ROWS)),
        "breakdown_left_out": max(len(parts) - _MOST_BREAKDOWN_ROWS, 0),
        "operators": _cut(top(run, "shape")),
        "kernels": _cut(top(run, "kernel")),
        "roofline": _cut(roofline(run, overrides=overrides)),
        "timeline": _timeline(run),
        "input": input_pipeline(run).as_json(),
        "memory": _cut(memory(run), by="bytes"),
        "lines": _cut(lines, 3 * _MOST_ROWS),
        "sources": None if root is None else _sources(run, lines, root),
        "ranks": ranks(run).as_json(),
        "diff": baseline and _cut(diff(baseline, run), by="change_ns"),
    }


def _cut(answer: Answer, most: int = _MOST_ROWS, by: str = "time_ns") -> dict[str, Any]:
    """The largest rows, in their own order."""
    rows = answer.rows.reset_index(drop=True)
    if len(rows) > most:
        size = rows[by].abs().where(rows.get("by", pd.Series("", rows.index)) != "step", np.inf)
        note = f"Of {len(rows):,} rows, the {len(rows) - most:,} smallest are left out."
        answer = replace(answer, rows=rows.loc[sorted(size.nlargest(most).index)])
        answer = replace(answer, notes=[*answer.notes, note])
    return answer.as_json()


def _step_bars(run: Run) -> dict[str, Any]:
    steps = run.steps
    numbers = steps.step.fillna(0).astype(int)
    size = -(-numbers.nunique() // _MOST_STEP_BARS)
    columns = [*(f"{part}_ns" for part in PARTS), "loader_ns", "warm_up", "outlier"]
    bars = steps[columns].groupby((numbers // size * size).rename("step")).mean().reset_index()
    means = [f"{size} steps"] * (size > 1) + [f"{len(run.busy)} ranks"] * (len(run.busy) > 1)
    notes = [f"Each bar is the mean over {' and '.join(means)}."] * bool(means)
    return {"rows": plain(bars), "notes": notes}


def _columns(frame: pd.DataFrame) -> dict[str, Any]:
    """By column, with each distinct text once."""
    columns: dict[str, Any] = {}
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            columns[str(name)] = column.astype(float).fillna(-1).round().astype(np.int64).tolist()
        else:
            codes, texts = pd.factorize(column)
            shortened = [str(text)[:_LONGEST_TEXT] for text in texts]
            columns[str(name)] = {"codes": codes.tolist(), "texts": shortened}
    return columns


def _timeline(run: Run) -> dict[str, Any]:
    found = timeline(run, _MOST_EVENTS)
    wanted = [
        "name",
        "lane",
        "depth",
        "start_ns",
        "end_ns",
        "launch_ns",
        "on_gpu",
        "phase",
        "layer",
    ]
    wanted += ["file", "line", "input_shapes", "launch", "partner"]
    events = found.events.sort_index()[wanted]
    return {"events": _columns(events), "lanes": found.lanes, "left_out": found.left_out}


def _sources(run: Run, lines: Answer, root: Path) -> dict[str, str]:
    files = dict.fromkeys(name.rpartition(":")[0] for name in lines.rows.name)
    return read_sources(filter(None, files), root, run.workers.params.dropna())
