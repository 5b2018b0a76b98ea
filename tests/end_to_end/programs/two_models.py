"""A transformer and a convolutional network, in which every matmul has a size of its own.

A comment `# at NAME` marks the line to which the test expects that operator to be charged.
"""

import contextlib
import sys
import threading

import nvtx
import torch
from stand_in_gpu import StandInGpu
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import pyprof

MODEL, VARIANT = sys.argv[1:3]


class Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x.float() @ weight  # at custom forward

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient.float() @ weight.T, x.float().T @ gradient.float()  # at custom backward


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.up, self.down = nn.Linear(16, hidden), nn.Linear(hidden + 1, 16)
        self.widen = nn.Parameter(torch.randn(hidden, hidden + 1))

    def forward(self, x):
        return x + checkpoint(self.mlp, x, use_reentrant=self.up.out_features == 40)

    def mlp(self, x):
        wide = F.gelu(self.up(x))  # at up
        wider = wide @ self.widen  # at widen
        return self.down(wider).tanh()  # at down


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(53, 16)
        self.attention = nn.MultiheadAttention(16, 2)
        self.blocks = nn.ModuleList([Block(20), Block(40)])
        self.twice = nn.Linear(16, 23)
        self.custom = nn.Parameter(torch.randn(23, 19))
        self.head = nn.Linear(16, 53, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.attention(x, x, x)[0]  # at attention
        for block in self.blocks:
            x = block(x)
        first = self.twice(x.flatten(0, 1))  # at first call
        second = self.twice(x[0])  # at second call
        extra = Projection.apply(first, self.custom)
        return self.head(x).mean() + second.mean() + extra.mean()  # at head


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, stride=2), nn.BatchNorm2d(6), nn.ReLU(True))
        self.up = nn.ConvTranspose2d(6, 4, 2, stride=2)
        self.line = nn.Conv1d(4, 5, 3, padding=2, dilation=2)
        self.fc = nn.Linear(5, 7)

    def forward(self, images):
        x = self.stem(images)  # at stem
        x = self.up(x)  # at transposed
        x = self.line(x.flatten(2))  # at line
        return self.fc(x.mean(2)).mean()  # at fc


def backward(loss, gpu):
    with gpu, nvtx.annotate("learning"):
        gpu.in_backward = True
        loss.backward()
        gpu.in_backward = False


def main():
    pyprof.init()
    model = Transformer() if MODEL == "transformer" else ConvNet()
    batch = torch.randint(53, (5, 3)) if MODEL == "transformer" else torch.randn(2, 3, 11, 11)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    gpu = StandInGpu()
    for gpu.step in range(2):
        mixed = torch.autocast("cpu") if VARIANT == "autocast" else contextlib.nullcontext()
        with gpu, mixed:
            loss = model(batch)
        if VARIANT == "thread":
            worker = threading.Thread(target=backward, args=(loss, gpu))
            worker.start()
            worker.join()
        else:
            backward(loss, gpu)
        optimizer.step()
        optimizer.zero_grad()


main()
