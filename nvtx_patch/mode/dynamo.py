"""Keeping our function mode hidden from torch.compile.

Dynamo guards on the stack of modes, so a mode that comes and goes with a window would recompile
every graph. Ours is therefore off a thread's stack for as long as Dynamo intercepts that thread's
frames. Dynamo is inactive while a graph or a disabled function runs, and the mode returns there.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType

from pyprof.nvtx_patch.marking.marker_writer import MarkerWriter
from pyprof.nvtx_patch.mode import module_call
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import (
    Args,
    Kwargs,
    call_safely,
    never_compiled,
)
from pyprof.nvtx_patch.patching.late_imports import intercept_private, when_imported
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.torch_internals import (
    COMPILATION_END,
    COMPILATION_START,
    SET_CALLBACK,
    SET_CALLBACK_ALIAS,
    function_mode_count,
)


class _Thread(threading.local):
    def __init__(self) -> None:
        # For each open interval in which Dynamo is active: whether the mode returns after it.
        self.returns: list[bool] = []


class DynamoAwareMode(OperatorMode):
    """While Dynamo is active, attaching and detaching take effect once it stops."""

    def __init__(self, writer: MarkerWriter) -> None:
        super().__init__(writer)
        self._thread = _Thread()

    def attach(self) -> bool:
        returns = self._thread.returns
        if not returns:
            return super().attach()
        was_attached, returns[-1] = returns[-1], True
        return not was_attached

    def detach(self) -> None:
        if returns := self._thread.returns:
            returns[-1] = False
        else:
            super().detach()

    def leave_stack(self) -> bool:
        """Whether the mode was on this thread's stack."""
        depth = function_mode_count()
        if depth:
            super().detach()
        return function_mode_count() < depth

    def suspend(self) -> None:
        self._thread.returns.append(self.leave_stack())
        module_call.use_stable_call()

    def resume(self) -> None:
        returns = self._thread.returns
        if returns and returns.pop():
            super().attach()
        if not returns:
            module_call.end_stable_call()


def install(patches: Patches, mode: DynamoAwareMode) -> None:
    """This outlasts windows, which can open and close in the middle of a compiled function."""

    def follow(eval_frame: ModuleType) -> None:
        set_callback = SET_CALLBACK.find()
        if not callable(set_callback):
            return

        @never_compiled
        def set_eval_frame(callback: object) -> object:
            prior = set_callback(callback)
            if (prior is None) != (callback is None):
                call_safely(mode.suspend if prior is None else mode.resume)
            return prior

        for name in (SET_CALLBACK, SET_CALLBACK_ALIAS):
            if name.find() is set_callback:
                patches.replace(eval_frame, name.attribute, set_eval_frame)

    def follow_compilation(module: ModuleType) -> None:
        # With only one of the two, the mode would leave and never return.
        if not (COMPILATION_START.is_missing() or COMPILATION_END.is_missing()):
            for name, action in ((COMPILATION_START, mode.suspend), (COMPILATION_END, mode.resume)):
                intercept_private(patches, name, partial(_if_compiling_backward, action))

    module_call.note_earlier_compilation()
    patches.on_undo(module_call.end_stable_call)
    when_imported(patches, SET_CALLBACK.module, follow)
    when_imported(patches, COMPILATION_START.module, follow_compilation)


def _if_compiling_backward(
    action: Callable[[], None], frame: FrameType, args: Args, kwargs: Kwargs
) -> None:
    """A backward graph is compiled in its first run. What that calls is no work of the model's."""
    trigger = getattr(args[-1], "callback_trigger", None)
    if trigger is not None and trigger.name == "LAZY_BACKWARD":
        action()
