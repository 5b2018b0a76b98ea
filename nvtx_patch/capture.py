"""Everything that one capture installs."""

from __future__ import annotations

import gc
import os
from typing import Any

import torch

from pyprof.markers import Kind
from pyprof.nvtx_patch import (
    backward,
    custom_operators,
    data_loading,
    fused_inference,
    modules,
    optimizers,
)
from pyprof.nvtx_patch.function_mode import OperatorMode
from pyprof.nvtx_patch.interception import forget_warnings, shielded
from pyprof.nvtx_patch.patches import Patches
from pyprof.nvtx_patch.recorder import Recorder
from pyprof.nvtx_patch.sink import Sink


class Capture:
    def __init__(self, sink: Sink) -> None:
        forget_warnings()
        patches = self._patches = Patches()
        recorder = self._recorder = Recorder(sink)
        mode = OperatorMode(recorder)
        live_modules, live_optimizers = _live_instances(torch.nn.Module, torch.optim.Optimizer)
        # Each part leans on torch's internals, and one that a release breaks spares the others.
        shielded(_describe_process, recorder)
        shielded(modules.install, patches, recorder, mode, live_modules)
        shielded(backward.install, patches, recorder, mode)
        shielded(custom_operators.install, patches, recorder)
        shielded(optimizers.install, patches, recorder, live_optimizers)
        shielded(data_loading.install, patches, recorder)
        shielded(fused_inference.install, patches, mode)
        shielded(mode.attach)
        patches.on_undo(mode.detach)

    def wrap(self, owner: object, name: str) -> None:
        shielded(custom_operators.wrap, self._patches, self._recorder, owner, name)

    def stop(self) -> None:
        # A wrapper that the program has kept a reference to only passes calls on from now.
        self._recorder.active = False
        self._patches.undo()


def _live_instances(*classes: type) -> list[list[Any]]:
    found = [thing for thing in gc.get_objects() if issubclass(type(thing), classes)]
    return [[thing for thing in found if isinstance(thing, kind)] for kind in classes]


def _describe_process(recorder: Recorder) -> None:
    attrs: dict[str, Any] = {"torch": str(torch.__version__), "cwd": os.getcwd()}
    for name in ("rank", "world_size"):
        if (value := os.environ.get(name.upper(), "")).isdecimal():
            attrs[name] = int(value)
    recorder.mark(Kind.PROCESS, tuple(attrs.items()))
