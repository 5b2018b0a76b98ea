"""Recording a few steps, from inside the program."""

import json
from unittest import mock

import pytest
import torch
from torch import nn

import pyprof
from pyprof.errors import UsageError
from pyprof.markers import Kind
from pyprof.nvtx_patch import session
from tests.capture.memory_sink import MemorySink
from tests.support.environment import record
from tests.support.exports import oddities, values


@pytest.fixture(autouse=True)
def _shut_down():
    yield
    pyprof.shutdown()


def batch_sizes(path):
    calls = pyprof.load(path).ops.query("op == 'linear'")
    return [(call.step, json.loads(call.input_shapes)[0][0]) for call in calls.itertuples()]


def test_a_block_with_steps_marked_by_hand(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2))
    with pyprof.record(tmp_path / "t.json", skip=2, steps=2), torch.no_grad():
        for size in range(1, 7):
            assert torch._C._len_torch_function_stack() == (size in (3, 4))
            model(torch.ones(size, 2))
            model(torch.ones(size, 2))
            pyprof.step()
    assert batch_sizes(tmp_path / "t.json") == [(0, 3), (0, 3), (1, 4), (1, 4)]
    assert set(pyprof.load(tmp_path / "t.json").steps.source) == {"pyprof.step()"}


def test_optimizers_that_take_turns_count_as_one_step(tmp_path):
    models = [nn.Linear(2, 2), nn.Linear(2, 2)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    with pyprof.record(tmp_path / "t.json", skip=2, steps=2):
        for size in range(1, 7):
            for model, optimizer in zip(models, optimizers, strict=True):
                model(torch.ones(size, 2)).sum().backward()
                optimizer.step()
    assert batch_sizes(tmp_path / "t.json") == [(0, 3), (0, 3), (1, 4), (1, 4)]


@pytest.mark.slow
def test_the_scripts_own_start_and_stop_are_a_window(nsys, tmp_path):
    (tmp_path / "job.py").write_text("""
import pyprof, torch
from unittest import mock
runtime = torch.cuda.profiler.cudart = mock.Mock()
torch.cuda.profiler.check_error = lambda result: None
pyprof.init()
model = torch.nn.Linear(2, 2)
for size in range(1, 6):
    if size == 3:
        torch.cuda.profiler.start()
    model(torch.ones(size, 2))
    if size == 4:
        torch.cuda.profiler.stop()
assert runtime().cudaProfilerStart.call_count == runtime().cudaProfilerStop.call_count == 1
""")
    assert batch_sizes(record(tmp_path / "job.py", tmp_path / "report")[0]) == [(0, 3), (1, 4)]


def test_a_graph_captured_before_the_window_is_marked():
    graph = torch.cuda.CUDAGraph
    stubs = {"capture_begin": lambda self: None, "capture_end": lambda self: None}
    with mock.patch.multiple(graph, **stubs):
        session.start(sink := MemorySink(), plan=(1, 1))
        torch.ones(1)
        graph.capture_begin(None)
        torch.zeros(1)
        graph.capture_end(None)
        torch.empty(1)
        pyprof.step()
        pyprof.shutdown()
    assert sink.names(Kind.OP) == ["zeros"]
    assert [window.marker.attrs for window in sink.of(Kind.WINDOW)] == [{"graph": True}, {}]


def test_kernels_outside_the_window_are_counted_and_left_out(export):
    export.marker(100, 200, "window")
    for time in (50, 150, 250):
        export.launch(time, delay=500)
    trace = export.load()
    assert values(trace.kernels.launch_ns) == [150]
    assert oddities(trace)["kernel_outside_window"] == 2


def test_without_a_profiler_nothing_is_touched():
    plain_call = nn.Module.__call__
    with pyprof.record():
        pyprof.step()
        assert nn.Module.__call__ is plain_call


def test_an_impossible_window_is_refused():
    with pytest.raises(UsageError, match="at least 1"):
        pyprof.init(steps=0)


def test_a_window_with_no_steps_to_count_says_so_early_and_at_the_end():
    weight = torch.ones(1, requires_grad=True)
    with mock.patch("pyprof.nvtx_patch.capture._has_optimizer", return_value=False):
        session.start(MemorySink(), plan=(0, 3))
    with pytest.warns(RuntimeWarning, match="no step has ended so far"):
        for _ in range(20):
            weight.sum().backward()
    with pytest.warns(RuntimeWarning, match="the whole run was recorded"):
        pyprof.shutdown()
