"""APEX's multi-tensor kernels, which its fused optimizers call without passing through torch.

Its fused layers need nothing here: they are autograd Functions or ``torch.ops`` operators.
"""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType, ModuleType

import torch

from pyprof.nvtx_patch.marking.marker_writer import MarkerWriter
from pyprof.nvtx_patch.marking.operators import Operator
from pyprof.nvtx_patch.patching.interception import Args, End, Kwargs, intercept
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches


def install(patches: Patches, writer: MarkerWriter) -> None:
    def begin(frame: FrameType, args: Args, kwargs: Kwargs) -> End | None:
        # The applier, the kernel, an overflow flag, the lists of tensors, then scalars. One scalar
        # is the step's number, which would make every marker a new one.
        if len(args) < 4 or not isinstance(args[3], Iterable):
            return None
        name = getattr(args[1], "__name__", "multi_tensor_apply")
        # APEX steps in grad mode, where an operator on parameters would pass for a closure's.
        with torch.no_grad():
            return writer.begin_operator(Operator(name), frame, tuple(args[3]), {})

    def follow(module: ModuleType) -> None:
        intercept(patches, module.MultiTensorApply, "__call__", begin)

    when_imported(patches, "apex.multi_tensor_apply.multi_tensor_apply", follow)
