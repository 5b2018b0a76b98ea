"""nsys's global ids. From the top: hardware 8 bits, virtual machine 8, process 24, thread 24."""

from __future__ import annotations

from pyprof.parsers.raw.threads import thread_key
from pyprof.tables.rows import Array

PID_MASK = 0xFFFFFF


def process_key_of(global_id: Array) -> Array:
    """The pid, with the virtual machine's id above it to keep equal pids apart."""
    process: Array = (global_id >> 24) & 0x7FFFFFFF
    return process


def thread_key_of(global_id: Array) -> Array:
    return thread_key(process_key_of(global_id), global_id & 0xFFFFFF)
