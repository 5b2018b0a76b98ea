"""Giving back to the program the warnings that land on a frame of capture's.

A warning cites the frame that lies some levels up from where it is issued, and Python filters it and
drops its repeats by that frame. Our wrappers stand where the program's frames stood. So a filter lets
all that cites them through, to be issued again for the frame that it would have cited.

Nothing runs until there is a warning. Replacing ``warnings.warn`` would miss those of torch's C++
code, and TorchScript knows that function by identity.
"""

from __future__ import annotations

import contextlib
import re
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import cast

from torch.overrides import handle_torch_function

from pyprof.frames import is_pyprof_file
from pyprof.nvtx_patch.patching.interception import call_safely, intercept, never_compiled
from pyprof.nvtx_patch.patching.patches import Patches

_FILTER = ("always", None, Warning, re.compile(r"pyprof\.nvtx_patch\."), 0)
# What the warnings module calls after each change to its filters. Python 3.14 added the second.
_AFTER_FILTERS_CHANGE = ("_filters_mutated", "_filters_mutated_lock_held")
# Unlike `showwarning`, this stays in place inside `catch_warnings`.
_SHOW = "_showwarnmsg"


def install(patches: Patches) -> None:
    show: Callable[[warnings.WarningMessage], None] = getattr(warnings, _SHOW)

    @never_compiled
    def show_or_issue_again(warning: warnings.WarningMessage) -> None:
        if not call_safely(is_pyprof_file, warning.filename):
            show(warning)
            return
        frame = call_safely(_frame_without_capture, sys._getframe(1), warning)
        # With no frame of the program's to cite, the program's filters still have their say.
        namespace = vars(sys) if frame is None else frame.f_globals
        warnings.warn_explicit(
            warning.message,
            warning.category,
            "sys" if frame is None else frame.f_code.co_filename,
            1 if frame is None else frame.f_lineno,
            namespace.get("__name__", "<string>"),
            namespace.setdefault("__warningregistry__", {}),
            source=warning.source,
        )

    patches.on_undo(_remove_filter)
    patches.replace(warnings, _SHOW, show_or_issue_again)
    for name in _AFTER_FILTERS_CHANGE:
        if hasattr(warnings, name):
            intercept(patches, warnings, name, lambda *_: _put_filter_first)
    _put_filter_first()


def _put_filter_first() -> None:
    """``filterwarnings`` would also make Python forget which warnings it has shown."""
    if not warnings.filters or warnings.filters[0] is not _FILTER:
        _remove_filter()
        cast("list[object]", warnings.filters).insert(0, _FILTER)


def _remove_filter() -> None:
    with contextlib.suppress(ValueError):
        cast("list[object]", warnings.filters).remove(_FILTER)


def _frame_without_capture(issuer: FrameType, warning: warnings.WarningMessage) -> FrameType | None:
    stack = [issuer]
    while (outer := stack[-1].f_back) is not None:
        stack.append(outer)
    places = [(frame.f_code.co_filename, frame.f_lineno) for frame in stack]
    if (warning.filename, warning.lineno) not in places:
        return None
    level = places.index((warning.filename, warning.lineno))
    is_added = [is_pyprof_file(file) for file, _ in places]
    for index in range(1, len(stack) - 1):
        # A function written in Python reaches a mode through this one, and is then called again.
        is_dispatch = stack[index].f_code is handle_torch_function.__code__
        if is_dispatch and is_pyprof_file(places[index - 1][0]):
            is_added[index] = is_added[index + 1] = True
    programs = [frame for frame, added in zip(stack, is_added, strict=True) if not added]
    return programs[level] if level < len(programs) else None
