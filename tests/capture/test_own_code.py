"""Capture tells its own code from the program's, in whichever of its folders that code is."""

import functools
import importlib
import sys
import types

import torch
from torch import nn

import pyprof
from pyprof.markers import Kind
from pyprof.nvtx_patch.mode import module_call
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches
from tests.capture.memory_sink import capturing


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()


class Net(nn.Module):
    def forward(self, x):
        return Sine.apply(x)


def test_no_stack_has_a_frame_of_capture():
    """Between them, these calls pass through hooks/, mode/ and patching/."""
    extension = types.SimpleNamespace(run=lambda: Net()(torch.ones(1)))
    with capturing() as sink:
        pyprof.wrap(extension, "run")
        extension.run()
    inner = [*sink.of(Kind.MODULE), sink.op("Sine"), sink.op("sin")]
    assert [[(f.file, f.function) for f in event.marker.frames] for event in inner] == [
        [(__file__, "<lambda>")],
        [(__file__, "forward")],
        [(__file__, "forward")],
    ]


def call_that_dynamo_sees():
    module_call.use_stable_call()
    seen = vars(nn.Module)["__call__"]
    module_call.end_stable_call()
    return seen


def test_dynamo_is_not_shown_our_patch_of_module_call(torchs_call):
    with capturing():
        patch = vars(nn.Module)["__call__"]
        assert patch is not torchs_call
        assert call_that_dynamo_sees() is not patch


def test_dynamo_is_shown_anyone_elses_patch(torchs_call):
    nn.Module.__call__ = patch = functools.wraps(torchs_call)(lambda *args: torchs_call(*args))
    assert call_that_dynamo_sees() is patch


def test_a_late_import_runs_only_the_actions_that_are_still_wanted(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    seen, undone, kept = [], Patches(), Patches()
    when_imported(undone, "imported_late", lambda module: seen.append("undone"))
    undone.undo()
    when_imported(kept, "imported_late", lambda module: seen.append(module.value))
    assert "imported_late" not in sys.modules
    module = importlib.import_module("imported_late")
    del sys.modules["imported_late"]
    kept.undo()
    assert seen == [7]
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader
