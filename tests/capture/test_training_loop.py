"""Optimizer and data-loader ranges."""

import warnings

import pytest
import torch
from torch.nn.utils import clip_grad_norm_
from torch.utils.data import DataLoader

from pyprof.markers import Kind
from tests.capture.memory_sink import capturing


def parameter():
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    return weight


def actions(sink):
    return [
        (event.name, event.marker.attrs["action"], event.marker.attrs.get("optimizer"))
        for event in sink.of(Kind.OPTIMIZER)
    ]


def test_optimizers_from_before_and_after_init_are_marked_and_numbered():
    earlier = torch.optim.SGD([parameter()], lr=0.1)
    with capturing() as sink:
        later = torch.optim.Adam([parameter()], foreach=True)
        earlier.step()
        later.step()
        earlier.zero_grad()
    assert actions(sink) == [("SGD", "step", 0), ("Adam", "step", 1), ("SGD", "zero_grad", 0)]
    assert sink.op("_foreach_addcdiv_").parent.name == "Adam"


def test_an_optimizers_work_is_marked_and_its_bookkeeping_is_not():
    weight = parameter()
    with capturing() as sink:
        optimizer = torch.optim.Adam([weight], foreach=True)
        optimizer.step()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        optimizer.zero_grad()
        weight.sum().item()
    names = sink.names(Kind.OP)
    assert names.count("zeros_like") == 2  # Adam's two moments, made in its first step
    assert names.count("_foreach_addcdiv_") == 2
    assert sink.op("_foreach_zero_").parent.marker.attrs["action"] == "zero_grad"
    assert sink.op("item").parent is None
    assert weight.grad is None


def test_operators_are_marked_after_an_optimizer_raises():
    weight = parameter()
    with capturing() as sink:
        optimizer = torch.optim.Adam([weight])
        optimizer.step()
        weight.grad = weight.grad.to_sparse()
        with pytest.raises(RuntimeError, match="sparse"):
            optimizer.step()
        weight.cos()
    assert sink.op("cos").parent is None


def test_a_subclass_with_a_closure_takes_one_step():
    class Delegating(torch.optim.SGD):
        def step(self, closure):
            return super().step(closure)

    def closure():
        optimizer.zero_grad()
        weight.sum().backward()

    weight = parameter()
    with capturing() as sink:
        torch.optim.SGD([weight], lr=0.1)
        optimizer = Delegating([weight], lr=0.1)
        optimizer.step(closure)
    assert actions(sink) == [("Delegating", "step", 0), ("Delegating", "zero_grad", 0)]
    assert sink.op("sum").parent is sink.of(Kind.BACKWARD)[0].parent is sink.of(Kind.OPTIMIZER)[0]


@pytest.mark.parametrize("made_before_init", [False, True])
def test_schedulers_still_see_the_step(made_before_init):
    def build():
        optimizer = torch.optim.SGD([parameter()], lr=1.0)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)

    built = build() if made_before_init else None
    with capturing() as sink, warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer, scheduler = built or build()
        optimizer.step()
        scheduler.step()
    optimizer.step()
    assert (actions(sink), scheduler.get_last_lr()) == ([("SGD", "step", 0)], [0.5])


def test_clipping_is_marked_even_if_imported_before_init():
    with capturing() as sink:
        clip_grad_norm_([parameter()], 1.0)
        torch.nn.utils.clip_grad_value_([parameter()], 1.0)
    assert actions(sink) == [("clip_grad_norm_", "clip", None), ("clip_grad_value_", "clip", None)]


@pytest.mark.parametrize(("factor", "updated"), [(1.0, True), (float("inf"), False)])
def test_a_scaled_step_is_one_step_even_when_skipped(factor, updated):
    weight = torch.ones(2, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.1), torch.amp.GradScaler("cpu")
    with capturing() as sink:
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert actions(sink) == [("SGD", "step", 0), ("SGD", "scale", 0), ("GradScaler", "scale", None)]
    assert bool(weight[0] < 1) == updated


@pytest.mark.parametrize(("workers", "prefetch_factor"), [(0, None), (1, 3)])
def test_each_wait_for_a_batch_is_a_range(workers, prefetch_factor):
    settings = {
        "num_workers": workers,
        "batch_size": 2,
        "pin_memory": False,
        "prefetch_factor": prefetch_factor,
        "persistent_workers": bool(workers),
    }
    with capturing() as sink:
        batches = iter(DataLoader(torch.arange(4), **settings))
        assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    assert [event.marker.attrs for event in sink.of(Kind.DATA)] == [settings] * 2
