"""Ranges that are named after their step, such as `Batch 32`, as one range."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from pyprof.analysis.columns import derived
from pyprof.analysis.run import Run
from pyprof.tables.schema import RANGE_SEPARATOR

_NUMBER = re.compile(r"\d+")


def without_counters(run: Run, frame: pd.DataFrame) -> pd.Series[Any]:
    """``frame.ranges``, with `*` for the numbers in a name that is new in every step."""
    if "counted ranges" not in run.memo:
        run.memo["counted ranges"] = _counted(run.work)
    counted = run.memo["counted ranges"]

    def merged(path: str | None) -> str | None:
        return path and RANGE_SEPARATOR.join(
            counted.get(name, name) for name in path.split(RANGE_SEPARATOR)
        )

    return derived(frame, ("ranges",), merged)


def _counted(work: pd.DataFrame) -> dict[str, str]:
    """A name that returns, such as `layer 3`, says where rather than when. So do its siblings."""
    spans = work.step.groupby(work.ranges, observed=True).agg(["min", "max"]).dropna()
    steps: dict[str, set[int]] = {}
    for path, first, last in spans.itertuples():
        for name in filter(_NUMBER.search, path.split(RANGE_SEPARATOR)):
            steps.setdefault(name, set()).update((first, last))
    families: dict[str, list[str]] = {}
    for name in steps:
        families.setdefault(_NUMBER.sub("*", name), []).append(name)
    return {
        name: family
        for family, names in families.items()
        # A range can hold the end of one step and the start of the next.
        if all(max(steps[name]) - min(steps[name]) <= 1 for name in names)
        and len({min(steps[name]) for name in names}) > 2
        for name in names
    }
