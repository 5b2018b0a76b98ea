"""Bytes against the tensors that torch really returns; FLOPs against counts done on paper."""

import pytest
import torch
from torch.nn import functional as F

from pyprof.cost import Cost, backward_cost, op_category, op_cost
from pyprof.markers import Call, Opaque, Slice, TensorList
from tests.cost.recording import (
    AtenCalls,
    as_emit_nvtx,
    backward_flops,
    first_tensor,
    frozen,
    last_call,
    spec,
    trained,
)

HALF = torch.bfloat16
IDS = torch.tensor([0, 2, 2])
MASK = torch.ones(3, 4, dtype=torch.bool)

# Operators that read all of their inputs and write all of their outputs.
STREAMING = {
    "mask added to floats": lambda: frozen(2, 3, 4) + MASK,
    "mixed widths": lambda: frozen(3, 4, dtype=HALF) * frozen(4),
    "two 16-bit types": lambda: frozen(3, dtype=HALF) * frozen(3, dtype=torch.float16),
    "0-d operand": lambda: frozen(3, dtype=HALF) * frozen(),
    "in place": lambda: frozen(3, dtype=HALF).add_(frozen(3)),
    "integer division": lambda: IDS / 2,
    "integer times float": lambda: IDS * 0.5,
    "comparison": lambda: frozen(3, 1) > frozen(4),
    "where": lambda: torch.where(MASK, frozen(4), 0.0),
    "where as a method": lambda: frozen(4).where(MASK, 0.0),
    "masked_fill": lambda: frozen(3, 4).masked_fill(MASK, 0.0),
    "pairwise max": lambda: torch.max(frozen(3, 1), frozen(4)),
    "gelu": lambda: F.gelu(frozen(3, 4), approximate="tanh"),
    "glu": lambda: F.glu(frozen(3, 4)),
    "softmax": lambda: F.softmax(frozen(3, 4, dtype=HALF), dim=-1, dtype=torch.float32),
    "16-bit input, 32-bit weight": lambda: F.layer_norm(frozen(3, 4, dtype=HALF), (4,), frozen(4)),
    "batch_norm": lambda: F.batch_norm(frozen(3, 4), frozen(4), frozen(4), frozen(4), frozen(4)),
    "sum": lambda: frozen(2, 3, 4).sum((0, -1)),
    "sum of a mask": lambda: MASK.sum(dim=1),
    "max with indices": lambda: frozen(3, 4).max(1),
    "argmax": lambda: frozen(3, 4).argmax(),
    "norm": lambda: frozen(3, 4).norm(dim=0),
    "var_mean": lambda: torch.var_mean(frozen(3, 4), dim=1),
    "cumsum": lambda: MASK.cumsum(0),
    "max_pool": lambda: F.max_pool2d(frozen(2, 3, 9, 8), 3, 2, 1, ceil_mode=True),
    "pool, dropped window": lambda: F.avg_pool1d(frozen(2, 3, 5), 2, 2, 1, ceil_mode=True),
    "pool with indices": lambda: F.max_pool1d(frozen(2, 9), 2, dilation=2, return_indices=True),
    "adaptive pool": lambda: F.adaptive_avg_pool2d(frozen(2, 3, 7, 5), (3, None)),
    "interpolate": lambda: F.interpolate(frozen(1, 2, 3, 5), scale_factor=1.5, mode="bilinear"),
    "conv": lambda: F.conv2d(frozen(2, 4, 9, 8), frozen(6, 2, 3, 2), frozen(6), 2, 1, (2, 1), 2),
    "transposed conv": lambda: F.conv_transpose1d(
        frozen(2, 4, 5), frozen(4, 3, 3), None, 3, 1, 2, 2, 2
    ),
    "matrix times vector": lambda: frozen(2, 3, 4) @ frozen(4),
    "attention": lambda: F.scaled_dot_product_attention(
        frozen(2, 3, 8), frozen(2, 4, 8), frozen(2, 4, 6), MASK
    ),
    "cross_entropy": lambda: F.cross_entropy(frozen(3, 4), IDS, reduction="none"),
    "soft targets": lambda: F.cross_entropy(frozen(3, 4, 2), frozen(3, 4, 2), reduction="none"),
    "mse_loss": lambda: F.mse_loss(frozen(3, 4), frozen(3, 4)),
    "cast": lambda: frozen(3, 4).to("cpu", HALF),
    "half": lambda: frozen(3, 4).half(),
    "cat": lambda: torch.cat([frozen(3, dtype=HALF), frozen(4)]),
    "pad": lambda: F.pad(frozen(2, 3, 4), (1, 2, 0, -1)),
    "repeat": lambda: frozen(3, 4).repeat(2, 1, 3),
    "scatter": lambda: frozen(4).scatter(0, IDS, frozen(3)),
    "zeros": lambda: torch.zeros(3, 4, dtype=HALF),
    "foreach": lambda: torch._foreach_mul([frozen(3), frozen(4)], [frozen(3), frozen(4)]),
}


