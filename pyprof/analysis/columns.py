"""Working with nullable and categorical columns at NumPy's speed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyprof.tables.arrays import Array
from pyprof.tables.rows import combinations


def integers(column: pd.Series[Any], missing: int = -1) -> Array:
    return column.to_numpy(np.int64, na_value=missing)


def floats(column: pd.Series[Any]) -> Array:
    return column.to_numpy(np.float64, na_value=np.nan)


def flags(column: pd.Series[Any]) -> Array:
    """True where the column is true; null is not."""
    return column.to_numpy(bool, na_value=False)


def labelled(text: str, size: int) -> Any:
    return pd.Categorical.from_codes(np.zeros(size, np.int8), pd.Index([text]))


def stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The rows of both, with the columns and types of the first."""
    if second.empty:
        return first
    dtypes = {
        name: pd.CategoricalDtype(column.cat.categories.union(second[name].cat.categories))
        if name in second and isinstance(column.dtype, pd.CategoricalDtype)
        else column.dtype
        for name, column in first.items()
    }
    parts = [frame.reindex(columns=first.columns).astype(dtypes) for frame in (first, second)]
    return pd.concat(parts, ignore_index=True)


def distinct_rows(frame: pd.DataFrame, names: Sequence[str]) -> tuple[Array, list[tuple[Any, ...]]]:
    """Codes into the distinct rows of these columns, and those rows, with None for null."""
    factorized = [pd.factorize(frame[name]) for name in names]
    codes, distinct = combinations(*(codes for codes, _ in factorized))
    values = [[*np.asarray(uniques, object).tolist(), None] for _, uniques in factorized]
    return codes, [tuple(v[code] for v, code in zip(values, row, strict=True)) for row in distinct]


def derived(
    frame: pd.DataFrame, names: Sequence[str], derive: Callable[..., Any]
) -> pd.Series[Any]:
    """A categorical column, worked out once for each distinct row of some others."""
    codes, distinct = distinct_rows(frame, names)
    results = pd.Categorical(pd.array([derive(*row) for row in distinct], object))
    return pd.Series(results.take(codes), frame.index)


def heaviest(frame: pd.DataFrame, name: str, weight: str = "time_ns") -> Any:
    """The value of a column that has the most weight, or None."""
    totals = frame.groupby(name, observed=True)[weight].sum()
    return totals.idxmax() if len(totals) else None
