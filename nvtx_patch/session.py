"""The process's one capture: starting it, adding functions to it, and undoing it."""

from __future__ import annotations

import atexit
import importlib.util
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyprof.errors import ToolError, UsageError
from pyprof.nvtx_patch.patches import reference_to
from pyprof.nvtx_patch.sink import Sink, attached_profiler

if TYPE_CHECKING:
    from pyprof.nvtx_patch.capture import Capture

_capture: Capture | None = None
_awaiting_capture: list[tuple[Callable[[], Any], str]] = []


def init(*, enable_function_stack: bool = True) -> None:
    """Mark operators, layers, backward nodes, optimizer steps and data loading from here on.

    It does nothing when no profiler is attached, or when called again. ``enable_function_stack``
    is accepted for scripts written for NVIDIA's PyProf; stacks are always recorded.
    """
    sink = attached_profiler()
    if sink is not None:
        start(sink)


def start(sink: Sink) -> None:
    """Capture into ``sink``, unless a capture is running already."""
    global _capture
    if _capture is not None:
        return
    if importlib.util.find_spec("torch") is None:
        raise ToolError(
            "Recording needs PyTorch, which is not installed.",
            "Install it with: pip install 'pyprof-nsys[torch]'",
        )
    from pyprof.nvtx_patch.capture import Capture

    _capture = Capture(sink)
    for owner_reference, name in _awaiting_capture:
        if (owner := owner_reference()) is not None:
            _capture.wrap(owner, name)
    _awaiting_capture.clear()


def wrap(owner: object, name: str) -> None:
    """Mark each call of ``owner.name`` as an operator. ``owner`` is a module, class or object.

    It can come before or after ``init()``. Code that took its own reference to the function
    earlier, as ``from module import name`` does, goes on calling the unmarked one.
    """
    _check_wrappable(owner, name)
    if _capture is not None:
        _capture.wrap(owner, name)
        return
    _awaiting_capture[:] = [
        (reference, other_name)
        for reference, other_name in _awaiting_capture
        if reference() is not None and not (reference() is owner and other_name == name)
    ]
    _awaiting_capture.append((reference_to(owner), name))


def shutdown() -> None:
    """Undo ``init()`` and every ``wrap()``."""
    global _capture
    capture, _capture = _capture, None
    _awaiting_capture.clear()
    if capture is not None:
        capture.stop()


def _check_wrappable(owner: object, name: str) -> None:
    usage = 'Pass what holds the function, then its name: pyprof.wrap(my_module, "my_function").'
    owner_name = getattr(owner, "__name__", type(owner).__name__)
    if not isinstance(name, str) or not hasattr(owner, name):
        raise UsageError(f"Cannot wrap {name!r}: {owner_name} has no such attribute.", usage)
    target = getattr(owner, name)
    # A function in place of a class or a layer would lose its attributes.
    if not callable(target) or inspect.isclass(target) or hasattr(target, "named_modules"):
        raise UsageError(f"Cannot wrap {owner_name}.{name}: it is not a function.", usage)
    if not hasattr(owner, "__dict__"):
        raise UsageError(
            f"Cannot wrap {owner_name}.{name}: the object's attributes cannot be replaced.",
            "Wrap the method on its class, or a function that calls it.",
        )


atexit.register(shutdown)
if hasattr(os, "register_at_fork"):
    # A profiler's buffers do not survive a fork, so loader workers must not write to them.
    os.register_at_fork(after_in_child=shutdown)