@pytest.mark.parametrize("program", STREAMING.values(), ids=STREAMING)
def test_bytes_are_those_of_the_real_inputs_and_outputs(program):
    call, result = last_call(program)
    read = sum(t.numel * getattr(torch, t.dtype).itemsize for t in call.tensors())
    outputs = [result] if isinstance(result, torch.Tensor) else result
    assert op_cost(call).bytes == read + sum(output.nbytes for output in outputs)


@pytest.mark.parametrize(
    "program",
    [
        lambda: frozen(5, 4)[IDS],
        lambda: frozen(5, 4, 6)[1::2, None, IDS, ...],
        lambda: frozen(5, 4, 6)[IDS, IDS],
        lambda: frozen(5, 4, 6)[..., -1, IDS],
        lambda: frozen(5, 4).index_select(1, IDS),
        lambda: frozen(5).gather(0, IDS),
        lambda: F.embedding(IDS, frozen(100, 4)),
        lambda: torch.embedding(frozen(100, 4), IDS),
    ],
)
def test_lookups_read_only_what_they_return(program):
    call, result = last_call(program)
    indices = sum(8 * t.numel for t in call.tensors() if t.dtype == "int64")
    assert op_cost(call) == Cost(0, indices + 2 * result.nbytes)


# The program, then its forward and backward FLOPs.
COUNTED = {
    "add": (lambda: trained(3, 4) + trained(3, 4), 12, 0),
    "add, broadcast": (lambda: trained(3, 4) + trained(4), 12, 12),
    "sub": (lambda: trained(3, 4) - trained(3, 4), 12, 12),
    "mul": (lambda: trained(3, 4) * trained(3, 4), 12, 24),
    "mul by a constant": (lambda: trained(3, 4) * frozen(3, 4), 12, 12),
    "div": (lambda: trained(3, 4) / 2, 12, 12),
    "pow": (lambda: trained(3, 4) ** 2, 12, 36),
    "exp": (lambda: trained(3, 4).exp(), 12, 12),
    "clamp": (lambda: trained(3, 4).clamp(0, 1), 12, 12),
    "relu": (lambda: F.relu(trained(3, 4)), 12, 12),
    "relu6": (lambda: F.relu6(trained(3, 4)), 24, 24),
    "sigmoid": (lambda: trained(3, 4).sigmoid(), 36, 36),
    "softmax": (lambda: trained(3, 4).softmax(1), 60, 48),
    "layer_norm": (lambda: F.layer_norm(trained(3, 4), (4,), trained(4), trained(4)), 96, 156),
    "group_norm": (lambda: F.group_norm(trained(3, 4), 2), 72, 108),
    "batch_norm": (lambda: F.batch_norm(trained(3, 4), None, None, training=True), 72, 108),
    "frozen batch_norm": (lambda: F.batch_norm(trained(3, 4), frozen(4), frozen(4)), 24, 12),
    "instance_norm": (lambda: F.instance_norm(trained(1, 3, 4)), 72, 108),
    "sum": (lambda: trained(3, 4).sum(0), 12, 0),
    "mean": (lambda: trained(3, 4).mean(), 12, 12),
    "max_pool": (lambda: F.max_pool2d(trained(1, 2, 4, 4), 2), 32, 8),
    "avg_pool": (lambda: F.avg_pool1d(trained(1, 2, 5), 3, 1), 18, 18),
    "adaptive pool": (lambda: F.adaptive_avg_pool1d(trained(1, 1, 5), 3), 2 + 3 + 2, 7),
    "global pool": (lambda: F.adaptive_avg_pool2d(trained(1, 2, 3, 3), 1), 18, 18),
    "embedding": (lambda: F.embedding(IDS, trained(9, 4)), 0, 12),
    "embedding_bag": (lambda: F.embedding_bag(IDS[None], trained(9, 4)), 12, 12),
    "dropout": (lambda: F.dropout(trained(3, 4), 0.1), 24, 24),
    "cross_entropy": (lambda: F.cross_entropy(trained(3, 4), IDS), 60 + 6, 48 + 3),
    "mse_loss": (lambda: F.mse_loss(trained(3, 4), frozen(3, 4)), 36, 36),
    "index": (lambda: trained(5, 4)[IDS], 0, 12),
    "scatter_add": (lambda: trained(4).scatter_add(0, IDS, trained(3)), 3, 0),
    "expand": (lambda: trained(1, 4).expand(3, -1), 0, 12),
    "cast": (lambda: trained(3, 4).to(HALF), 0, 0),
    "chunk": (lambda: trained(4, 4).chunk(2), 0, 0),
}


