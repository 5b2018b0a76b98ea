"""An operator around FSDP's gathering and reducing of one module's parameters, with that layer.

FSDP does this work ahead of time or afterwards, in hooks on other layers' tensors and at the end of
the backward pass. So what encloses it does not say whose it is.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from types import FrameType

from torch.nn import Module

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.frames import StackKey, stack_key
from pyprof.nvtx_patch.marking.layer_names import LayerNames
from pyprof.nvtx_patch.marking.marker_writer import Attributes, MarkerWriter
from pyprof.nvtx_patch.patching import torch_internals
from pyprof.nvtx_patch.patching.interception import Args, End, Kwargs
from pyprof.nvtx_patch.patching.late_imports import intercept_private
from pyprof.nvtx_patch.patching.patches import Patches

_UNKNOWN_STACK: StackKey = (True, ())


def install(patches: Patches, writer: MarkerWriter, names: LayerNames | None) -> None:
    if names is None:
        return
    ranges = _ShardRanges(writer, names)
    for operator, steps in (
        ("fsdp_unshard", torch_internals.FSDP_UNSHARD),
        ("fsdp_reduce", torch_internals.FSDP_REDUCE),
    ):
        for name, modules_of in steps:
            intercept_private(patches, name, partial(ranges.begin, operator, modules_of))


class _ShardRanges:
    def __init__(self, writer: MarkerWriter, names: LayerNames) -> None:
        self._writer = writer
        self._names = names
        # By layer: the stack of its last forward call, which its backward work carries too.
        self._stacks: weakref.WeakKeyDictionary[object, StackKey] = weakref.WeakKeyDictionary()

    def begin(
        self,
        operator: str,
        modules_of: Callable[[Args], Sequence[Module]],
        frame: FrameType,
        args: Args,
        kwargs: Kwargs,
    ) -> End | None:
        if not self._writer.is_recording() or not (modules := modules_of(args)):
            return None
        layers = [self._names.layer_of(module, None) for module in modules]
        attrs: Attributes = (("layer", layers[0].name), *layers[0].attributes)
        if len(layers) > 1:
            levels = zip(*(layer.name.split(".") for layer in layers), strict=False)
            parent = ".".join(names[0] for names in takewhile(lambda x: len(set(x)) == 1, levels))
            attrs = (("layer", parent), ("model", layers[0].model))
        if torch_internals.current_graph_task() == torch_internals.NO_GRAPH_TASK:
            self._stacks[layers[0]] = stack_key(frame.f_back, None)
            return self._writer.begin(Kind.OP, operator, attrs, frame)
        stack = self._stacks.get(layers[0], _UNKNOWN_STACK)
        label = self._writer.label(Kind.OP, operator, attrs, stack)
        if label is None:
            return None
        self._writer.sink.push(label, None)
        return self._writer.sink.pop
