"""Node ranges, and the numbers that pair them with forward operators."""

import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pyprof.markers import Kind
from pyprof.nvtx_patch.patching import torch_internals
from tests.capture.memory_sink import capturing

ACCUMULATE = "torch::autograd::AccumulateGrad"


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.pow(3)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].square() * 3


cube_bound_before_init = Cube.apply


def leaf():
    return torch.ones(2, 2, requires_grad=True)


def pairs(sink):
    numbered = [node for node in sink.of(Kind.NODE) if node.payload is not None]
    return [(node.name, sink.maker_of(node).name or "gap") for node in numbered]


def test_each_node_has_a_range_inside_backward_and_pairs_with_its_operator():
    x = leaf()
    with capturing() as sink:
        x.float().sin().T.sum().backward()
    expected = [("SumBackward0", "sum"), ("PermuteBackward0", "T"), ("SinBackward0", "sin")]
    assert pairs(sink) == expected
    (entry,) = sink.of(Kind.BACKWARD)
    assert {node.parent for node in sink.of(Kind.NODE)} == {entry}
    assert [node.payload for node in sink.of(Kind.NODE, ACCUMULATE)] == [None]
    assert (entry.parent, entry.marker.frames[-1].file) == (None, __file__)


def test_only_a_gradient_that_backward_makes_itself_is_an_operator():
    x, given = leaf(), torch.ones(())
    with capturing() as sink:
        x.sum().backward(given)
        torch.autograd.grad(x.sum(), x)
    assert sink.op("ones_like").marker.attrs == {"phase": "backward"}


def test_a_parameters_node_names_its_layer_and_what_it_moves():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    with capturing() as sink:
        for _ in range(2):
            model(torch.ones(2)).sum().backward()
    assert [node.marker.attrs for node in sink.of(Kind.NODE, ACCUMULATE)] == [
        {"layer": "Sequential.0", "type": "Linear", "bytes": passes * 16} for passes in (2, 3)
    ]


@pytest.mark.skipif(
    torch.__version__ < "2.5", reason="its nodes do not tell their gradients' dtypes"
)
def test_the_node_of_a_cast_says_what_it_moves():
    with capturing() as sink, torch.autocast("cpu", torch.bfloat16):
        (leaf() @ torch.ones(2)).sum().backward()
    (cast,) = sink.of(Kind.NODE, "ToCopyBackward0")
    assert cast.marker.attrs == {"bytes": 4 * (2 + 4)}


def test_the_node_of_a_view_says_what_it_moves_only_if_it_may_copy():
    x = leaf()
    with capturing() as sink:
        x.view(2, 2).backward(torch.ones(2, 2))
        x.view(2, 2).backward(torch.ones(2, 2).T)
    attrs = [node.marker.attrs for node in sink.of(Kind.NODE, "ViewBackward0")]
    assert attrs == [{}, {"bytes": 2 * 16}]


def test_a_custom_function_is_an_operator_and_its_backward_is_marked():
    x = leaf()
    with capturing() as sink:
        cube_bound_before_init(x).sum().backward()
    assert pairs(sink) == [("SumBackward0", "sum"), ("CubeBackward", "Cube")]
    # From torch 2.14 on, an `apply` that was bound earlier leaves only an instant.
    assert sink.op("pow").parent is (sink.op("Cube") if torch.__version__ < "2.14" else None)
    square = sink.op("square")
    assert square.parent.name == "CubeBackward"
    assert [frame.function for frame in square.marker.frames] == ["backward"]
    assert not square.marker.whole_stack


@pytest.mark.parametrize("comes_last", [False, True])
def test_nodes_made_out_of_sight_belong_to_a_gap(comes_last):
    x = leaf()
    with capturing() as sink:
        y = x.sum().sin()
        with torch._C.DisableTorchFunction():
            y = y.exp()
        (y if comes_last else y.cos()).backward()
    assert pairs(sink)[-3:-1] == [("ExpBackward0", "gap"), ("SinBackward0", "sin")]


def test_nodes_made_by_a_node_belong_to_a_gap_inside_it():
    x = leaf()
    with capturing() as sink:
        (gradient,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        gradient.sum().backward()
    assert [e.marker.attrs["create_graph"] for e in sink.of(Kind.BACKWARD)] == [True, False]
    gap = sink.maker_of(sink.of(Kind.NODE, "CosBackward0")[0])
    assert (gap.marker.kind, gap.parent.name) == (Kind.GAP, "SinBackward0")


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_marked_under_its_layer(reentrant):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with capturing() as sink:
        checkpoint(model, model[0](leaf()), use_reentrant=reentrant).sum().backward()
    recomputed = [op for op in sink.of(Kind.OP, "linear") if any(op.ancestors(Kind.NODE))]
    assert [op.layer for op in recomputed] == ["Sequential.0"]
    # The nested pass accumulates into both parameters too, and each time is one range.
    assert len(sink.of(Kind.NODE, ACCUMULATE)) == (6 if reentrant else 3)


def test_recomputation_on_an_engine_thread_is_marked():
    # Past 60 nested passes the engine moves to a thread of its own, as it always does for CUDA.
    def nest(x, depth):
        return checkpoint(nest, x, depth - 1, use_reentrant=True) if depth else Cube.apply(x)

    with capturing() as sink:
        nest(leaf(), 62).sum().backward()
    square = sink.op("square")
    assert square.thread != threading.get_ident()
    assert square.parent.name == "CubeBackward"
    assert not any(e.marker.whole_stack for e in sink.events if e.thread == square.thread)


def test_hooks_do_not_pile_up_on_a_retained_graph():
    loss = leaf().sum()
    with capturing() as sink:
        loss.backward(retain_graph=True)
        loss.backward(retain_graph=True)
    loss.backward()
    assert sink.names(Kind.NODE) == ["SumBackward0", ACCUMULATE] * 2


def test_engine_callbacks_run_outside_the_last_node():
    x = leaf()
    engine = torch.autograd.Variable._execution_engine
    x.register_hook(lambda _: engine.queue_callback(lambda: x.grad.mul_(2)))
    with capturing() as sink:
        x.sum().backward()
    assert sink.op("mul_").parent.marker.kind is Kind.BACKWARD


def test_emit_nvtx_keeps_the_nodes_to_itself(monkeypatch):
    nvtx = torch._C._profiler.ActiveProfilerType.NVTX
    monkeypatch.setattr(torch_internals, "_profiler_type", lambda: nvtx)
    with capturing() as sink:
        leaf().sum().backward()
    assert (len(sink.of(Kind.BACKWARD)), sink.of(Kind.NODE)) == (1, [])
