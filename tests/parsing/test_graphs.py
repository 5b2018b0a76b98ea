"""CUDA graphs recorded node by node. The input is constructed, for want of a real trace."""

from pyprof.markers import TensorSpec
from tests.support.exports import GEMM, POINTWISE, global_id, oddities, values


def node_event(export, time, node, original=None):
    row = {"start": time, "end": time, "globalTid": global_id(1, 1), "graphNodeId": node}
    export.insert("CUDA_GRAPH_NODE_EVENTS", **row, originalGraphNodeId=original)


def capture_and_replay(export):
    x, w = TensorSpec((2, 3), "float32"), TensorSpec((5, 3), "float32")
    export.marker(0, 90, "window", attrs={"graph": True})
    export.marker(5, 45, "module", "Net.fc")
    export.marker(10, 40, "op", "linear", args=(x, w))
    export.marker(50, 80, "op", "relu", args=(x,))
    for time, node in ((20, 1), (60, 2)):
        export.call(time - 1)
        node_event(export, time, node)
        node_event(export, 100, node + 10, original=node)  # instantiated
        node_event(export, 110, node + 20, original=node + 10)  # and cloned
    export.marker(900, 9000, "window")
    for time in (1000, 2000):
        export.range(time, time + 50, f"replay {time}")
        launch = export.call(time + 10, "cudaGraphLaunch_v10000")
        for offset, (name, node) in enumerate(((GEMM, 21), (POINTWISE, 22), (POINTWISE, 99))):
            export.kernel(time + 100 + 10 * offset, 5, launch, name, node=node)


def test_each_replayed_kernel_goes_to_the_operator_that_captured_it(export):
    capture_and_replay(export)
    trace = export.load(step_range="replay *")
    assert values(trace.kernels.op) == ["linear", "relu", None] * 2
    assert values(trace.kernels.layer) == ["Net.fc", None, None] * 2
    assert values(trace.kernels.flops)[::3] == [60, 60]
    assert values(trace.kernels.step) == [0, 0, 0, 1, 1, 1]
    assert values(trace.kernels.ranges) == ["replay 1000"] * 3 + ["replay 2000"] * 3
    assert oddities(trace)["graph_node_without_capture"] == 2


def test_a_whole_graph_replay_is_work_with_a_hint(export):
    export.range(0, 50, "decode")
    export.replay(100, 700, export.call(10, "cudaGraphLaunch_v10000"))
    trace = export.load()
    assert (values(trace.graph_replays.duration_ns), len(trace.kernels)) == ([700], 0)
    assert values(trace.graph_replays.ranges) == ["decode"]
    assert "--cuda-graph-trace=node" in trace.diagnostics.message.iloc[0]
