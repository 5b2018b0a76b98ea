"""Custom operators, and APEX.

APEX needs a GPU to build. These tests use a look-alike with its module paths and calling convention.
"""

import sys

import pytest
import torch
from torch import nn

from tests.stacks.tables import cells, distinct

X = torch.ones(3, 4)

APPLIER = """
class MultiTensorApply:
    def __call__(self, op, noop_flag_buffer, tensor_lists, *args):
        return op(2048, noop_flag_buffer, tensor_lists, *args)
"""


@torch.library.custom_op("pyprof_tests::linear", mutates_args=())
def doubled(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_autograd(lambda ctx, gradient: (gradient * 2, None))


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(4, 4))

    def forward(self, x):
        return self.function(x, self.weight)


@pytest.mark.parametrize("overload", [False, True])
def test_a_custom_operator_keeps_its_namespace_and_borrows_no_formula(overload, recorded):
    packets = torch.ops.pyprof_tests.linear, torch.ops.aten.linear
    model = nn.Sequential(*(Around(p.default if overload else p) for p in packets))
    with recorded() as run:
        model(X.clone().requires_grad_()).sum().backward()
    custom, builtin = (run.ops[run.ops.op == op] for op in ("pyprof_tests::linear", "linear"))
    assert (list(custom.layer), distinct(custom.flops)) == (["Sequential.0"], {None})
    assert cells(custom.input_shapes) == [[[3, 4], [4, 4]]]
    assert (list(builtin.layer), list(builtin.flops)) == (["Sequential.1"], [2 * 3 * 4 * 4])
    node = run.ops[run.ops.op.str.contains("pyprof_tests_linear") & (run.ops.phase == "backward")]
    assert list(node.layer) == ["Sequential.0"]


@pytest.fixture
def apex_on_path(tmp_path, monkeypatch):
    package = tmp_path / "apex" / "multi_tensor_apply"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    (package / "multi_tensor_apply.py").write_text(APPLIER)
    (package / "__init__.py").write_text(
        "from .multi_tensor_apply import MultiTensorApply\nmulti_tensor_applier = MultiTensorApply()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "apex"]:
        del sys.modules[name]


def multi_tensor_adam(chunk_size, flag, tensor_lists, rate):
    with torch._C.DisableTorchFunction(), torch.no_grad():  # an extension's work is unseen
        torch._foreach_add_(tensor_lists[1], tensor_lists[0], alpha=-rate)


class FusedAdam(torch.optim.Optimizer):
    def step(self):
        from apex.multi_tensor_apply import multi_tensor_applier

        parameters = self.param_groups[0]["params"]
        lists = [[p.grad for p in parameters], parameters]
        multi_tensor_applier(multi_tensor_adam, None, lists, 0.5)


class FusedLayerNormAffineFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient, torch.ones(4, 4)


@pytest.mark.parametrize("imported_first", [True, False])
def test_an_apex_look_alike_has_its_kernels_marked(imported_first, apex_on_path, recorded):
    if imported_first:
        __import__("apex.multi_tensor_apply")
    finders = list(sys.meta_path)
    model = nn.Sequential(Around(FusedLayerNormAffineFunction.apply))
    optimizer = FusedAdam(model.parameters(), {})
    with recorded() as run:
        model(X).sum().backward()
        optimizer.step()
    found = run.ops[run.ops.op.str.startswith(("Fused", "multi_tensor"))]
    assert list(found.op) == [
        "FusedLayerNormAffineFunction",
        "FusedLayerNormAffineFunctionBackward",
        "multi_tensor_adam",
    ]
    assert list(found.phase) == ["forward", "backward", "optimizer"]
    assert list(found.layer[:2]) == ["Sequential.0"] * 2
    assert cells(found.input_shapes[2:]) == [[[4, 4], [4, 4]]]
    assert model[0].weight.unique().tolist() == [0.5]
    assert [f for f in sys.meta_path if "pyprof" in type(f).__module__ and f not in finders] == []
