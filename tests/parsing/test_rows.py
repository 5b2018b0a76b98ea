"""The base class of all typed rows."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from pyprof.tables.rows import NONE, Int8s, Int32s, Int64s, Rows, all_none, constant


@dataclass(frozen=True)
class Inner(Rows):
    code: Int8s


@dataclass(frozen=True)
class Outer(Rows):
    time: Int64s
    inner: Inner
    size: Int32s = field(default_factory=all_none)


def listed(rows):
    return list(zip(rows.time.tolist(), rows.inner.code.tolist(), rows.size.tolist(), strict=True))


def dtypes(rows):
    return rows.time.dtype, rows.inner.code.dtype, rows.size.dtype


ROWS = Outer(np.array([10, 20, 30], np.int16), Inner(np.array([1, 2, 3])), constant(7))


def test_columns_get_their_declared_types_also_when_there_are_no_rows():
    for rows in (ROWS, Outer.empty(), Outer.concat([]), ROWS.take(slice(0))):
        assert dtypes(rows) == (np.int64, np.int8, np.int32)
    assert listed(Outer(np.array([5]), Inner(np.array([6])))) == [(5, 6, -1)]


def test_rows_stay_together():
    assert listed(ROWS.take(np.array([False, True, True]))) == [(20, 2, 7), (30, 3, 7)]
    assert listed(ROWS.take_or_none(np.array([2, NONE]))) == [(30, 3, 7), (-1, -1, -1)]
    both = Outer.concat([ROWS.take(np.array([2])), ROWS.take(slice(1))])
    assert listed(both) == [(30, 3, 7), (10, 1, 7)]


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match=r"Outer\.inner has 1 of 2 rows"):
        Outer(np.array([1, 2]), Inner(np.array([1])))
