"""`pyprof-parse` as a user meets it: outputs, messages and bad input."""

import io
import os
import pty
import sqlite3
import subprocess

import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.support.commands import BIN, answer, call, run, succeed
from tests.support.environment import record


@pytest.fixture
def trace(export):
    export.range(0, 50, "aten::mm, seq = 0, op_id = 1, sizes = [[2, 3], [3, 5]]")
    export.launch(10, duration=75)
    export.launch(100, duration=25)
    return export.save()


def test_parquet_and_csv_hold_the_same(trace, tmp_path):
    done = succeed("pyprof-parse", trace, "-o", tmp_path / "k.parquet", "--ops", tmp_path / "o.csv")
    assert done.stdout == ""
    assert "2 kernels" in done.stderr
    assert "75.0% to operators" in done.stderr
    assert pq.read_schema(tmp_path / "k.parquet").metadata[b"pyprof.schema_version"] == b"1"
    stored = pd.read_parquet(tmp_path / "k.parquet")
    printed = pd.read_csv(io.StringIO(answer("pyprof", "parse", trace, "-o", "-").stdout))
    assert list(stored.columns) == list(printed.columns)
    assert list(stored.duration_ns) == list(printed.duration_ns) == [75, 25]
    assert list(pd.read_csv(tmp_path / "o.csv").flops) == [60]


def test_without_an_output_it_prints_the_top_kernels(trace):
    lines = answer("pyprof-parse", trace).stdout.splitlines()
    assert lines[1].split()[:6] == ["75", "ns", "75.0%", "1", "ampere_sgemm_128x64_nn", "mm"]


def test_operators_without_gpu_work_are_a_valid_trace(export, tmp_path):
    export.range(0, 50, "aten::relu, op_id = 1")
    kernels, ops = tmp_path / "k.parquet", tmp_path / "o.parquet"
    done = answer("pyprof-parse", export.save(), "-o", kernels, "--ops", ops)
    assert "no GPU work" in done.stderr
    assert (len(pd.read_parquet(kernels)), list(pd.read_parquet(ops).op)) == (0, ["relu"])


def test_a_terminal_gets_a_progress_bar(trace, tmp_path):
    screen, terminal = pty.openpty()
    command = [BIN / "pyprof-parse", trace, "-o", tmp_path / "k.csv"]
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"100%" in os.read(screen, 2**16)


def other_database(path, whole):
    sqlite3.connect(path).execute("create table shopping (item)")


def unfinished_export(path, whole):
    sqlite3.connect(path).execute("create table StringIds (id, value)")


def failed_capture(path, whole):
    path.write_bytes(whole)
    script = "delete from NVTX_EVENTS; delete from CUPTI_ACTIVITY_KIND_KERNEL;"
    sqlite3.connect(path).executescript(script)


BAD_INPUTS = {
    "Not found": lambda path, whole: None,
    "is empty": lambda path, whole: path.touch(),
    "cut short": lambda path, whole: path.write_bytes(whole[: len(whole) // 2]),
    "is damaged": lambda path, whole: path.write_bytes(whole[:200].ljust(len(whole), b"\xff")),
    "is not a trace": lambda path, whole: path.write_text("loss 0.3\n"),
    "but not a trace": other_database,
    "unfinished export": unfinished_export,
    "failed capture": failed_capture,
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_gets_one_message_and_loses_nothing(trace, tmp_path, message):
    bad, output = tmp_path / "bad.sqlite", tmp_path / "k.parquet"
    BAD_INPUTS[message](bad, trace.read_bytes())
    output.write_text("earlier result")
    before = sorted(tmp_path.iterdir())
    done = call("pyprof-parse", bad, "-o", output)
    assert done.returncode in (3, 4)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert (done.stdout, output.read_text()) == ("", "earlier result")
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("output", "message"), [("k.xlsx", ".parquet or .csv"), ("no/such/k.csv", "Cannot write")]
)
def test_a_bad_output_is_refused(trace, tmp_path, output, message):
    done = call("pyprof-parse", trace, "-o", tmp_path / output)
    assert done.returncode
    assert message in done.stderr


@pytest.mark.parametrize("command", [["pyprof-parse"], ["pyprof", "summary"]], ids=" ".join)
def test_the_installed_programs_turn_an_error_into_a_message(tmp_path, command):
    done = run(*command, tmp_path / "absent.sqlite")
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("error: Not found")


@pytest.mark.slow
def test_a_report_is_exported_with_the_users_nsys(nsys, tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import nvtx\nwith nvtx.annotate('aten::relu, op_id = 1'): pass\n")
    record(script, tmp_path / "r")[0].unlink()
    report = (tmp_path / "r.nsys-rep").rename(tmp_path / "100%p done.bin")
    assert "relu" in answer("pyprof-parse", report, env={"PYPROF_NSYS": str(nsys)}).stdout
    assert not list(tmp_path.glob("*.sqlite"))

    missing = call("pyprof-parse", report, env={"PYPROF_NSYS": "/no/such/nsys"})
    assert "nsys was not found" in missing.stderr
    report.write_bytes(report.read_bytes()[:300])
    unreadable = call("pyprof-parse", report, env={"PYPROF_NSYS": str(nsys)})
    assert "newer than this nsys" in unreadable.stderr
    assert "where it was recorded" in unreadable.stderr


def test_imports_stay_light(trace):
    code = f"""
import sys, pyprof
assert not {{"numpy", "torch", "pandas", "pyarrow", "nvtx"}} & set(sys.modules)
print(len(pyprof.load({str(trace)!r}).kernels), "torch" in sys.modules)
"""
    assert succeed("python", "-c", code).stdout.split() == ["2", "False"]
