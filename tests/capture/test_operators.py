"""What an operator's marker says: its name, arguments and stack."""

import inspect
import json
import math
import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from pyprof.markers import Kind, Opaque, Slice, TensorList, TensorSpec
from tests.capture.memory_sink import capturing


def spec(*shape, dtype="float32", requires_grad=False):
    return TensorSpec(shape, dtype, requires_grad)


SPELLINGS = [
    ("matmul", ["x @ x", "x.matmul(x)", "torch.matmul(x, x)", "x.__rmatmul__(x)"]),
    ("add", ["x + 1", "1 + x", "torch.ops.aten.add(x, x)", "torch.ops.aten.add.Tensor(x, x)"]),
    ("add_", ["x.__iadd__(1)", "x.add_(1)"]),
    ("div", ["x / 2", "2 / x", "x.div(2)"]),
    ("rsub", ["1 - x"]),
    ("pow", ["x ** 2", "2 ** x"]),
    ("floor_divide", ["x // 2"]),
    ("neg", ["-x"]),
    ("eq", ["x == x"]),
    ("bitwise_and", ["flag & flag"]),
    ("bitwise_not", ["~flag"]),
    ("getitem", ["x[0]"]),
    ("setitem", ["x.__setitem__(0, 1)"]),
    ("relu", ["F.relu(x)", "x.relu()", "torch.relu(x)"]),
    ("max_pool2d", ["F.max_pool2d(x, 2)", "torch.max_pool2d(x, 2)"]),
    ("linalg_vector_norm", ["torch.linalg.vector_norm(x)"]),
    ("fft_rfft", ["torch.fft.rfft(x)"]),
    ("_foreach_add", ["torch._foreach_add([x], 1)"]),
    ("mT", ["x.mT"]),
    ("item", ["flag.item()", "float(flag)", "int(flag)"]),
    ("is_nonzero", ["bool(flag)"]),
    ("tolist", ["x.tolist()"]),
    ("cpu", ["x.cpu()"]),
]


@pytest.mark.parametrize(("name", "expressions"), SPELLINGS, ids=[name for name, _ in SPELLINGS])
def test_an_operator_has_one_name_however_it_is_reached(name, expressions):
    scope = {"torch": torch, "F": F, "x": torch.ones(1, 2, 2), "flag": torch.tensor(True)}
    with capturing() as sink:
        for expression in expressions:
            eval(expression, scope)
    assert sink.names(Kind.OP) == [name] * len(expressions)


def test_metadata_is_not_marked():
    x = torch.ones(2, 3)
    with capturing() as sink, torch.no_grad(), torch.profiler.record_function("block"):
        answers = x.shape, x.size(1), x.dim(), len(x), x.is_contiguous(), x.dtype, x.grad
        x.requires_grad = True
    assert answers == ((2, 3), 3, 2, 2, True, torch.float32, None)
    assert sink.names(Kind.OP) == []


def test_arguments_are_recorded_as_passed():
    x, weight = torch.ones(1, 4, 5, 5), torch.ones(6, 2, 3, 3, requires_grad=True)
    with capturing() as sink:
        torch.conv2d(x, weight, None, (2, 1), padding="valid", groups=np.int64(2))
        x.to("cpu", torch.float16)
        torch.zeros(2, device=torch.device("meta"), layout=torch.strided)
        x[..., 1:4:2, None]
    conv = sink.op("conv2d").marker
    assert conv.args == (spec(1, 4, 5, 5), spec(6, 2, 3, 3, requires_grad=True), None, (2, 1))
    assert conv.kwargs == (("padding", "valid"), ("groups", 2))
    assert sink.op("to").marker.args[1:] == ("cpu", "float16")
    assert dict(sink.op("zeros").marker.kwargs) == {"device": "meta", "layout": Opaque("layout")}
    assert sink.op("getitem").marker.args[1] == ("...", Slice(1, 4, 2), None)


def test_reflected_matmul_lists_its_operands_in_order():
    left, right = torch.ones(2, 3), torch.ones(3, 4)
    with capturing() as sink:
        right.__rmatmul__(left)
    assert sink.op("matmul").marker.args == (spec(2, 3), spec(3, 4))


def test_equal_values_of_different_types_stay_apart():
    x = torch.ones(2)
    with capturing() as sink:
        for value in (1, True, 1.0):
            x * value
    assert [repr(e.marker.args[1]) for e in sink.of(Kind.OP)] == [
        "1",
        "True",
        repr(Opaque("float")),
    ]


def test_only_dropout_and_scale_factor_keep_their_floats():
    x = torch.ones(1, 1, 4, 4)
    with capturing() as sink:
        F.dropout(x, 0.25)
        F.interpolate(x, scale_factor=(1.5, 2.0))
        F.scaled_dot_product_attention(x, x, x, dropout_p=0.5, scale=0.3)
    assert dict(sink.op("dropout").marker.kwargs)["p"] == 0.25
    assert dict(sink.op("interpolate").marker.kwargs)["scale_factor"] == (1.5, 2.0)
    attention = sink.op("scaled_dot_product_attention").marker
    assert dict(attention.kwargs) == {"dropout_p": 0.5, "scale": Opaque("float")}


