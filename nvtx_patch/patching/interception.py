"""Running our code around the user's calls, so that neither they nor torch.compile can tell."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

End = Callable[[], None]
# Opens a range for a call, given the intercepting frame, args and kwargs. None: nothing was opened.
Begin = Callable[[FrameType, tuple[Any, ...], dict[str, Any]], End | None]

_eval_frame: Any = torch._C._dynamo.eval_frame
set_compiler_callback = _eval_frame.set_eval_frame
_warned_about: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic in _warned_about:
        return
    _warned_about.add(topic)
    try:
        warnings.warn(f"pyprof: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:  # `-W error` must not let us end the run
        print(warning, file=sys.stderr)


def forget_warnings() -> None:
    _warned_about.clear()


def never_compiled(function: _Function) -> _Function:
    """Stop torch.compile from taking ``function`` as a frame to compile. It can still inline it.

    All wrappers share one code object, which would soon reach the limit on recompilation.
    """
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        actions = _eval_frame._FrameAction
        strategy = _eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    else:
        _eval_frame.skip_code(function.__code__)
    return function


def report_fault(fault: Exception) -> None:
    warn_once(
        "fault",
        f"some markers will be missing after {type(fault).__name__}: {fault}. "
        "The program itself is not affected.",
    )


@never_compiled
def shielded(action: Callable[..., _Result], *args: Any) -> _Result | None:
    """Run our own code out of torch.compile's sight. A fault gives None, and one warning.

    What runs for every operator or node spells this out instead, which saves it two calls.
    """
    compiler_callback = set_compiler_callback(None)
    try:
        return action(*args)
    except Exception as fault:
        report_fault(fault)
        return None
    finally:
        if compiler_callback is not None:
            set_compiler_callback(compiler_callback)


def intercepted(function: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    """``function``, with the range that ``begin`` opens around each call."""

    # To inline the wrapper for an object made inside compiled code, torch.compile must understand
    # all that it closes over. A plain function it does; a bound method breaks the graph.
    def open_range(frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        return begin(frame, args, kwargs)

    @functools.wraps(function)
    @never_compiled
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        end = shielded(open_range, sys._getframe(), args, kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            if end is not None:
                shielded(end)

    return wrapper


def followed_by(method: Callable[..., Any], action: Callable[[Any], None]) -> Callable[..., Any]:
    """``method``, with ``action(self)`` after each call."""
    return intercepted(method, lambda frame, args, kwargs: functools.partial(action, args[0]))
