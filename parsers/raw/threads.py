"""Thread keys: a process's key and a thread id in one integer, so that one sort groups by both.

A process's key is the reader's choice, below 2**31. ``RawTrace.pid`` turns it into the pid.
"""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from pyprof.tables.rows import Array

_TID_BITS = 32
TID_MASK = (1 << _TID_BITS) - 1

Keys = TypeVar("Keys", int, Array)


def thread_key(process: Array, tid: Array) -> Array:
    key: Array = (process.astype(np.int64) << _TID_BITS) | (tid.astype(np.int64) & TID_MASK)
    return key


def one_thread_key(process: int, tid: int) -> int:
    return process << _TID_BITS | tid & TID_MASK


def process_of(thread: Keys) -> Keys:
    """The key of the thread's process. NONE gives NONE."""
    return thread >> _TID_BITS


def tid_of(thread: Array) -> Array:
    tid: Array = thread & TID_MASK
    return tid
