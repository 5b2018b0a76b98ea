"""The registry of formats."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import pyprof
from pyprof.parsers.opening import formats
from pyprof.parsers.raw.details import KernelDetail
from pyprof.parsers.raw.events import Work, WorkKind
from pyprof.parsers.readers.trace_format import TraceFormat
from pyprof.tables.rows import constant


@pytest.mark.parametrize(
    "name",
    ["a.sqlite", "a.nsys-rep", "a.qdrep.xz", "a.nvvp.bz2", "w.1.pt.trace.json.gz", "a.sqlite.zst"],
)
def test_the_names_that_recorders_give(name):
    assert formats.has_trace_name(Path(name))


@pytest.mark.parametrize("name", ["config.json", "trace.json", "a.gz", "a.sqlite.bak", "sqlite"])
def test_other_names(name):
    assert not formats.has_trace_name(Path(name))


def read_times(file, raw, progress):
    """A made-up format: a signature, then each kernel's start and end."""
    start, end = np.array(file.path.read_text().split()[1:], int).reshape(-1, 2).T
    detail = constant(raw.details(KernelDetail("my_kernel")))
    raw.format = "times"
    raw.add_work(Work(start=start, end=end, kind=constant(WorkKind.KERNEL), detail=detail))


def test_a_new_format_is_one_entry(tmp_path, monkeypatch):
    times = TraceFormat(
        suffixes=(".times",),
        has_signature=lambda head: head.startswith(b"TIMES"),
        accepts=lambda file: file.head.startswith(b"TIMES"),
        read=read_times,
    )
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, times))
    path = tmp_path / "run.times.gz"
    path.write_bytes(gzip.compress(b"TIMES 10 15 20 27"))
    assert formats.has_trace_name(path)
    assert formats.looks_like_trace(path)
    assert list(pyprof.load(path).kernels.duration_ns) == [5, 7]
