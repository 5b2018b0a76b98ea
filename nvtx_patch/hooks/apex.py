"""APEX's multi-tensor kernels, which its fused optimizers call without passing through torch.

Its fused layers need nothing here: they are autograd Functions or ``torch.ops`` operators.
"""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch

from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.marking.operators import Operator
from pyprof.nvtx_patch.patching.interception import End, intercepted
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches


def install(patches: Patches, recorder: Recorder) -> None:
    def begin(frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        # The applier, the kernel, an overflow flag, the lists of tensors, then scalars. One scalar
        # is the step's number, which would make every marker a new one.
        if len(args) < 4:
            return None
        name = getattr(args[1], "__name__", "multi_tensor_apply")
        # APEX steps in grad mode, where an operator on parameters would pass for a closure's.
        with torch.no_grad():
            return recorder.begin_operator(Operator(name), frame, tuple(args[3]), {})

    def follow(module: Any) -> None:
        applier = module.MultiTensorApply
        patches.replace(applier, "__call__", intercepted(applier.__call__, begin))

    when_imported(patches, "apex.multi_tensor_apply.multi_tensor_apply", follow)
