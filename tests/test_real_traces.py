"""Real GPU traces against their published figures and answer keys."""

from functools import cache

import pandas as pd
import pytest

import pyprof
from pyprof.errors import EmptyCaptureError

load = cache(pyprof.load)

# As `nsys stats -r cuda_gpu_kern_sum` gives them.
KERNELS = {
    "a100-emit-nvtx-shapes-train": (3_655, 148_043_935),
    "a100-emit-nvtx-mnist-amp": (10_348, 290_620_115),
    "a100-mnist-no-nvtx": (9_345, 382_295_568),
    "a100-pyprof-markers-conv": (328, 4_140_952),
    "h100-2proc-nccl-flash-emit-nvtx": (4_010, 535_200_650),
    "h100-2proc-emit-nvtx-slice": (3_442, 44_829_522),
    "a5000-cuda-graph-mamba": (19_317, 7_630_958_375),
    "rtx3060-cuda-graph-tiny": (3, 3_840),
    "rtx4090-wsl-fp16-module-ranges": (2_810, 95_041_668),
    "rtx5000ada-windows": (4_485, 34_869_183),
}
WITH_KEYS = [name for name in KERNELS if "emit-nvtx" in name]


def count_of(trace, kind):
    return trace.diagnostics.query("kind == @kind")["count"].sum()


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_is_there_once_in_order(traces, name):
    kernels = load(traces / f"{name}.sqlite").kernels
    assert (len(kernels), kernels.duration_ns.sum()) == KERNELS[name]
    assert kernels.start_ns.is_monotonic_increasing
    assert not kernels.kernel.isin(["Kernel", "Kernel2", ""]).any()


@pytest.mark.parametrize("name", WITH_KEYS)
def test_answer_key(traces, name):
    trace = load(traces / f"{name}.sqlite")
    key = pd.read_csv(traces / "expected" / f"{name}.csv.gz", dtype={"forward_start_ns": "Int64"})
    identity = ["pid", "correlation_id", "start_ns", "duration_ns"]
    both = key.merge(trace.kernels, on=identity, suffixes=("_key", ""), validate="1:1")
    assert len(both) == len(key) == len(trace.kernels)
    assert (both.launch_ns.notna() == (both.launched == 1)).all()
    assert ((both.phase == "backward") == both.node_key.notna()).all()
    for column in ("op", "node", "forward_op"):
        judged = both[both[f"{column}_key"].notna()]
        assert list(judged[column]) == list(judged[f"{column}_key"])
    paired = both[both.forward_start_ns.notna()]
    starts = trace.ops.start_ns.iloc[paired.forward_op_id.to_numpy(int)]
    assert list(starts) == list(paired.forward_start_ns)


def test_a_range_around_backward_owns_the_autograd_threads_kernels(traces):
    kernels = load(traces / "a100-emit-nvtx-shapes-train.sqlite").kernels
    owned = kernels[kernels.ranges.str.contains("backward pass", na=False)]
    assert (len(owned), owned.duration_ns.sum()) == (1_238, 91_969_099)


def test_bmm_flops_in_both_tables(traces):
    trace = load(traces / "a100-emit-nvtx-shapes-train.sqlite")
    calls = trace.ops[trace.ops.op == "bmm"]
    assert (len(calls), calls.flops.sum()) == (327, 1_601_905_360_896)
    assert trace.kernels[trace.kernels.op == "bmm"].flops.sum() == 1_601_905_360_896
    assert not trace.kernels.tensor_core.any()
    assert trace.kernels[trace.kernels.op == "bmm"].tensor_core_eligible.all()


@pytest.mark.parametrize("name", WITH_KEYS)
def test_operators_hold_the_time_of_their_kernels(traces, name):
    trace = load(traces / f"{name}.sqlite")
    ops, kernels = trace.ops, trace.kernels
    attributed = kernels[kernels.op_id.notna()].duration_ns.sum()
    assert list(ops.op_id) == list(range(len(ops)))
    assert ops.gpu_self_ns.sum() == ops[ops.parent_id.isna()].gpu_time_ns.sum() == attributed


@pytest.mark.parametrize(
    ("name", "missing"),
    [("h100-2proc-nccl-flash-emit-nvtx", 24), ("h100-2proc-emit-nvtx-slice", 1_810)],
)
def test_kernels_without_a_launch_are_counted(traces, name, missing):
    trace = load(traces / f"{name}.sqlite")
    assert count_of(trace, "kernel_without_launch") == missing
    assert set(trace.kernels["rank"]) == {0, 1}


def test_whole_graph_replays_are_work(traces):
    trace = load(traces / "a5000-cuda-graph-mamba.sqlite")
    assert (len(trace.graph_replays), trace.graph_replays.duration_ns.sum()) == (394, 6_150_218_168)
    assert "--cuda-graph-trace=node" in " ".join(trace.diagnostics.message)


def test_training_steps_come_from_the_optimizer(traces):
    steps = load(traces / "a100-emit-nvtx-mnist-amp.sqlite").steps
    assert (steps.kind == "training").sum() == 59


def test_other_makers_adapters_are_not_taken_for_the_gpu(traces):
    (name,) = load(traces / "rtx5000ada-windows.sqlite").devices.name
    assert "RTX 5000 Ada" in name


def test_a_failed_capture_says_what_to_try(traces):
    with pytest.raises(EmptyCaptureError, match=r"(?s)No CUDA events collected.*-t cuda,nvtx"):
        pyprof.load(traces / "rtx4070ti-no-kernels.sqlite")
