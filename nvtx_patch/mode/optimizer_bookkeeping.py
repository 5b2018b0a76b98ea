"""The bookkeeping of torch's own optimizers, which launches nothing and so goes unmarked.

Adam looks at each parameter about nine times a step. Through the mode, that costs more than the update.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

_count_reader = getattr(sys.modules[torch.optim.Optimizer.__module__], "_get_value", None)
_READS_STEP_COUNT = getattr(_count_reader, "__code__", None)


def reads_step_count(caller: FrameType, tensor: Any) -> bool:
    """For a call of ``item``. A count that lives on the GPU makes the CPU wait, and is marked."""
    return bool(
        caller.f_code is _READS_STEP_COUNT
        and type(tensor) is torch.Tensor
        and not torch._C._len_torch_function_stack()  # no other mode may see us look
        and tensor.is_cpu
    )


def only_drops_gradients(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """For a call of ``zero_grad``."""
    return (args[1] if len(args) > 1 else kwargs.get("set_to_none", True)) is True


def is_torchs(method: Callable[..., Any]) -> bool:
    return getattr(method, "__module__", "").startswith("torch.optim.")
