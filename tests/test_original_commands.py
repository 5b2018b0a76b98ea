"""`python -m pyprof.parse` and `python -m pyprof.prof`, against what NVIDIA's PyProf printed."""

import ast
import io

import pandas as pd
import pytest

from tests.support.commands import answer, call, succeed

EXACT = ["Sil(ns)", "Device", "Stream", "Grid", "Block"]
HEADERS = (
    "Idx SeqId AltSeqId TId Layer Trace Direction Sub Module Op Kernel Params Sil(ns) TC Device "
    "Stream Grid Block FLOPs Bytes"
)


def prof(*arguments, **options):
    done = answer("pyprof.prof", "--csv", "-c", "all", *arguments, **options)
    return pd.read_csv(io.StringIO(done.stdout), na_values=["na"])


@pytest.fixture(scope="module")
def original(traces):
    return pd.read_csv(traces / "v100-nvprof-pyprof-lm.csv")


def test_all_160_kernels_agree_with_the_original(traces, original):
    printed = answer("pyprof.parse", traces / "v100-nvprof-pyprof-lm.sql").stdout
    theirs = (traces / "v100-nvprof-pyprof-lm.dict").read_text().splitlines()
    for ours_line, their_line in zip(printed.splitlines(), theirs, strict=True):
        ours, their = ast.literal_eval(ours_line), ast.literal_eval(their_line)
        assert list(ours) == list(their)
        for key in ("kDuration", "device", "stream", "grid", "block", "tid"):
            assert ours[key] == their[key]
    table = prof(input=printed)
    assert list(table.columns) == HEADERS.split()
    pd.testing.assert_frame_equal(table[EXACT], original[EXACT])
    assert (table.Direction[original.Direction == "bprop"] == "bprop").all()
    # The original's mistakes: the seed gradient, and the engine's own sums and accumulation.
    differing = original[table.Direction != original.Direction]
    assert differing.Op.value_counts().to_dict() == {"add_": 16, "sum": 6, "add": 2, "backward": 1}
    linear = (original.Op == "linear") & (original.Direction == "fprop")
    assert list(table.FLOPs[linear]) == list(original.FLOPs[linear])


def test_an_old_dict_file(traces, original):
    table = prof(traces / "v100-nvprof-pyprof-lm.dict")
    pd.testing.assert_frame_equal(table[[*EXACT, "Kernel"]], original[[*EXACT, "Kernel"]])
    for op in ("linear", "mul_"):
        rows = (original.Op == op) & (original.Direction == "fprop")
        assert list(table.FLOPs[rows]) == list(original.FLOPs[rows])


def test_default_columns_width_and_layers(export):
    export.range(0, 90, "layer:net.a")
    export.range(1, 80, "layer:fc")
    export.range(5, 50, "aten::mm, seq = 3, op_id = 1, sizes = [[2, 3], [3, 5]]")
    export.launch(10)
    printed = succeed("python", "-m", "pyprof.parse", export.save()).stdout
    assert succeed("python", "-m", "pyprof.prof", input=printed).stdout.splitlines() == [
        "Idx Direction Sub Module Op Kernel Params Sil(ns)",
        "1 fprop 0 torch mm ampere_sgemm_128x64_nn T=(2,3),T=(3,5) 10",
    ]
    (row,) = prof(input=printed).itertuples()
    assert (row.Layer, row.SeqId, row.FLOPs, row.TC) == ("net.a:fc", 3, 60, 0)
    aligned = answer("pyprof.prof", "-w", "120", input=printed).stdout
    assert len(set(map(len, aligned.splitlines()))) == 1


def test_a_line_of_code_is_refused(tmp_path):
    done = call("pyprof.prof", input="open('ran', 'w')\n", cwd=tmp_path)
    assert "Cannot read line 1" in done.stderr
    assert not list(tmp_path.iterdir())
