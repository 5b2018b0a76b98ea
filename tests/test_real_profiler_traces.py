"""Real torch.profiler traces, judged by a plain reading of their JSON."""

import gzip
import json
from decimal import Decimal
from functools import cache

import pytest

import pyprof

KERNELS = {
    "h100nvl-train-modules": 384,
    "v100-conv-fwdbwd-flows": 4_350,
    "v100-resnet50-2021": 8_772,
    "b200-eager-inference": 768,
}


@cache
def read(traces, name):
    path = traces / f"kineto-{name}.pt.trace.json.gz"
    with gzip.open(path) as file:
        return pyprof.load(path), json.load(file, parse_float=Decimal)["traceEvents"]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_counts_and_times(traces, name):
    trace, events = read(traces, name)
    durations = [e["dur"] * 1000 for e in events if e.get("cat") in ("kernel", "Kernel")]
    assert len(trace.kernels) == KERNELS[name]
    assert trace.kernels.duration_ns.sum() == sum(durations)


@pytest.mark.parametrize("name", ["h100nvl-train-modules", "v100-resnet50-2021"])
def test_operators_agree_with_the_traces_own_external_ids(traces, name):
    trace, events = read(traces, name)
    by_id = {
        e["args"]["External id"]: e["name"]
        for e in events
        if e.get("cat") in ("cpu_op", "Operator")
    }
    stated = {
        e["args"]["correlation"]: by_id[e["args"].get("External id") or e["args"]["external id"]]
        for e in events
        if e.get("cat") in ("kernel", "Kernel")
    }
    kernels = trace.kernels
    assert list(kernels.op) == [stated[key].rpartition("::")[2] for key in kernels.correlation_id]


@pytest.mark.parametrize("name", ["h100nvl-train-modules", "v100-conv-fwdbwd-flows"])
def test_pairs_agree_with_the_traces_own_links(traces, name):
    trace, events = read(traces, name)
    ends = {(e["id"], e["ph"]): int(e["ts"] * 1000) for e in events if e.get("cat") == "fwdbwd"}
    nodes = trace.ops[(trace.ops.phase == "backward") & trace.ops.parent_id.isna()]
    links = [(time, ends[key, "f"]) for (key, end), time in ends.items() if end == "s"]
    assert len(links) >= 100
    for forward_ns, backward_ns in links:
        node = nodes.iloc[nodes.start_ns.searchsorted(backward_ns, side="right") - 1]
        assert trace.ops.start_ns.iloc[node.forward_op_id] == forward_ns


def test_modules_shapes_dtypes_and_stacks(traces):
    kernels = read(traces, "h100nvl-train-modules")[0].kernels
    first = kernels[(kernels.layer == "SimpleNet.Linear_0") & (kernels.op == "addmm")].iloc[0]
    assert json.loads(first.input_shapes) == [[512], [128, 784], [784, 512]]
    assert json.loads(first.input_dtypes) == ["float32"] * 3
    assert (first.file, first.layer_type) == ("simplenet.py", "Linear")
    shared = kernels[kernels.cost_op_id == first.cost_op_id]
    assert shared.flops.sum() == 2 * 128 * 784 * 512
    assert "backward" in set(kernels[kernels.layer == "SimpleNet.Linear_0"].phase)


def test_the_categories_of_2021(traces):
    trace = read(traces, "v100-resnet50-2021")[0]
    assert len(trace.steps) == 6
    convolutions = trace.kernels[trace.kernels.node == "CudnnConvolutionBackward"]
    assert set(convolutions.forward_op) == {"cudnn_convolution"}
    assert set(convolutions.file) == {"resnet50_profiler_api.py"}


def test_a_collectives_kind_and_size(traces):
    kernels = read(traces, "b200-eager-inference")[0].kernels
    params = json.loads(kernels[kernels.op == "record_param_comms"].params.iloc[0])
    expected = {"collective": "all_gather", "bytes": 201_088 * 2, "group_size": 8}
    assert expected.items() <= params.items()
