"""Damaged, oversized and mischievous traces end in a result or a clear error."""

import contextlib
import csv
import gzip
import io
import json
import random
import resource
import signal
import sqlite3
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyprof
from pyprof.compat.nvidia_pyprof.dict_reader import read_entries
from pyprof.compat.nvidia_pyprof.outputs import COLUMNS, table_lines
from pyprof.errors import InputError, PyprofError
from pyprof.parsers.dialects import Labeller
from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.tables.schema import TABLES
from tests.parsing.test_dialects import CONVOLUTION
from tests.parsing.test_graphs import capture_and_replay
from tests.support.commands import BIN, run, succeed

ODD_VALUES = [None, -1, 0, 2**63 - 1, -(2**63), 2**40, 1.5, "", "text", "é" * 50]
ODD_JSON = [*ODD_VALUES, [], {}, [[1, "a"], None], True, 10**40, 1e300, "\ud800", [[-5, 2**70]]]


def read_whole(path):
    """Whether it could be read. Any exception but our own fails the test."""
    try:
        trace = pyprof.load(path)
        return all(getattr(trace, name) is not None for name in TABLES)
    except PyprofError as error:
        assert error.hint
        return False


@pytest.fixture
def sample(export):
    capture_and_replay(export)
    export.range(1100, 1150, "aten::mm, seq = 1, op_id = 2, sizes = [[2, 3], [3, 5]]")
    export.range(1160, 1190, CONVOLUTION)
    export.node(1200, 1300, "MmBackward0", seq=1)
    export.range(1400, 1500, "Optimizer.step#SGD.step")
    export.launch(1210, tid=2)
    export.copy(1600, 5, export.call(1550, "cudaMemcpy"), 64)
    export.insert("ANALYSIS_DETAILS", duration=9000, startTime=10**12)
    export.insert("TARGET_INFO_SESSION_START_TIME", utcEpochNs=10**18)
    return export.save()


def fuzz_cells(source, path, rounds):
    dice, outcomes = random.Random(1), set()
    for _ in range(rounds):
        path.write_bytes(source.read_bytes())
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("pragma synchronous = off")
            tables = [name for (name,) in db.execute("select tbl_name from sqlite_master")]
            tables = [t for t in tables if db.execute(f"select 1 from {t}").fetchone()]
            for table in dice.sample(tables, 2):
                column = dice.choice([row[1] for row in db.execute(f"pragma table_info({table})")])
                change = f'update {table} set "{column}" = ? where rowid % 3 = {dice.randrange(3)}'
                with contextlib.suppress(sqlite3.IntegrityError):
                    db.execute(change, (dice.choice(ODD_VALUES),))
            db.commit()
        outcomes.add(read_whole(path))
    return outcomes


def test_odd_cells_in_an_export(sample, tmp_path):
    assert fuzz_cells(sample, tmp_path / "fuzzed", 100) == {True, False}


def test_odd_cells_in_an_nvprof_database(traces, tmp_path):
    assert True in fuzz_cells(traces / "v100-nvprof-pyprof-lm.sql", tmp_path / "fuzzed", 40)


def test_flipped_bytes(sample, tmp_path):
    succeed("pyprof-parse", sample, "-o", tmp_path / "k.parquet")
    dice, outcomes = random.Random(2), set()
    for whole in (sample.read_bytes(), (tmp_path / "k.parquet").read_bytes()):
        filled = [position for position, byte in enumerate(whole) if byte]
        for _ in range(60):
            data = bytearray(whole)
            for position in dice.sample(filled, 3):
                data[position] = dice.randrange(256)
            (tmp_path / "fuzzed").write_bytes(data)
            outcomes.add(read_whole(tmp_path / "fuzzed"))
    assert outcomes == {True, False}


