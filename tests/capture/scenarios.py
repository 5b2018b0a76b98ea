"""Programs that instrumentation has been known to change. Each returns what it computed."""

import copy
import io
import pickle

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import gelu
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.capture.test_backward import Cube

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))

    def forward(self, x):
        return (self.body(x).T @ x).view(x.shape[1], -1) / x.size(0)


class Interrupted(Net):
    def forward(self, x):
        x = self.body(x)
        torch._dynamo.graph_break()
        return Cube.apply(x).sum()


def encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def raised(action):
    try:
        action()
    except Exception as error:
        return type(error), str(error).splitlines()[0]
    raise AssertionError("nothing was raised")


class CountingBackend:
    """Notes the size of each graph that it is given."""

    def __init__(self):
        torch._dynamo.reset()
        self.graph_sizes = []

    def __call__(self, graph, inputs):
        self.graph_sizes.append(len(graph.graph.nodes))
        return graph.forward


def train_compiled(model, **options):
    backend = CountingBackend()
    compiled = torch.compile(model, backend=backend, **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        compiled(torch.randn(3, 4)).sum().backward()
        optimizer.step()
    return backend.graph_sizes, list(model.parameters())


@scenario
def training():
    model = encoder_layer()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            gelu(model(torch.randn(2, 3, 8))).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return list(model.parameters())


@scenario
def compile_whole_graph():
    return train_compiled(Net(), fullgraph=True)


@scenario
def compile_with_a_graph_break():
    return train_compiled(Interrupted())


@scenario
def compile_torchs_own_layers():
    return train_compiled(nn.TransformerEncoderLayer(4, 2, 8), fullgraph=True)


@scenario
def compile_in_place_and_a_function_that_builds_a_layer():
    backend, model, x = CountingBackend(), Net(), torch.randn(3, 4)
    model.compile(backend=backend)
    function = torch.compile(lambda x: nn.Sequential(nn.Tanh())(x), backend=backend)
    return [function(model(x)) for _ in range(2)], backend.graph_sizes


@scenario
def compile_inference():
    backend, layer = CountingBackend(), encoder_layer().eval()
    with torch.no_grad():
        output = torch.compile(layer, backend=backend, fullgraph=True)(torch.randn(2, 3, 8))
    return output, backend.graph_sizes


@scenario
def compile_checkpointing_and_a_custom_function():
    class Checkpointed(Net):
        def forward(self, x):
            return Cube.apply(checkpoint(self.body, x, use_reentrant=False))

    return train_compiled(Checkpointed(), fullgraph=True)


@scenario
def compile_an_optimizer_step():
    backend, model = CountingBackend(), nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = torch.compile(lambda: optimizer.step(), backend=backend)
    for _ in range(2):
        model(torch.ones(2)).sum().backward()
        step()
    return model.weight, backend.graph_sizes


@scenario
def compile_a_whole_step_with_optimizer_state():
    backend, model = CountingBackend(), nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def step():
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    compiled = torch.compile(step, backend=backend)
    for take_step in (compiled, compiled, step, compiled):
        take_step()
    return model.weight, backend.graph_sizes


@scenario
def compile_backward_too():
    torch._dynamo.reset()
    model = Net()
    torch.compile(model, backend="aot_eager", dynamic=True)(torch.randn(3, 4)).sum().backward()
    return gradients(model)


@scenario
def script():
    x = torch.randn(2, 3, 8)
    return torch.jit.script(Net())(torch.randn(3, 4)), torch.jit.script(encoder_layer().eval())(x)


@scenario
def trace():
    traced = torch.jit.trace(Net(), torch.randn(3, 4))
    return traced(torch.randn(5, 4)), [node.kind() for node in traced.inlined_graph.nodes()]


@scenario
def symbolic_trace():
    traced = torch.fx.symbolic_trace(Net())
    return traced(torch.randn(3, 4)), traced.code


@scenario
def export():
    shapes = {"x": {0: torch.export.Dim("batch")}}
    programs = [
        torch.export.export(Net(), (torch.randn(3, 4),), dynamic_shapes=shapes, strict=strict)
        for strict in (False, True)
    ]
    return [
        (program.module()(torch.randn(5, 4)), [str(node.target) for node in program.graph.nodes])
        for program in programs
    ]


@scenario
def symbolic_shapes():
    def function(x):
        return torch.vmap(torch.sin)(torch.cat([x, x]))

    traced = make_fx(function, tracing_mode="symbolic")(torch.randn(3, 4))
    return traced(torch.randn(5, 6)), traced.code


@scenario
def function_transforms():
    model, x = Net(), torch.randn(2, 3, 4)
    return torch.vmap(model)(x), torch.vmap(torch.func.grad(lambda x: model(x).sum()))(x)


@scenario
def default_devices():
    with torch.device("meta"):
        inside = nn.Linear(2, 2)(torch.ones(2)).device
    torch.set_default_device("meta")
    try:
        by_default = torch.ones(1).device, torch.get_default_device()
    finally:
        torch.set_default_device(None)
    return inside, by_default, torch.ones(1).device


@scenario
def copying_and_pickling():
    layer, x, file = encoder_layer().eval(), torch.randn(2, 3, 8), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    return [twin(x) for twin in (*copies, torch.load(file, weights_only=False))]


@scenario
def forked_workers():
    return list(DataLoader(torch.arange(4.0), 2, num_workers=1, multiprocessing_context="fork"))


@scenario
def a_subclass_sees_the_same_calls():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.randn(3, 1, 4).as_subclass(Logged)
    result = Cube.apply(nn.MultiheadAttention(4, 2)(x, x, torch.cat([x]))[0]).sum()
    result.backward()
    return list(calls), type(result).__name__, result.item()


@scenario
def another_mode_sees_the_same_calls():
    calls = []

    class Logging(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return func(*args, **(kwargs or {}))

    layer, x = encoder_layer(), torch.randn(2, 3, 8)
    with Logging():
        Cube.apply(layer(x)).sum().backward()
    return calls


@scenario
def lazy_modules():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    return model(torch.randn(2, 5)), repr(model)


@scenario
def nested_sparse_and_meta_tensors():
    parts = [torch.randn(2, 3), torch.randn(4, 3)]
    nested = [torch.nested.nested_tensor(parts, layout=x) for x in (torch.strided, torch.jagged)]
    meta = torch.cat([torch.ones(2, device="meta")] * 2)
    product = torch.sparse.mm(torch.eye(2).to_sparse(), parts[0])
    joined = torch.cat([nested[0], nested[0]]).unbind()
    return [F.relu(x).unbind() for x in nested], joined, product, meta.device, tuple(meta.shape)


@scenario
def fused_inference():
    encoder = nn.TransformerEncoder(encoder_layer(), 2).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        output = encoder.forward(torch.randn(2, 3, 8), src_key_padding_mask=padding)
    assert not output[0, 2].any()
    return output


@scenario
def errors():
    x = torch.ones(3, requires_grad=True)
    y = x.sin()
    y.register_hook(lambda _: 1 / 0)
    actions = [
        lambda: Net()(x),
        lambda: x + "text",
        lambda: "text" - x,
        y.sum().backward,
        x.backward,
    ]
    return [raised(action) for action in actions]


@scenario
def checkpointing():
    model, x = Net(), torch.randn(3, 4, requires_grad=True)
    for reentrant in (False, True):
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    return gradients(model)


@scenario
def double_backward_and_a_retained_graph():
    x = torch.randn(3, requires_grad=True)
    (slope,) = torch.autograd.grad(Cube.apply(x).sum(), x, create_graph=True)
    slope.sum().backward(retain_graph=True)
    slope.sum().backward()
    return x.grad


@scenario
def a_gradient_is_not_copied():
    x, addresses = torch.ones(3, requires_grad=True), []
    x.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    x.sin().sum().backward()
    return addresses == [x.grad.data_ptr()]


@scenario
def no_value_is_read():
    kernels = []

    class Logging(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            kernels.append(str(func))
            return func(*args, **(kwargs or {}))

    x, scalar = torch.ones(3), torch.tensor(2)
    with Logging():
        torch.stack([x * scalar, x.clamp(max=scalar)])[:scalar]
    return kernels


@scenario
def the_users_own_profiler():
    with torch.profiler.profile() as profile:
        Net()(torch.ones(3, 4)).sum().backward()
    return sorted(event.name for event in profile.events())