@pytest.mark.parametrize(("program", "forward", "backward"), COUNTED.values(), ids=COUNTED)
def test_flops_over_the_real_nodes(program, forward, backward):
    call, result = last_call(program)
    assert (op_cost(call).flops, backward_flops(call, result)) == (forward, backward)


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "sigmoid",
        "softmax",
        "layer_norm",
        "group_norm",
        "batch_norm",
        "max_pool",
        "avg_pool",
        "embedding",
        "mse_loss",
        "cross_entropy",
    ],
)
def test_aten_backward_operators_agree_with_the_nodes(name):
    program, _, backward = COUNTED[name]
    output = first_tensor(program())
    with AtenCalls() as recorded:
        output.backward(torch.ones_like(output))
    calls = [call for call in recorded.calls if "backward" in call.name]
    assert sum(op_cost(call).flops for call in calls) == backward
    assert all(op_cost(call).bytes and op_category(call.name) for call in calls)


def test_a_dense_embedding_gradient_writes_the_whole_table():
    call = Call("embedding", (spec(3, dtype="int64"), spec(100, 4, grad=True)))
    assert backward_cost(call, "EmbeddingBackward0") == Cost(12, 3 * 8 + 4 * (12 + 400))


def test_a_slice_is_free_but_its_gradient_is_not():
    call = Call("getitem", (spec(10, 4, grad=True), Slice(2, 5, None)))
    assert op_cost(call) == Cost(0, 0)
    assert backward_cost(call, "SliceBackward0") == Cost(0, 4 * (12 + 40))


def test_assignment_touches_only_the_region():
    call = Call("setitem", (spec(10, 4), Slice(None, 3, None), spec(4)))
    assert op_cost(call) == Cost(0, 4 * (4 + 12))


def test_what_a_boolean_index_selects_is_unknown():
    assert op_cost(Call("getitem", (spec(10), spec(10, dtype="bool")))) is None


@pytest.mark.parametrize("name", ["view", "t", "transpose", "expand", "empty", "detach", "t_"])
def test_views_are_free_even_without_arguments(name):
    assert op_cost(Call(name)) == Cost(0, 0)


@pytest.mark.parametrize("name", ["reshape", "contiguous", "flatten", "to", "float"])
def test_possible_copies_count_only_if_launched(name):
    assert op_cost(Call(name, (spec(3, 4),))) == Cost(0, 96, only_if_launched=True)


def test_dropout_that_is_off_is_free():
    assert op_cost(Call("dropout", (spec(3),), (("training", False),))) == Cost(0, 0)
    assert op_cost(Call("dropout", (spec(3), 0.0))) == Cost(0, 0)
    assert op_cost(as_emit_nvtx("dropout", [3], [], [])) == Cost(6, None, only_if_launched=True)


def test_an_unrecorded_array_is_not_taken_for_a_scalar():
    assert op_cost(Call("add", (spec(3), Opaque("ndarray")))) is None


def test_long_lists_count_in_full():
    many = TensorList((spec(10),) * 8, 100, 1000)
    assert op_cost(Call("_foreach_addcmul_", (many, many, many, Opaque("float")))) == Cost(
        3000, 16000
    )
    assert op_cost(Call("cat", (many,))) == Cost(0, 8000)


def test_flattened_lists_count_only_where_their_number_is_known():
    assert op_cost(as_emit_nvtx("_foreach_addcdiv_", *[[5]] * 6, [])) == Cost(30, None)
    assert op_cost(as_emit_nvtx("_foreach_add_", [5], [5], [])) is None


@pytest.mark.parametrize(
    ("optimizer", "options", "name", "flops", "passes"),
    [
        (torch.optim.Adam, {}, "_fused_adam_", 13, 7),
        (torch.optim.AdamW, {"amsgrad": True}, "_fused_adamw_", 15, 9),
        (torch.optim.SGD, {}, "_fused_sgd_", 2, 3),
        (torch.optim.SGD, {"momentum": 0.9}, "_fused_sgd_", 4, 5),
    ],
)
def test_fused_optimizers(optimizer, options, name, flops, passes):
    params = [trained(3, 4), trained(8)]
    for param in params:
        param.grad = torch.ones_like(param)
    with AtenCalls() as recorded:
        optimizer(params, fused=True, **options).step()
    costs = [op_cost(call) for call in recorded.calls if call.name == name]
    assert costs == [Cost(20 * flops, 20 * 4 * passes)]
