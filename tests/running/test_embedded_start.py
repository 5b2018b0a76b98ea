"""When the embedded recorder starts torch's profiler, and with it CUDA's driver."""

import os

import pytest
import torch

import pyprof
from pyprof.nvtx_patch import session
from pyprof.nvtx_patch.sinks import late_start
from pyprof.nvtx_patch.sinks.embedded import EmbeddedSink
from tests.cuda.device import require_device


@pytest.fixture
def trace(tmp_path, monkeypatch):
    """As at `import torch` under `pyprof run`, on a machine with a driver."""
    monkeypatch.setattr(late_start, "has_cuda_driver", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    session.start(EmbeddedSink(tmp_path / "t.json", False, starts_late=True))
    yield tmp_path / "t.json"
    pyprof.shutdown()


def test_operators_alone_start_it_in_the_end(trace, monkeypatch):
    monkeypatch.setattr(late_start, "MOST_MARKERS_HELD", 20)
    for _ in range(30):
        torch.ones(1)
    pyprof.shutdown()
    assert 10 <= len(pyprof.load(trace).ops) < 30


def test_a_choice_of_gpus_that_comes_too_late_is_reported(trace):
    torch.nn.Identity()(torch.ones(1))
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    with pytest.warns(RuntimeWarning, match="CUDA_VISIBLE_DEVICES changed after"):
        pyprof.shutdown()


@pytest.mark.slow
def test_it_waits_for_the_programs_first_use_of_cuda(tmp_path):
    (tmp_path / "job.py").write_text("""
import os, torch
torch.manual_seed(0)
device, constant = torch.device("cuda"), torch.zeros(3)
assert not torch.autograd._profiler_enabled() and not torch.cuda.is_initialized()
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
torch.ones(8, device=device).sin()
""")
    command = ["pyprof", "run", "--recorder", "embedded", "-o", "out", "job.py"]
    done = require_device().succeed(*command, cwd=tmp_path)
    assert "pyprof: CUDA_VISIBLE_DEVICES" not in done.stderr
    assert list(pyprof.load(tmp_path / "out").kernels.op) == ["ones", "sin"]


@pytest.mark.parametrize(("cuda", "is_kept"), [("11.8", True), ("12.4", True), ("12.10", False)])
def test_cupti_is_not_torn_down_before_cuda_12_6(tmp_path, monkeypatch, cuda, is_kept):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(os, "environ", {})
    with pyprof.record(tmp_path / "t.json"):
        pass
    expected = {"DISABLE_CUPTI_LAZY_REINIT": "1", "TEARDOWN_CUPTI": "0"}
    assert os.environ == (expected if is_kept else {})
