"""The names of module ranges."""

import copy
import threading

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from pyprof.markers import Kind
from tests.capture.memory_sink import capturing

X = torch.ones(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(2))
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Custom(Net):
    def forward(self, body):
        return body(self)


NET_LAYERS = [f"Net.{path}".rstrip(".") for path, _ in Net().named_modules() if path != "blocks"]


def test_names_follow_named_modules():
    with capturing() as sink:
        Net()(X)
    assert sink.names(Kind.MODULE) == NET_LAYERS
    assert [e.marker.attrs for e in sink.of(Kind.MODULE)[:3]] == [
        {"type": name} for name in ("Net", "Sequential", "Linear")
    ]


@pytest.mark.parametrize("made", ["before", "after", "by deepcopy"])
def test_a_submodule_is_named_though_its_parent_is_never_called(made):
    model = None if made == "after" else Net()
    with capturing() as sink:
        model = copy.deepcopy(model) if made == "by deepcopy" else model or Net()
        model.blocks[1][0](X)
        model.forward(X)
    assert sink.names(Kind.MODULE) == ["Net.blocks.1.0", *NET_LAYERS[1:]]


def test_a_shared_module_has_its_first_path_under_the_calling_root():
    model = Custom()
    model.alias = model.head
    other = nn.Sequential(model.head)
    with capturing() as sink:
        model(lambda self: self.alias(self.head(X)))
        other(X)
    expected = ["Custom", "Custom.head", "Custom.head", "Sequential", "Sequential.0"]
    assert sink.names(Kind.MODULE) == expected


def test_modules_made_on_the_fly_belong_to_their_caller():
    model = Custom()
    with capturing() as sink:
        model(lambda self: nn.Tanh()(self.blocks[0][:1](X)))
        nn.MSELoss()(X, X)
    expected = ["Custom", "Custom.<Sequential>", "Custom.blocks.0.0", "Custom.<Tanh>", "MSELoss"]
    assert sink.names(Kind.MODULE) == expected


def test_names_follow_changes_to_the_model():
    with capturing() as sink:
        model, part = Custom(), nn.Linear(4, 4)
        part(X)
        model.extra = part
        part(X)
        model.blocks.insert(2, nn.Linear(4, 4))
        model(lambda self: self.blocks[2](X))
    assert sink.names(Kind.MODULE) == ["Linear", "Custom.extra", "Custom", "Custom.blocks.2"]


def test_live_roots_of_one_class_are_numbered():
    with capturing() as sink:
        first, second = Net(), Net()
        for model in (first, second, first):
            model.head(X)
        del first, model
        Net()(X)
    assert [e.marker.attrs.get("model") for e in sink.of(Kind.MODULE)[:4]] == [None, 1, None, None]


def _with_checkpointed_block(model):
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    return model


@pytest.mark.parametrize("wrapped", [nn.DataParallel, _with_checkpointed_block])
def test_wrappers_leave_no_trace(wrapped):
    model = wrapped(Net())
    with capturing() as sink:
        model(X)
    assert sink.names(Kind.MODULE) == NET_LAYERS


@pytest.mark.skipif(torch.__version__ < "2.5", reason="its graphs call the modules themselves")
def test_a_compiled_model_is_one_range_under_its_own_name():
    model = torch.compile(Net(), backend="eager")
    with capturing() as sink:
        model(X)
    assert sink.names(Kind.MODULE) == ["Net"]


def test_modules_need_not_be_hashable():
    class Unhashable(nn.ReLU):
        __hash__ = None

    model = Custom()
    model.head = Unhashable()
    with capturing() as sink:
        model(lambda self: self.head(X))
    assert sink.names(Kind.MODULE) == ["Custom", "Custom.head"]


def test_a_model_called_on_another_thread_has_its_operators_marked():
    thread = threading.Thread(target=Net(), args=(X,))
    with capturing() as sink:
        thread.start()
        thread.join()
    assert [(e.layer, e.thread) for e in sink.of(Kind.OP, "linear")] == [
        (layer, thread.ident) for layer in ("Net.blocks.0.0", "Net.blocks.1.0", "Net.head")
    ]
