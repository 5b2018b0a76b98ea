"""Keeping the fused inference path of torch's transformer layers.

They give it up when ``torch.overrides.has_torch_function`` says yes, which it does under any mode.
Replacing that function would upset TorchScript and torch.compile, which know it by identity, so
only these layers' own ``forward`` methods are handed another when they look it up.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import nn

from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import never_compiled
from pyprof.nvtx_patch.patching.patches import Patches

_CHECK = "has_torch_function"
_LAYER_FILES = frozenset({nn.modules.activation.__file__, nn.modules.transformer.__file__})


def install(patches: Patches, mode: OperatorMode) -> None:
    namespace = vars(torch.overrides)

    @never_compiled
    def check_without_our_mode(tensors: Sequence[Any]) -> Any:
        modes = torch.overrides._get_current_function_mode_stack()
        if len(modes) != 1 or modes[0] is not mode:
            return namespace[_CHECK](tensors)
        torch._C._pop_torch_function_stack()
        try:
            return namespace[_CHECK](tensors)
        finally:
            torch._C._push_on_torch_function_stack(mode)

    @never_compiled
    def look_up(module: ModuleType) -> Any:
        is_layer = sys._getframe(1).f_code.co_filename in _LAYER_FILES
        return check_without_our_mode if is_layer else namespace[_CHECK]

    def assign(module: ModuleType, value: Any) -> None:
        namespace[_CHECK] = value

    original = type(torch.overrides)
    torch.overrides.__class__ = type("module", (original,), {_CHECK: property(look_up, assign)})
    patches.on_undo(lambda: setattr(torch.overrides, "__class__", original))
