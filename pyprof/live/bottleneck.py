"""Reading cProfile's figures for a script."""

from __future__ import annotations

import os
import pstats
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyprof

# Capture runs in the profiled process, and so do the calls that only it makes.
_OURS = os.path.dirname(pyprof.__file__) + os.sep


@dataclass(frozen=True)
class PythonProfile:
    """``functions`` are the slowest by their own time, first. Times are in nanoseconds."""

    functions: list[dict[str, Any]]
    # The script's time, without that of its imports.
    running_ns: float


def read_profile(path: Path) -> PythonProfile:
    stats: Any = pstats.Stats(str(path))
    functions, importing = [], 0.0
    for (file, line, name), (_, calls, own, total, callers) in stats.stats.items():
        if name == "_find_and_load":
            importing = total
        by_us = [
            (caller[2], figures)
            for caller, figures in callers.items()
            if caller[0].startswith(_OURS)
        ]
        # Capture also passes on the program's own calls: operators, modules and backward().
        is_bookkeeping = len(by_us) == len(callers) and not any(
            caller in ("__torch_function__", "wrapper", "apply") for caller, _ in by_us
        )
        if not file.startswith(_OURS) and not (callers and is_bookkeeping):
            place = None if file == "~" else f"{file}:{line}"
            row = {"function": name, "place": place, "calls": calls}
            functions.append({**row, "own_ns": own * 1e9, "total_ns": total * 1e9})
    functions.sort(key=lambda row: (-row["own_ns"], row["function"]))
    return PythonProfile(functions, max(stats.total_tt - importing, 0) * 1e9)
