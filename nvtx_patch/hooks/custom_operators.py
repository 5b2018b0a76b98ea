"""Operators that the function mode never sees: autograd Functions, and what the user wraps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import FrameType, MethodType
from typing import Any, cast

from torch.autograd.function import BackwardCFunction, Function

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.frames import stack_key
from pyprof.nvtx_patch.marking.marker_writer import MarkerWriter
from pyprof.nvtx_patch.marking.operators import Operator
from pyprof.nvtx_patch.patching.interception import Args, End, Kwargs, intercepted, never_compiled
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.torch_internals import FunctionBase, function_class_of


def install(patches: Patches, writer: MarkerWriter) -> None:
    @never_compiled
    def apply(cls: type, /, *args: object, **kwargs: object) -> object:
        base: Any = super(FunctionBase, cls)
        return base.apply(*args, **kwargs)

    def begin(frame: FrameType, args: Args, kwargs: Kwargs) -> End | None:
        operator = Operator(cast("type", args[0]).__name__, follows_autocast=False)
        return writer.begin_operator(operator, frame, args[1:], kwargs)

    # `Function.apply` ends in `super().apply`. Stepping in there also catches an `apply` that was
    # bound before init(), and leaves alone the method that torch.compile recognises.
    marked_apply: object = classmethod(intercepted(apply, begin))
    if inspect.ismethod(Function.apply):
        patches.replace(FunctionBase, "apply", marked_apply)
        return

    def mark_instant(frame: FrameType, args: Args, kwargs: Kwargs) -> None:
        caller = frame.f_back
        if (caller and caller.f_code is apply.__code__) or not writer.is_recording():
            return
        label = writer.label(
            Kind.OP, function_class_of(args[0]).__name__, (), stack_key(caller, None)
        )
        if label is not None:
            next_number = writer.mark_any_gap()
            # The autograd node has its number already.
            writer.sink.push(label, None if next_number is None else next_number - 1)
            writer.sink.pop()

    # From torch 2.14 on, `Function.apply` is the C method itself. One that was bound earlier, as
    # torch.compile's is, shows only when it makes its context. That is enough to pair its node.
    patches.replace(Function, "apply", marked_apply)
    new_context = intercepted(lambda *args, **kwargs: None, mark_instant)
    patches.replace(BackwardCFunction, "__init__", new_context)


def wrap(patches: Patches, writer: MarkerWriter, owner: object, name: str) -> None:
    if patches.is_replaced(owner, name):
        return
    begin = partial(writer.begin_operator, Operator(name, follows_autocast=False))

    def marked(function: Callable[..., object]) -> Callable[..., object]:
        wrapper = intercepted(function, begin)
        vars(wrapper)["__prepare_scriptable__"] = lambda: function  # what TorchScript compiles
        return wrapper

    target = getattr(owner, name)
    replacement: object
    if inspect.isclass(owner):
        declared = inspect.getattr_static(owner, name, target)
        if isinstance(declared, classmethod):
            replacement = classmethod(marked(declared.__func__))
        elif isinstance(declared, staticmethod) or not hasattr(declared, "__get__"):
            replacement = staticmethod(marked(target))
        else:
            replacement = marked(target)
    elif inspect.ismethod(target) and target.__self__ is owner:
        # A bound method, unlike a closure, follows its object through deepcopy and pickle.
        replacement = MethodType(marked(target.__func__), owner)
    else:
        replacement = marked(target)
    patches.replace(owner, name, replacement)
