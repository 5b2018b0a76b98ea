"""The torch function mode through which operator calls reach the recorder."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.marking.operators import Operator, is_permanent, operator_of
from pyprof.nvtx_patch.mode.optimizer_bookkeeping import reads_step_count
from pyprof.nvtx_patch.patching.interception import (
    never_compiled,
    report_fault,
    set_compiler_callback,
    shielded,
)

_ATTENTION = torch.nn.functional.multi_head_attention_forward
_ITEM = torch._C.TensorBase.item


class OperatorMode(TorchFunctionMode):
    """Marks operators. torch keeps a stack of modes per thread, and pops a mode while it runs."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._operators: dict[Any, Operator | None] = {}

    @never_compiled
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        try:
            operator = self._operators[func]
        except (KeyError, TypeError):
            operator = shielded(self._identify, func)
        if operator is None:
            return func(*args, **kwargs) if kwargs else func(*args)
        if kwargs is None:
            kwargs = {}
        compiler_callback = set_compiler_callback(None)
        end = None
        try:
            if func is not _ITEM or not reads_step_count(sys._getframe(1), args[0]):
                end = self._recorder.begin_operator(operator, sys._getframe(), args, kwargs)
        except Exception as fault:
            report_fault(fault)
        finally:
            if compiler_callback is not None:
                set_compiler_callback(compiler_callback)
        if end is None:
            return func(*args, **kwargs)
        try:
            if func is _ATTENTION and (body := shielded(_attention_body, types)):
                with self:
                    return body(*args, **kwargs)
            return func(*args, **kwargs)
        finally:
            if compiler_callback is not None:
                shielded(end)
            else:
                try:
                    end()
                except Exception as fault:
                    report_fault(fault)

    def attach(self) -> bool:
        """Join this thread's stack. False if the mode was on it already.

        It goes underneath, or the exit of a ``with`` block that is open now would pop ours.
        """
        modes = _get_current_function_mode_stack()
        if any(mode is self for mode in modes):
            return False
        modes.insert(1 if modes and _must_stay_lowest(modes[0]) else 0, self)
        _set_mode_stack(modes)
        return True

    def detach(self) -> None:
        _set_mode_stack([mode for mode in _get_current_function_mode_stack() if mode is not self])

    def _identify(self, function: Any) -> Operator | None:
        operator = operator_of(function)
        if is_permanent(function):
            self._operators[function] = operator
        return operator


def _must_stay_lowest(mode: TorchFunctionMode) -> bool:
    """From torch 2.5 on, the mode of ``set_default_device`` leaves from the bottom of the stack.

    That of ``with torch.device(...)`` has the same class, but is pushed without being entered.
    """
    was_entered = isinstance(mode, DeviceContext) and hasattr(mode, "old_device")
    return was_entered and torch.__version__ >= "2.5"  # compares as a version


def _set_mode_stack(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _attention_body(types: Sequence[type]) -> Callable[..., Any] | None:
    """A copy of multi-head attention that does not dispatch, so the mode can stay on inside it.

    None if a subclass or another mode has a right to the call. A device context has no use for it.
    """
    has_subclass = any(kind is not torch.Tensor for kind in types)
    if has_subclass or any(
        type(m) is not DeviceContext for m in _get_current_function_mode_stack()
    ):
        return None
    return _without_dispatch(_ATTENTION)


@functools.cache
def _without_dispatch(function: Callable[..., Any]) -> Callable[..., Any]:
    """The copy asks ``callable`` about its tuple of tensors instead, and so always hears no."""
    code = function.__code__
    names = tuple("callable" if name == "has_torch_function" else name for name in code.co_names)
    copy = code.replace(co_names=names)
    return FunctionType(copy, function.__globals__, argdefs=function.__defaults__)
