"""Columns of NumPy arrays, and the few primitives that all of correlation is written in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyprof.tables.arrays import from_numpy, to_numpy

Array = NDArray[Any]
Rows = dict[str, Array]

# Stands for "none" in an index or id column. Arrays that such a column indexes end with one extra
# element, which NumPy's negative indexing then picks.
NONE = -1

T = TypeVar("T", bound=Hashable)


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def take(rows: Rows, which: Array | slice) -> Rows:
    if isinstance(which, np.ndarray) and which.dtype == bool:
        if which.all():
            return dict(rows)
        which = np.flatnonzero(which)
    return {name: column[which] for name, column in rows.items()}


def concat(parts: Iterable[Rows]) -> Rows:
    blocks = list(parts)
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def empty(layout: Mapping[str, type]) -> Rows:
    return {name: np.empty(0, dtype) for name, dtype in layout.items()}


def padded(column: Array, missing: int = NONE) -> Array:
    """``column`` with the extra element that NONE picks."""
    return np.append(column, np.array(missing, column.dtype))


def factorize(values: Array) -> tuple[Array, Array]:
    """Codes into the distinct values, and those values. It hashes, where np.unique would sort."""
    encoded = from_numpy(values.astype(np.int64, copy=False)).dictionary_encode()
    return to_numpy(encoded.indices), to_numpy(encoded.dictionary)


def group_codes(*columns: Array) -> Array:
    """A code from 0 for each distinct row of some integer columns, in order of first appearance."""
    key = np.zeros(len(columns[0]), np.int64)
    room = 1
    for column in columns if len(key) else ():
        low = int(column.min())
        width = int(column.max()) - low + 1
        if room * width >= 2**62:
            key, seen = factorize(key)
            column, values = factorize(column)
            key, room, low, width = key.astype(np.int64), len(seen), 0, len(values)
        if width > 1:
            key = key * width + (column.astype(np.int64, copy=False) - low)
            room *= width
    return factorize(key)[0]


def combinations(*columns: Array) -> tuple[Array, list[tuple[int, ...]]]:
    """Codes into the distinct rows of some integer columns, and those rows."""
    codes = group_codes(*columns)
    example = np.empty(int(codes.max(initial=NONE)) + 1, np.intp)
    example[codes] = np.arange(len(codes))
    return codes, list(zip(*(column[example].tolist() for column in columns), strict=True))


def map_distinct(function: Callable[..., int], *columns: Array) -> Array:
    """``function`` of each row, called once per distinct row."""
    codes, distinct = combinations(*columns)
    return np.array([function(*row) for row in distinct], np.int64)[codes]


class Interner(Generic[T]):
    """Gives each distinct value a small id, for the life of one parse."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._ids: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        known = self._ids.get(value)
        if known is None:
            known = self._ids[value] = len(self.values)
            self.values.append(value)
        return known

    def __getitem__(self, identifier: int) -> T:
        return self.values[identifier]

    def get(self, identifier: int) -> T | None:
        return None if identifier == NONE else self.values[identifier]
