import gc

import pytest
from torch import nn

import pyprof
from pyprof.nvtx_patch.mode import module_call


@pytest.fixture(autouse=True)
def _no_capture_outlives_its_test():
    # Each capture starts by scanning the heap, which is mostly pytest's and torch's own.
    gc.freeze()
    yield
    pyprof.shutdown()
    gc.unfreeze()


@pytest.fixture
def torchs_call(monkeypatch):
    """As in a new process. What an earlier compilation left on ``Module`` is put back afterwards."""
    monkeypatch.setattr(module_call, "_present_call", nn.Module._wrapped_call_impl)
    monkeypatch.setattr(nn.Module, "__call__", nn.Module._wrapped_call_impl)
    yield nn.Module._wrapped_call_impl
    pyprof.shutdown()
