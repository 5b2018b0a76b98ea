"""What changed between two runs, and is it more than noise?"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pyprof.analysis.answer import Answer, ratio
from pyprof.analysis.run import Run
from pyprof.analysis.step_windows import PARTS
from pyprof.analysis.top import names, unnamed
from pyprof.errors import UsageError


def diff(before: Run, after: Run) -> Answer:
    """Rows for the step, its parts, layers, operators and kernels. Noise is two standard errors."""
    if before.on_gpu != after.on_gpu:
        raise UsageError(
            "One run has GPU work and the other has none, so their times cannot be compared.",
            "Record both on a GPU.",
        )
    old, new = _per_step(before), _per_step(after)
    # What a trace does not name is unknown there, and must not read as having taken no time.
    one_sided = sorted(set(old.index.unique("by")) ^ set(new.index.unique("by")))
    old, new = (run.drop(one_sided, level="by", errors="ignore") for run in (old, new))
    rows = pd.DataFrame({"before_ns": old["mean"], "after_ns": new["mean"]}).fillna(0)
    rows["change_ns"] = rows.after_ns - rows.before_ns
    rows["change"] = rows.change_ns / rows.before_ns.where(rows.before_ns > 0)
    has_noise = min(len(run.measured_steps) / run.scope["ranks"] for run in (before, after)) > 1
    variance = old.squared_error.add(new.squared_error, fill_value=0)
    rows["noise_ns"] = 2 * np.sqrt(variance) if has_noise else np.nan
    significant = (rows.change_ns.abs() > rows.noise_ns).astype("boolean")
    rows = rows.assign(significant=significant.where(rows.noise_ns.notna())).reset_index()
    order = {by: place for place, by in enumerate(("step", "part", "layer", "op", "kernel"))}
    rows = rows.iloc[np.lexsort((rows.name, -rows.change_ns.abs(), rows.by.map(order)))]
    notes = list(dict.fromkeys(before.notes + after.notes))
    if not has_noise:
        notes.append("Noise cannot be told from one step. Record several in each run.")
    notes += [f"Only one run names its {by}s, so they are not compared." for by in one_sided]
    if before.measured_steps.input_wait_ns.any() != after.measured_steps.input_wait_ns.any():
        notes.append("A trace that does not mark its data loader counts that wait as other idle.")
    if before.has_steps != after.has_steps:
        notes.append(
            "Only one run has steps, so one of its steps is set against the other's whole."
        )
    facts = {
        "before": before.scope,
        "after": after.scope,
        "change": ratio(after.step_ns - before.step_ns, before.step_ns),
    }
    return Answer(rows, facts, notes)


def _per_step(run: Run) -> pd.DataFrame:
    """The mean of everything over the steps, and its squared standard error."""
    steps, work = run.measured_steps, run.measured
    # The ranks of one step wait for each other, so they are one sample and not several.
    sample, _ = pd.factorize(steps.step, use_na_sentinel=False)
    weight = 1 / np.bincount(sample)[sample]
    samples = int(sample.max()) + 1

    def moments(name: Any, step_row: Any, time: Any) -> pd.DataFrame:
        frame = pd.DataFrame({"name": name, "sample": sample[step_row], "time": time})
        scaled = frame.time * weight[step_row]
        totals = scaled.groupby([frame.name, frame["sample"]], observed=True).sum()
        mean = frame.time.groupby(frame.name, observed=True).sum() / len(steps)
        sums, squares = (t.groupby(level=0, observed=True).sum() for t in (totals, totals**2))
        spread = (squares - sums**2 / samples).clip(lower=0) / max(samples - 1, 1)
        result = pd.DataFrame({"mean": mean, "squared_error": spread / samples})
        return result.set_axis(result.index.astype(object))

    every = np.arange(len(steps))
    parts = {"step": moments("step", every, steps.time_ns.to_numpy())}
    parts["part"] = pd.concat(moments(p, every, steps[f"{p}_ns"].to_numpy()) for p in PARTS)
    for by in ("layer", "op", "kernel"):
        found = moments(names(run, work, by).array, run.step_row(work), work.time_ns.to_numpy())
        if list(found.index) != [unnamed(by)]:
            parts[by] = found
    return pd.concat(parts, names=["by", "name"])
