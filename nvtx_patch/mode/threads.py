"""Bringing the function mode to other threads. torch keeps a stack of modes for each."""

from __future__ import annotations

import threading
from types import FrameType
from typing import Any

from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import End, intercepted
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches

_POOLS = "concurrent.futures.thread"


def install(patches: Patches, mode: OperatorMode) -> None:
    def begin_task(*_: Any) -> End | None:
        return mode.detach if mode.attach() else None

    def begin_thread(frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        # A pool's threads outlast a window, so each task attaches the mode instead. torch's own
        # threads, such as the one that pins batches, do no work of the model's.
        home = getattr(getattr(args[0], "_target", None), "__module__", None) or ""
        return None if home == _POOLS or home.startswith("torch.") else begin_task()

    def follow_tasks(pools: Any) -> None:
        patches.replace(pools._WorkItem, "run", intercepted(pools._WorkItem.run, begin_task))

    # Unlike `run`, this is not overridden.
    body = intercepted(vars(threading.Thread)["_bootstrap_inner"], begin_thread)
    patches.replace(threading.Thread, "_bootstrap_inner", body)
    when_imported(patches, _POOLS, follow_tasks)
