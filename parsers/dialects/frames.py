"""Stack frames from markers that do not say which files are the user's own."""

from __future__ import annotations

import re

from pyprof.frames import Frame, is_library_path

_PROFILED_AWAY = re.compile(r"-packages/(torch|pyprof|apex/pyprof|nvidia_dlprof\w*)/")


def frame_at(file: str, line: str, function: str = "") -> Frame | None:
    """None for a frame inside torch or a profiler, which our own markers leave out too."""
    path = file.replace("\\", "/")
    if _PROFILED_AWAY.search(path):
        return None
    return Frame(file, int(line), function, is_library_path(file))
