"""Two ranks on gloo. Each writes what it computed into the folder that is the first argument."""

import json
import os
import sys
from pathlib import Path

import nvtx
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import all_reduce
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

HAS_FULLY_SHARD = hasattr(dist.fsdp, "fully_shard")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 2)

    def forward(self, x):
        return self.second(self.first(x).tanh())


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.full((3, 4), dist.get_rank() + 1.0)).square().sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def collectives():
    rank, x = dist.get_rank(), torch.full((10,), dist.get_rank() + 1.0)
    whole, alone = torch.empty(20), dist.new_group([0])
    all_reduce(x)
    dist.all_reduce(x, async_op=True).wait()
    dist.all_gather([torch.empty(10), torch.empty(10)], x)
    dist.all_gather_into_tensor(whole, x)
    dist.reduce_scatter_tensor(x, whole)
    dist.broadcast(x.double(), 0)
    dist.all_to_all_single(torch.empty(20), whole)
    dist.reduce(x.clone(), 0)
    dist.gather(x, [torch.empty(10), torch.empty(10)] if rank == 0 else None)
    dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
    dist.barrier()
    total = functional.all_reduce(x, "sum", dist.group.WORLD) + 1
    if rank == 0:
        all_reduce(x, group=alone)
    return total.tolist()


def refused():
    try:
        dist.broadcast(torch.ones(1), 0, group=dist.group.WORLD)
        dist.all_gather([torch.empty(3)], torch.ones(3))
    except Exception as error:
        return type(error).__name__, str(error).splitlines()[0]


def ddp():
    return train(nn.parallel.DistributedDataParallel(Net()))


def hooked_ddp():
    calls = []

    def hook(state, bucket):
        calls.append(bucket.index())
        return allreduce_hook(state, bucket)

    model = nn.parallel.DistributedDataParallel(Net())
    model.register_comm_hook(None, hook)
    return train(model), calls


def fsdp():
    policy = ModuleWrapPolicy([nn.Linear])
    return train(
        FullyShardedDataParallel(Net(), auto_wrap_policy=policy, device_id=torch.device("cpu"))
    )


def fully_shard():
    model, mesh = Net(), init_device_mesh("cpu", (2,))
    for module in (model.first, model.second, model):
        dist.fsdp.fully_shard(module, mesh=mesh)
    return train(model)


def run(parts):
    torch.manual_seed(0)
    results = {}
    for part in parts:
        with nvtx.annotate(part.__name__):
            results[part.__name__] = part()
    Path(sys.argv[1], f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


def spawned(number):
    # The first process gets the last rank, so that no order of processes gives the answer.
    store = Path(sys.argv[1], "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=1 - number, world_size=2)
    torch.ones(10 + dist.get_rank()).sin()
    run([ddp])


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        run([collectives, refused, ddp, hooked_ddp, *([fsdp, fully_shard] * HAS_FULLY_SHARD)])
    else:
        torch.multiprocessing.spawn(spawned, nprocs=2)
