"""An exception in the user's code, told in terms of their own files."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyprof.frames import is_project_file, is_pyprof_file


def project_frames(frames: Iterable[traceback.FrameSummary]) -> list[tuple[str, int]]:
    """Innermost first, with paths relative to the working directory."""
    root = Path.cwd()
    own = [frame for frame in frames if is_project_file(frame.filename, root)]
    return [(os.path.relpath(frame.filename, root), frame.lineno or 0) for frame in reversed(own)]


def without_our_frames(error: BaseException) -> traceback.TracebackException:
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = [
        frame
        for frame in told.stack
        if not (is_pyprof_file(frame.filename) or frame.filename.startswith("<frozen"))
    ]
    return told


def describe(error: BaseException) -> dict[str, Any]:
    told = without_our_frames(error)
    places = project_frames(told.stack) or [(f.filename, f.lineno or 0) for f in told.stack[:1]]
    if isinstance(error, SyntaxError) and error.filename:
        places = [(os.path.relpath(error.filename), error.lineno or 0)]
    text = str(error).lower()
    is_allocation = isinstance(error, RuntimeError) and (
        "out of memory" in text or "can't allocate memory" in text or "bad_alloc" in text
    )
    return {
        "message": f"{type(error).__name__}: {getattr(error, 'msg', None) or error}",
        "place": f"{places[0][0]}:{places[0][1]}" if places else None,
        "traceback": "".join(told.format()) if told.stack else "",
        "out_of_memory": is_allocation or isinstance(error, MemoryError),
    }
