"""Keeping our function mode out of torch.compile's sight.

Dynamo guards on the stack of modes, so a mode that comes and goes with a window would recompile
every graph. Ours is therefore off a thread's stack for as long as Dynamo watches that thread's
frames. Dynamo stops watching while a graph or a disabled function runs, and the mode returns there.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch

from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.mode import module_call
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import intercepted, never_compiled, shielded
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches


class _Thread(threading.local):
    def __init__(self) -> None:
        # For each open stretch in which Dynamo watches: whether the mode returns after it.
        self.returns: list[bool] = []


class UnguardedMode(OperatorMode):
    """While Dynamo watches, attaching and detaching take effect once it stops."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._watched = _Thread()

    def attach(self) -> bool:
        returns = self._watched.returns
        if not returns:
            return super().attach()
        was_attached, returns[-1] = returns[-1], True
        return not was_attached

    def detach(self) -> None:
        if returns := self._watched.returns:
            returns[-1] = False
        else:
            super().detach()

    def leave_stack(self) -> bool:
        """Whether the mode was on this thread's stack."""
        depth = torch._C._len_torch_function_stack()
        if depth:
            super().detach()
        return torch._C._len_torch_function_stack() < depth

    def step_aside(self) -> None:
        self._watched.returns.append(self.leave_stack())
        module_call.pin()

    def come_back(self) -> None:
        returns = self._watched.returns
        if returns and returns.pop():
            super().attach()
        if not returns:
            module_call.reveal()


def install(patches: Patches, mode: UnguardedMode) -> None:
    """This outlasts windows, which can open and close in the middle of a compiled function."""

    def follow(eval_frame: Any) -> None:
        set_callback = eval_frame.set_eval_frame

        @never_compiled
        def set_eval_frame(callback: Any) -> Any:
            prior = set_callback(callback)
            if (prior is None) != (callback is None):
                shielded(mode.step_aside if prior is None else mode.come_back)
            return prior

        for name in ("set_eval_frame", "_maybe_set_eval_frame"):
            if vars(eval_frame).get(name) is set_callback:
                patches.replace(eval_frame, name, set_eval_frame)

    def follow_compilation(callback: Any) -> None:
        handler = callback.CompilationCallbackHandler
        for name, action in (("start", mode.step_aside), ("end", mode.come_back)):
            run = getattr(handler, f"run_{name}_callbacks")
            hooked = intercepted(run, partial(_if_compiling_backward, action))
            patches.replace(handler, f"run_{name}_callbacks", hooked)

    module_call.note_earlier_compilation()
    patches.on_undo(module_call.reveal)
    when_imported(patches, "torch._dynamo.eval_frame", follow)
    when_imported(patches, "torch._dynamo.callback", follow_compilation)


def _if_compiling_backward(
    action: Callable[[], None], frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """A backward graph is compiled in its first run. What that calls is no work of the model's."""
    if len(args) > 1 and args[1].callback_trigger.name == "LAZY_BACKWARD":
        action()