def test_a_tensor_list_has_a_head_and_totals():
    tensors = [torch.ones(size) for size in range(1, 101)]
    with capturing() as sink:
        torch.cat(tensors)
    head = tuple(spec(size) for size in range(1, 9))
    assert sink.op("cat").marker.args == (TensorList(head, 100, 5050),)


def test_awkward_lists_give_small_markers():
    mixed = [math.inf, torch.tensor(2.0), np.int32(3), 2**70]
    with capturing() as sink:
        torch.tensor(list(range(100_000)))
        torch.tensor(mixed, dtype=torch.float64)
    long, short = (event.marker.args for event in sink.of(Kind.OP))
    assert long == (Opaque("list"),)
    assert short == ((Opaque("float"), spec(), 3, Opaque("int")),)
    assert max(map(len, sink.texts)) < 10_000


def test_the_payload_is_the_number_of_the_node_to_come():
    x = torch.ones(2, requires_grad=True)
    with capturing() as sink:
        y = x.sin()
        with torch.no_grad():
            x.cos()
    assert sink.op("sin").payload == y.grad_fn._sequence_nr()
    assert sink.op("cos").payload is None


class LastKernelDtype(TorchDispatchMode):
    """Sees what ATen is given once autocast has done its casts."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if args and torch.is_tensor(args[0]):
            self.dtype = str(args[0].dtype).removeprefix("torch.")
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    "expression",
    [
        "F.linear(x, x)",
        "x @ x",
        "torch.einsum('bij,bjk->bik', cube, cube)",
        "F.conv1d(cube, cube)",
        "F.scaled_dot_product_attention(cube[None], cube[None], cube[None])",
        "F.mse_loss(x, x)",
        "F.cross_entropy(x, labels)",
        "torch.prod(x)",
        "F.layer_norm(x, (4,))",
        "x.softmax(0)",
        "x.exp()",
        "torch.mm(x, x, out=torch.empty_like(x))",
    ],
)
def test_dtypes_are_those_that_autocast_computes_in(expression, dtype):
    x, cube = torch.ones(4, 4, dtype=dtype), torch.ones(4, 4, 4, dtype=dtype)
    scope = {"torch": torch, "F": F, "x": x, "cube": cube, "labels": torch.arange(4)}
    with torch.autocast("cpu"), LastKernelDtype() as computed:
        eval(expression, scope)
    with capturing() as sink, torch.autocast("cpu"):
        eval(expression, scope)
    tensors = [a for a in sink.of(Kind.OP)[-1].marker.args if isinstance(a, TensorSpec)]
    assert {tensor.dtype for tensor in tensors} - {"int64"} == {computed.dtype}


def test_the_insides_of_multi_head_attention_are_marked():
    attention, x = nn.MultiheadAttention(8, 2), torch.ones(5, 3, 8)
    with capturing() as sink, torch.device("cpu"):
        attention(x, x, x, need_weights=False)
    whole = sink.op("multi_head_attention_forward")
    projections = sink.of(Kind.OP, "linear")
    assert [event.marker.args[1].shape for event in projections] == [(24, 8), (8, 8)]
    assert {e.parent for e in [*projections, sink.op("scaled_dot_product_attention")]} == {whole}


def test_each_marker_has_only_the_frames_below_the_enclosing_one():
    def helper(x):
        return x.sin(), inspect.currentframe().f_lineno

    class Net(nn.Module):
        def forward(self, x):
            return *helper(x), inspect.currentframe().f_lineno

    with capturing() as sink:
        (_, helper_line, forward_line), line = Net()(torch.ones(1)), inspect.currentframe().f_lineno
    op, module = sink.op("sin").marker, sink.of(Kind.MODULE)[0].marker
    assert [(f.file, f.line, f.function, f.library) for f in op.frames] == [
        (__file__, forward_line, "forward", False),
        (__file__, helper_line, "helper", False),
    ]
    assert (op.whole_stack, module.whole_stack) == (False, True)
    assert (module.frames[-1].file, module.frames[-1].line) == (__file__, line)
    assert module.frames[-2].library  # pytest


def test_files_are_absolute_and_the_standard_library_is_flagged():
    code = compile("json.loads('1', parse_int=lambda _: x.sin())", "relative.py", "eval")
    with capturing() as sink:
        eval(code, {"json": json, "x": torch.ones(1)})
    caller, innermost = sink.op("sin").marker.frames[-2:]
    assert (caller.file, caller.library) == (json.decoder.__file__, True)
    assert (innermost.file, innermost.library) == (os.path.abspath("relative.py"), False)
