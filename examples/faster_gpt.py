"""The GPT of train_gpt.py with fewer launches: compiled, or with its whole step in a CUDA graph."""

import argparse

import torch
from torch.nn import functional as F
from train_gpt import GPT, sequences

import pyprof

STEPS, WARM_UP_STEPS, BATCH_SIZE = 10, 3, 16


def captured(step):
    """Warm-up has to run on a stream of its own. The result replays the step."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay():
        graph.replay()
        pyprof.step()  # a replay calls no optimizer that would end the step
        return loss

    return replay


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("how", choices=["compiled", "graph"])
    is_graph = parser.parse_args().how == "graph"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if is_graph and device == "cpu":
        parser.error("a CUDA graph needs a GPU")

    pyprof.init()
    model = GPT().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, capturable=is_graph)
    forward = model if is_graph else torch.compile(model)
    # A graph reads from fixed addresses, so each batch is copied into this tensor.
    batch = sequences(BATCH_SIZE).to(device)

    def step():
        optimizer.zero_grad()
        logits = forward(batch[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    train = captured(step) if is_graph else step
    for _ in range(STEPS):
        batch.copy_(sequences(BATCH_SIZE))
        loss = train()
    print(f"final loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
