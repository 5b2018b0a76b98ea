"""A small residual network, as an entry point in Skyline's spelling."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in "ab")
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x):
        inner = self.norm1(self.conv1(x)).relu_()
        return (self.norm2(self.conv2(inner)) + x).relu_()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1).requires_grad_(False)
        self.blocks = nn.Sequential(Residual(16), Residual(16), nn.MaxPool2d(2), Residual(16))
        self.head = nn.Linear(16, 10)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


def skyline_model_provider():
    return ResNet()


def skyline_input_provider(batch_size=4):
    return torch.randn(batch_size, 3, 32, 32), torch.randint(10, (batch_size,))


def skyline_iteration_provider(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def iteration(images, labels):
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return iteration
