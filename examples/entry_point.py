"""An entry point for `pyprof time`, `memory`, `analysis` and `interactive`."""

import torch
from torch.nn import functional as F
from train_gpt import GPT, sequences

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def deepview_model_provider():
    return GPT().to(DEVICE)


def deepview_input_provider(batch_size=8):
    tokens = sequences(batch_size).to(DEVICE)
    return tokens[:, :-1], tokens[:, 1:]


def deepview_iteration_provider(model):
    optimizer = torch.optim.AdamW(model.parameters())

    def iteration(tokens, targets):
        optimizer.zero_grad()
        F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        optimizer.step()

    return iteration
