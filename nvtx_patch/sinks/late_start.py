"""Holding the embedded recorder back until the program has chosen its GPUs.

Starting torch's profiler starts CUDA's driver, which reads CUDA_VISIBLE_DEVICES once. Many scripts
set that variable after `import torch`.
"""

from __future__ import annotations

import ctypes
import re
import sys
from dataclasses import dataclass

import torch

from pyprof.markers import Kind

# A program of nothing but operators on the CPU is recorded from here on.
MOST_MARKERS_HELD = 10_000
_NAMES_CUDA = re.compile(r'"cuda(:[0-9]+)?"')
_SHOW_TRAINING = (Kind.MODULE, Kind.BACKWARD, Kind.OPTIMIZER, Kind.STEP)


@dataclass(eq=False)
class HeldRange:
    """A range that began before the recorder. ``handle`` is set if it is still open by then."""

    name: str
    is_instant: bool = False
    handle: object = None


def has_cuda_driver() -> bool:
    if torch.version.cuda is None:
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def ends_the_wait(text: str) -> bool:
    """Whether the marker is of a call that starts CUDA anyway, or of the work to be recorded."""
    if f'"k":"{Kind.OP.value}"' in text:
        return bool(_NAMES_CUDA.search(text))
    return any(f'"k":"{kind.value}"' in text for kind in _SHOW_TRAINING)
