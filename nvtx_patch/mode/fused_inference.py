"""Keeping the fused inference path of torch's transformer layers.

They give it up when ``torch.overrides.has_torch_function`` says yes, which it does under any mode.
Replacing that function would upset TorchScript and torch.compile, which know it by identity, so
only these layers' own ``forward`` methods are handed another when they look it up.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import nn

from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import never_compiled
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.torch_internals import (
    function_modes,
    pop_function_mode,
    push_function_mode,
)

_CHECK = "has_torch_function"
_LAYER_FILES = frozenset({nn.modules.activation.__file__, nn.modules.transformer.__file__})


def install(patches: Patches, mode: OperatorMode) -> None:
    namespace = vars(torch.overrides)

    @never_compiled
    def check_without_our_mode(tensors: Sequence[object]) -> object:
        modes = function_modes()
        if len(modes) != 1 or modes[0] is not mode:
            return namespace[_CHECK](tensors)
        pop_function_mode()
        try:
            return namespace[_CHECK](tensors)
        finally:
            push_function_mode(mode)

    @never_compiled
    def look_up(module: ModuleType) -> object:
        is_layer = sys._getframe(1).f_code.co_filename in _LAYER_FILES
        return check_without_our_mode if is_layer else namespace[_CHECK]

    def assign(module: ModuleType, value: object) -> None:
        namespace[_CHECK] = value

    def by_name(module: ModuleType) -> tuple[object, ...]:
        """cloudpickle knows a module by its exact class."""
        return importlib.import_module, (module.__name__,)

    original = type(torch.overrides)
    members = {_CHECK: property(look_up, assign), "__reduce__": by_name}
    torch.overrides.__class__ = type("module", (original,), members)
    patches.on_undo(lambda: setattr(torch.overrides, "__class__", original))
