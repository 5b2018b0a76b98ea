"""A layer with a Triton kernel of the program's own."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def halve(source, target, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, places < count) // 2, places < count)


class Halve(nn.Module):
    def forward(self, tokens):
        halves, count = torch.empty_like(tokens), tokens.numel()
        halve[(triton.cdiv(count, 128),)](tokens, halves, count, BLOCK=128)  # at halve
        return halves
