"""One ``Module.__call__`` for torch.compile to see, whether or not a window is open.

Dynamo guards on the function that it finds there. So once it has run under a capture, a function of
ours stays for the life of the process, and only what that forwards to changes. Where Dynamo compiled
before any capture, it has seen torch's own, which is then put back for as long as it watches.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from pyprof.frames import is_pyprof_file
from pyprof.nvtx_patch.patching.interception import never_compiled

_torchs_call: Any = Module._wrapped_call_impl
_present_call = _torchs_call


@functools.wraps(_torchs_call)
@never_compiled
def _call(*args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return _torchs_call(*args, **kwargs)
    return _present_call(*args, **kwargs)


_for_dynamo: Any = _call
_is_hidden = False


def note_earlier_compilation() -> None:
    """For the start of a capture."""
    global _for_dynamo
    compiled = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", None)
    has_seen_torchs = compiled and compiled.values and vars(Module)["__call__"] is _torchs_call
    _for_dynamo = _torchs_call if has_seen_torchs else _call


def pin() -> None:
    """For when Dynamo starts to watch."""
    global _present_call, _is_hidden
    present = vars(Module)["__call__"]
    if present is not _call and not _is_hidden and _is_torchs_or_ours(present):
        _present_call, _is_hidden = present, _for_dynamo is _torchs_call
        if present is not _for_dynamo:
            _assign(_for_dynamo)


def reveal() -> None:
    """For when Dynamo stops watching."""
    global _is_hidden
    was_hidden, _is_hidden = _is_hidden, False
    if was_hidden and vars(Module)["__call__"] is _torchs_call is not _present_call:
        _assign(_present_call)


@contextmanager
def unpinned() -> Iterator[None]:
    """For putting a patch on, or taking it off."""
    is_pinned = _is_hidden or vars(Module)["__call__"] is _call
    reveal()
    if vars(Module)["__call__"] is _call:
        _assign(_present_call)
    try:
        yield
    finally:
        if is_pinned:
            pin()


def _assign(function: Any) -> None:
    Module.__call__ = function  # type: ignore[method-assign]


def _is_torchs_or_ours(function: Any) -> bool:
    """Compiled code must not bypass a patch of anyone else's."""
    if getattr(function, "__wrapped__", None) is not _torchs_call:
        return function is _torchs_call
    return is_pyprof_file(function.__code__.co_filename)
