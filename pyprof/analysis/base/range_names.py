"""Ranges that are named after their step, such as `Batch 32`, as one range."""

from __future__ import annotations

import re
from collections import defaultdict

import pandas as pd

from pyprof.analysis.base.columns import derived
from pyprof.tables.schema import RANGE_SEPARATOR

_NUMBER = re.compile(r"\d+")

# By worker and range name: that name with `*` for its numbers.
StepCounters = dict[tuple[int, str], str]


def find_step_counters(work: pd.DataFrame) -> StepCounters:
    """A name that returns, such as `layer 3`, says where rather than when. So do its siblings."""
    paths = [path for path in work.ranges.cat.categories if _NUMBER.search(path)]
    numbered = work.loc[work.ranges.isin(paths), ["worker", "ranges", "step"]]
    spans = numbered.groupby(["worker", "ranges"], observed=True).step.agg(["min", "max"]).dropna()
    steps: defaultdict[tuple[int, str], defaultdict[str, set[int]]]
    steps = defaultdict(lambda: defaultdict(set))
    for (worker, path), first, last in spans.itertuples():
        for name in filter(_NUMBER.search, path.split(RANGE_SEPARATOR)):
            steps[worker, _NUMBER.sub("*", name)][name].update((first, last))
    return {
        (worker, name): pattern
        for (worker, pattern), steps_by_name in steps.items()
        # A range can hold the end of one step and the start of the next.
        if all(max(own) - min(own) <= 1 for own in steps_by_name.values())
        and len({min(own) for own in steps_by_name.values()}) > 2
        for name in steps_by_name
    }


def without_step_counters(frame: pd.DataFrame, counters: StepCounters) -> pd.DataFrame:
    def merged(worker: int, path: str | None) -> str | None:
        names = (path or "").split(RANGE_SEPARATOR)
        return path and RANGE_SEPARATOR.join(counters.get((worker, name), name) for name in names)

    return frame.assign(ranges=derived(frame, ("worker", "ranges"), merged)) if counters else frame
