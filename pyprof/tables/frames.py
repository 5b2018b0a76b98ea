"""A trace's tables, held in Arrow and handed out as DataFrames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from pyprof.tables import schema

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def gather(chunks: Iterable[tuple[str, pa.Table]]) -> dict[str, pa.Table]:
    """Whole tables from their chunks. A table without chunks is empty."""
    parts = defaultdict(list)
    for name, chunk in chunks:
        parts[name].append(chunk)
    return {
        name: pa.concat_tables(parts[name] or [schema.from_records(table, [])])
        for name, table in schema.TABLES.items()
    }


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Integers and booleans are nullable. Text is categorical, with just the values used, sorted."""
    frame: pd.DataFrame = table.to_pandas(types_mapper=_NULLABLE.get)
    for name in table.column_names:
        if isinstance(frame[name].dtype, pd.CategoricalDtype):
            codes, categories = frame[name].cat.codes.to_numpy(), frame[name].cat.categories
            used = np.zeros(len(categories) + 1, bool)
            used[codes] = True
            kept = pd.Index(sorted(categories[used[:-1]]), dtype=str)
            recode = np.append(kept.get_indexer(categories), -1).astype(codes.dtype)
            frame[name] = pd.Categorical.from_codes(recode[codes], kept, validate=False)
    return frame


class Tables:
    """Each table becomes a DataFrame when it is first asked for."""

    def __init__(self, arrow: Mapping[str, pa.Table]) -> None:
        self._arrow = arrow

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """One row per kernel that ran, ordered by start."""
        return to_frame(self._arrow["kernels"])

    @cached_property
    def ops(self) -> pd.DataFrame:
        """One row per operator call or autograd node, ordered by start."""
        return to_frame(self._arrow["ops"])

    @cached_property
    def copies(self) -> pd.DataFrame:
        """One row per memory copy."""
        return to_frame(self._arrow["copies"])

    @cached_property
    def memsets(self) -> pd.DataFrame:
        """One row per memset."""
        return to_frame(self._arrow["memsets"])

    @cached_property
    def graph_replays(self) -> pd.DataFrame:
        """One row per CUDA graph replay that was recorded as a whole."""
        return to_frame(self._arrow["graph_replays"])

    @cached_property
    def syncs(self) -> pd.DataFrame:
        """One row per CUDA call that can make the CPU wait."""
        return to_frame(self._arrow["syncs"])

    @cached_property
    def ranges(self) -> pd.DataFrame:
        """One row per user range, module call, backward call, optimizer call or wait for data."""
        return to_frame(self._arrow["ranges"])

    @cached_property
    def steps(self) -> pd.DataFrame:
        """One row per step of each process."""
        return to_frame(self._arrow["steps"])

    @cached_property
    def devices(self) -> pd.DataFrame:
        """One row per GPU that a process used."""
        return to_frame(self._arrow["devices"])

    @cached_property
    def processes(self) -> pd.DataFrame:
        """One row per process."""
        return to_frame(self._arrow["processes"])

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A count of all that was odd in the trace."""
        return to_frame(self._arrow["diagnostics"])
