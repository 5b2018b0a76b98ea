"""Everything that one capture installs."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import torch

from pyprof.nvtx_patch import window_hooks
from pyprof.nvtx_patch.hooks import (
    apex,
    backward,
    collectives,
    custom_operators,
    data_loading,
    inductor,
    modules,
    optimizers,
    process,
)
from pyprof.nvtx_patch.hooks.kernel_origins import KernelOrigins
from pyprof.nvtx_patch.hooks.memory import Storages
from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.mode import dynamo, fused_inference, module_call, threads
from pyprof.nvtx_patch.patching.interception import forget_warnings, shielded
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.sinks.embedded import EmbeddedSink
from pyprof.nvtx_patch.sinks.sink import Sink
from pyprof.nvtx_patch.window import Window


class Capture:
    """Outside a window, only what counts steps, opens windows and follows torch.compile stays."""

    shielded = staticmethod(shielded)

    def __init__(self, sink: Sink, abandon: Callable[[], None], memory: bool) -> None:
        forget_warnings()
        self._sink = sink
        patches = self._patches = Patches()
        recorder = self._recorder = Recorder(sink)
        recorder.active = False
        self._mode = dynamo.UnguardedMode(recorder)
        self._origins = KernelOrigins()
        self._marks_memory = memory
        self.storages = Storages(recorder)
        self.window = Window(recorder, self._mark_calls)
        # Each part leans on torch's internals, and one that a release breaks spares the others.
        existing = _live_instances(torch.optim.Optimizer)
        shielded(optimizers.install, patches, recorder, self._mode, existing, self._after_update)
        shielded(window_hooks.install, patches, self.window, sink, abandon, _has_optimizer)
        shielded(dynamo.install, patches, self._mode)
        shielded(self._origins.install, patches)

    def _mark_calls(self) -> Callable[[], None]:
        patches, recorder, mode = Patches(), self._recorder, self._mode
        shielded(process.install, patches, recorder)
        existing = _live_instances(torch.nn.Module)
        with module_call.unpinned():
            names = shielded(modules.install, patches, recorder, mode, existing)
        if names is not None:
            shielded(inductor.install, patches, recorder, mode, self._origins, names)
        shielded(backward.install, patches, recorder, mode)
        shielded(custom_operators.install, patches, recorder)
        shielded(data_loading.install, patches, recorder)
        shielded(collectives.install, patches, recorder)
        shielded(apex.install, patches, recorder)
        shielded(threads.install, patches, mode)
        shielded(fused_inference.install, patches, mode)
        if self._marks_memory:
            hears_allocator = isinstance(self._sink, EmbeddedSink) and self._sink.hears_allocator
            shielded(self.storages.install, patches, names, not hears_allocator)
        shielded(mode.attach)
        patches.on_undo(mode.detach)

        def unmark() -> None:
            with module_call.unpinned():
                patches.undo()

        return unmark

    def mark_memory_too(self) -> None:
        if not self._marks_memory:
            self._marks_memory = True
            if self._recorder.active:
                self.window.stop_marking()
                self.window.start_marking()

    def after_step_call(self) -> None:
        if not torch.compiler.is_compiling():
            shielded(self.storages.after_step)
            shielded(self.window.after_step_call)

    def _after_update(self, optimizer: int) -> None:
        self.storages.after_step()
        self.window.after_update(optimizer)

    def wrap(self, owner: object, name: str) -> None:
        shielded(custom_operators.wrap, self._patches, self._recorder, owner, name)

    def stop(self, keep: bool = True) -> None:
        shielded(self.window.end_plan if keep else self.window.close)
        self.detach()
        if isinstance(self._sink, EmbeddedSink):
            shielded(self._sink.close, keep)

    def detach(self) -> None:
        """Undo every patch without a word to the sink. A wrapper still in use only passes calls on."""
        self.storages.is_muted = True
        self.window.stop_marking()
        self._patches.undo()


def _has_optimizer() -> bool:
    return bool(_live_instances(torch.optim.Optimizer))


def _live_instances(kind: type) -> list[Any]:
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]
