"""The mark that describes the process: its rank above all."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.patching.interception import intercepted
from pyprof.nvtx_patch.patching.patches import Patches


def install(patches: Patches, recorder: Recorder) -> None:
    def describe() -> None:
        if recorder.active:
            recorder.mark(Kind.PROCESS, tuple(_attributes().items()))

    def describe_group() -> None:
        if dist.is_initialized():
            describe()

    describe()
    if dist.is_available():
        c10d = dist.distributed_c10d
        update = intercepted(c10d._update_default_pg, lambda *_: describe_group)
        patches.replace(c10d, "_update_default_pg", update)


def _attributes() -> dict[str, Any]:
    attrs: dict[str, Any] = {"torch": str(torch.__version__), "cwd": os.getcwd()}
    for name in ("rank", "world_size"):
        if (value := os.environ.get(name.upper(), "")).isdecimal():
            attrs[name] = int(value)
    # The group knows better: `mp.spawn` sets no variables, and its children inherit any that are set.
    if dist.is_available() and (group := dist.group.WORLD) is not None:
        attrs.update(rank=group.rank(), world_size=group.size())
    return attrs
