"""Marks each real matmul and convolution, so that a test can put a kernel in its place."""

import json

import nvtx
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

DOMAIN = "stand-in GPU"


class StandInGpu(TorchDispatchMode):
    """Each mark holds what is true of the call, as the dispatcher and the program know it."""

    step = None
    in_backward = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if func.overloadpacket in flop_registry:
            if name.startswith("convolution"):
                operand = args[2 if name.endswith("backward") else 1]
                size = list(operand.shape)
            else:
                operand = args[-1]
                size = sorted([*args[-2].shape[-2:], operand.shape[-1]])
            recomputing = torch.is_grad_enabled()
            truth = {
                "size": size,
                "dtype": str(operand.dtype).removeprefix("torch."),
                "flops": flop_registry[func.overloadpacket](
                    *args, **(kwargs or {}), out_val=result
                ),
                "step": self.step,
                "phase": ("recompute" if recomputing else "backward")
                if self.in_backward
                else "forward",
            }
            nvtx.mark(json.dumps(truth), domain=DOMAIN)
        return result
