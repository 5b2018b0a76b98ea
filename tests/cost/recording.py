"""Runs real torch calls and describes them as each kind of trace would."""

import functools

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from pyprof.cost import backward_cost
from pyprof.markers import Call, Opaque, Slice, TensorList, TensorSpec


def trained(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def frozen(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype)


def spec(*shape, dtype="float32", grad=False):
    return TensorSpec(shape, dtype, grad)


def described(value):
    if isinstance(value, torch.Tensor):
        return TensorSpec(tuple(value.shape), described(value.dtype), value.requires_grad)
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, torch.Tensor) for item in value):
            head = tuple(map(described, value[:8]))
            return TensorList(head, len(value), sum(item.numel() for item in value))
        return tuple(map(described, value))
    if isinstance(value, slice):
        return Slice(value.start, value.stop, value.step)
    if value is Ellipsis:
        return "..."
    if value is None or isinstance(value, int | float | str):
        return value
    return str(value).removeprefix("torch.")


def as_call(name, args, kwargs):
    keywords = tuple((key, described(value)) for key, value in kwargs.items())
    return Call(name, tuple(map(described, args)), keywords)


class PythonCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__.strip("_") if func.__name__.startswith("__") else func.__name__
        call = as_call(
            name.replace("_max_pool", "max_pool", name.startswith("_")), args, kwargs or {}
        )
        result = func(*args, **(kwargs or {}))
        self.seen.append((call, result))
        return result


class AtenCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append(as_call(func.overloadpacket.__name__, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def last_call(program):
    """The program's last torch call, and what it returned."""
    with PythonCalls() as recorded:
        program()
    return recorded.seen[-1]


def first_tensor(result):
    return result if isinstance(result, torch.Tensor) else result[0]


def node_names(result):
    found, pending = {}, [first_tensor(result).grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in found and "AccumulateGrad" not in node.name():
            found[node] = node.name()
            pending += [earlier for earlier, _ in node.next_functions]
    return list(found.values())


def backward_flops(call, result):
    costs = {name: backward_cost(call, name) for name in node_names(result)}
    assert None not in costs.values(), costs
    return sum(costs[name].flops for name in node_names(result))


@functools.cache
def counted_flops(program):
    """What torch.utils.flop_counter counts, forward and backward."""
    with FlopCounterMode(display=False) as counter:
        output = first_tensor(program())
        forward = counter.get_total_flops()
        output.sum().backward()
    return forward, counter.get_total_flops() - forward


def as_emit_nvtx(name, *shapes):
    return Call(name, tuple(TensorSpec(tuple(shape)) if shape else Opaque() for shape in shapes))
