"""The program that test_under_nsys records. It prints what it computed, as JSON."""

import json
import sys
import threading

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import pyprof


class Squashed(Dataset):
    def __init__(self):
        self.function = torch.tanh

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.function(torch.full((2,), float(index)))


def count_nodes(width):
    layer, x = nn.Linear(width, 1, bias=False), torch.ones(1, width)
    for _ in range(300):
        layer(x)


def main():
    torch.manual_seed(0)
    pyprof.init()
    pyprof.init()
    report = {"loaded": sorted({"pandas", "torch._dynamo"} & set(sys.modules))}
    torch.ones(1, requires_grad=True).sin().backward()

    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    graphs = []
    compiled = torch.compile(
        model, backend=lambda graph, inputs: graphs.append(graph) or graph.forward, fullgraph=True
    )
    for start_method in ("fork", "spawn"):
        for batch in DataLoader(Squashed(), num_workers=1, multiprocessing_context=start_method):
            compiled(batch).sum().backward()
            optimizer.step()

    sys.setswitchinterval(1e-6)
    threads = [threading.Thread(target=count_nodes, args=(7,)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(json.dumps({**report, "graphs": len(graphs), "weight": model[0].weight.tolist()}))


if __name__ == "__main__":
    main()
