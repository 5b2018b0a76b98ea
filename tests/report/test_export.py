"""The Perfetto export, read back."""

import gzip
import json
from collections import defaultdict
from decimal import Decimal

import pytest

from tests.support.commands import answer, call
from tests.test_real_traces import KERNELS, load


def exported(trace, tmp_path):
    answer("pyprof", "export", trace, "-o", tmp_path / "out.json.gz")
    with gzip.open(tmp_path / "out.json.gz") as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    by_kind = defaultdict(list)
    for event in events:
        by_kind[event["ph"], event.get("cat")].append(event)
    return by_kind


@pytest.mark.parametrize(
    "name", ["a100-emit-nvtx-shapes-train", "h100-2proc-emit-nvtx-slice", "a5000-cuda-graph-mamba"]
)
def test_events_and_totals(traces, tmp_path, name):
    trace, events = load(traces / f"{name}.sqlite"), exported(traces / f"{name}.sqlite", tmp_path)
    kernels = events["X", "kernel"]
    assert (len(kernels), 1000 * sum(event["dur"] for event in kernels)) == KERNELS[name]
    assert len(events["X", "op"]) == len(trace.ops)
    assert len(events["X", "graph_replay"]) == len(trace.graph_replays)
    assert sum(event["args"].get("flops", 0) for event in kernels) == trace.kernels.flops.sum()
    starts = {
        (e["pid"], e["tid"], e["ts"]) for (ph, _), own in events.items() if ph == "X" for e in own
    }
    for arrow in ("launch", "backward"):
        tails, heads = events["s", arrow], events["f", arrow]
        assert [event["id"] for event in tails] == [event["id"] for event in heads]
        assert {(e["pid"], e["tid"], e["ts"]) for e in tails + heads} <= starts


def test_labels_and_arrows(export, tmp_path):
    export.range(0, 9000, 'layer:"fc"\n')
    export.range(1000, 2000, "aten::mm, seq = 0, op_id = 1")
    export.node(10_000, 12_000, "MmBackward0", seq=0)
    export.launch(10_500, duration=1234, tid=2)
    events = exported(export.save(), tmp_path)
    (kernel,), (tail,), (head,) = (
        events["X", "kernel"],
        events["s", "backward"],
        events["f", "backward"],
    )
    assert (kernel["ts"], kernel["dur"]) == (Decimal("10.505"), Decimal("1.234"))
    assert (kernel["args"]["layer"], kernel["args"]["forward_op"]) == ('"fc"\n', "mm")
    assert (tail["ts"], head["ts"]) == (1, 10)


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_mistyped_output_does_not_replace_a_script(export, tmp_path, command):
    export.launch(10)
    (tmp_path / "train.py").write_text("pass")
    assert call("pyprof", command, export.save(), "-o", tmp_path / "train.py").returncode == 2
    assert (tmp_path / "train.py").read_text() == "pass"


def test_an_export_is_not_taken_for_a_trace(export, tmp_path):
    export.launch(0)
    export.load()
    exported(export.path, tmp_path)
    done = call("pyprof", "summary", tmp_path / "out.json.gz")
    assert done.returncode != 0
    assert "is a timeline from `pyprof export`" in done.stderr
