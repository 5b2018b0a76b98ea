"""Markers as real nsys exports them."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from collections import defaultdict, namedtuple
from pathlib import Path

import pytest

from pyprof.markers import DOMAIN, Kind, decode
from tests.support.environment import record

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("script_under_nsys.py")
Row = namedtuple("Row", "marker payload thread start end")
QUERY = """
    SELECT value, coalesce(int64Value, uint64Value), globalTid, start, end
    FROM NVTX_EVENTS JOIN StringIds ON id = textId
    WHERE domainId IN (SELECT domainId FROM NVTX_EVENTS WHERE eventType = 75 AND text = ?)
    ORDER BY start
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record(SCRIPT, tmp_path_factory.mktemp("capture") / "report")


@pytest.fixture(scope="module")
def rows(recording):
    with contextlib.closing(sqlite3.connect(recording[0])) as export:
        return [Row(decode(text), *rest) for text, *rest in export.execute(QUERY, (DOMAIN,))]


def named(rows, name):
    return [row for row in rows if row.marker.name == name]


def printed(done):
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))


def test_the_program_computes_the_same_and_init_loads_nothing_heavy(recording):
    plain = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, check=True)
    report = printed(recording[1])
    assert report == printed(plain)
    assert (report["loaded"], report["graphs"]) == ([], 1)
    assert "pyprof:" not in recording[1].stdout + recording[1].stderr


def test_payload_zero_is_not_the_same_as_none(rows):
    assert [row.payload for row in named(rows, "sin") + named(rows, "SinBackward0")] == [0, 0]
    assert {row.payload for row in named(rows, "torch::autograd::AccumulateGrad")} == {None}


def test_ranges_are_closed_and_nest(rows):
    open_until = defaultdict(list)
    for row in rows:
        if row.marker.kind in (Kind.PROCESS, Kind.GAP):
            continue
        ends = open_until[row.thread]
        while ends and ends[-1] <= row.start:
            ends.pop()
        assert row.start <= row.end <= (ends[-1] if ends else 10**12), row
        ends.append(row.end)
    assert len(named(rows, "SGD")) == 4


def test_one_process_records_once(rows):
    assert sum(row.marker.kind is Kind.PROCESS for row in rows) == 1
    assert len({row.thread >> 24 for row in rows}) == 1
    assert named(rows, "tanh") == []


def test_threads_keep_their_own_payloads(rows):
    payloads = defaultdict(list)
    for row in named(rows, "linear"):
        if row.marker.args[0].shape == (1, 7):
            payloads[row.thread].append(row.payload)
    # Each call makes two nodes: a transpose and a product.
    assert list(payloads.values()) == [list(range(0, 600, 2))] * 2