def test_odd_values_in_a_profiler_trace(tmp_path):
    def event(category, name, start, **args):
        times = {"ts": start, "dur": 50.5 - start}
        return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, **times, "args": args}

    shapes = {"Input Dims": [[2, 3], [3, 5], []], "Input type": ["float", "float", "Scalar"]}
    collective = {"Collective name": "allreduce", "In msg nelems": 4, "dtype": "Float"}
    events = [
        event("python_function", "nn.Module: Net_0", 1),
        event("python_function", "a.py(3): f", 2),
        event("user_annotation", "pyprof#0#4", 2),
        event("cpu_op", "record_param_comms", 3, **collective, **{"Group size": 2}),
        event("cpu_op", "aten::mm", 4, **shapes, **{"Concrete Inputs": ["", "", "[1]"]}),
        event("cuda_runtime", "cudaLaunchKernel", 5, correlation=1),
        event("kernel", "gemm", 6, correlation=1, device=0, stream=7, grid=[1, 1, 1]),
        event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 7, bytes=4),
    ]
    header = {"deviceProperties": [{"id": 0, "numSms": 4}], "distributedInfo": {"rank": 1}}
    whole = json.dumps({**header, "pyprof": [""], "baseTimeNanoseconds": 1, "traceEvents": events})
    dice, outcomes = random.Random(3), set()
    for _ in range(120):
        trace = json.loads(whole)
        holders = [trace, trace["deviceProperties"][0], *trace["traceEvents"]]
        holders += [event["args"] for event in trace["traceEvents"] if event["args"]]
        for holder in dice.sample(holders, 3):
            holder[dice.choice(list(holder))] = dice.choice(ODD_JSON)
        text = json.dumps(trace)
        (tmp_path / "fuzzed").write_text(text[: dice.randrange(len(text) * 8)])
        outcomes.add(read_whole(tmp_path / "fuzzed"))
    assert outcomes == {True, False}


PIECES = [*"[]{}(),:'\"\\-19 ", "pyprof/1 {", '"k":"op"', '"a":', '"t":', "{'op':", "'args':"]
PIECES += [", seq = ", ", sizes = [", "'kDuration':", "'marker':", "'shape':", "layer:", "None"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_a_label_and_any_dict_line_a_row_or_an_error(text):
    assert Labeller(Diagnostics()).label(text).kind is not None
    line = "{'kDuration': 1, 'marker': [" + repr(text) + "], 'seqId': " + text + "}"
    with contextlib.suppress(InputError):
        assert len(list(table_lines(read_entries([line], "input"), list(COLUMNS), True, 0))) == 2


def capped(**limits):
    def apply():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        for name, amount in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (amount, amount))

    return apply


def parse_under_memory_cap(path):
    return run("pyprof-parse", path, preexec_fn=capped(DATA=2 * 2**30, CPU=60))


def test_the_limit_on_nesting(export):
    for depth in range(5000):
        export.range(depth, 20_000 - depth, "aten::add, op_id = 1")
    assert "nest more than 4,096 deep" in parse_under_memory_cap(export.save()).stderr


def test_the_limit_on_a_marker(export):
    export.range(0, 50, "{'op': " + "[" * 5_000_000)
    export.launch(10)
    assert "malformed or too long" in parse_under_memory_cap(export.save()).stderr


@pytest.mark.parametrize(
    ("megabytes", "message"), [(4000, "unpacks to more than 200 times"), (200, "longer than 64 MB")]
)
def test_the_limits_on_unpacked_size(tmp_path, megabytes, message):
    bomb = gzip.compress(b'{"traceEvents": ["') + gzip.compress(b"a" * 2**20) * megabytes
    (tmp_path / "bomb").write_bytes(bomb[: 10**6] if megabytes > 1000 else bomb)
    assert message in parse_under_memory_cap(tmp_path / "bomb").stderr


@pytest.mark.parametrize("output", ["k.csv", "k.parquet", "saved/"])
def test_a_full_disk_leaves_nothing_half_written(sample, tmp_path, output):
    folder = tmp_path / "out"
    folder.mkdir()
    done = run("pyprof-parse", sample, "-o", f"{folder}/{output}", preexec_fn=capped(FSIZE=600))
    assert done.returncode == 6
    assert done.stderr.startswith("error: Cannot write")
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_a_kill_leaves_the_earlier_output(traces, tmp_path):
    output = tmp_path / "k.csv"
    output.write_text("earlier result")
    command = [BIN / "pyprof-parse", traces / "a100-emit-nvtx-mnist-amp.sqlite", "-o", output]
    # With the operators going to a pipe that nobody reads, it is certain to be in mid-write.
    with subprocess.Popen([*command, "--ops", "-"], stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.kill()
    assert output.read_text() == "earlier result"
    assert list(tmp_path.iterdir()) == [output]


def test_text_stays_text(export):
    export.range(0, 50, '=HYPERLINK("x")')
    export.range(60, 90, " @SUM(1)\r")
    export.launch(10, "\x1b[2J\x9b31m[bold]red\u202e")
    export.launch(70, "-2+3")
    printed = succeed("pyprof-parse", export.save(), "-o", "-").stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["ranges"] for row in rows] == ['\'=HYPERLINK("x")', "' @SUM(1)\\r"]
    assert rows[1]["kernel_name"] == "'-2+3"
    for shown in (printed, succeed("pyprof-parse", export.path).stdout):
        assert not set(shown) & set("\x1b\x9b\u202e")
