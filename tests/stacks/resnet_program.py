"""Two steps of a torchvision ResNet, with or without PyTorch's own markers around the loop."""

import sys

import torch
import torchvision

import pyprof


def build():
    return torchvision.models.resnet18(num_classes=10)


if __name__ == "__main__":
    pyprof.init()
    if not torch.cuda.is_available():
        torch.cuda.synchronize = lambda *_: None  # emit_nvtx calls it on entry and exit
    model = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with torch.autograd.profiler.emit_nvtx(sys.argv[1] == "emit_nvtx", record_shapes=True):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.ones(2, 3, 32, 32)).sum().backward()
            optimizer.step()
