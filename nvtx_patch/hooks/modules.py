"""A range around each module call."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import partial
from types import FrameType
from typing import cast

from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.layer_names import Layer, LayerNames, unwrapped
from pyprof.nvtx_patch.marking.marker_writer import Attributes, MarkerWriter
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import (
    Args,
    End,
    Kwargs,
    call_safely,
    intercept,
    never_compiled,
)
from pyprof.nvtx_patch.patching.patches import Patches


def install(
    patches: Patches, writer: MarkerWriter, mode: OperatorMode, existing: Iterable[Module]
) -> LayerNames:
    names = LayerNames()
    for module in existing:
        names.link_children(module)

    @never_compiled
    def note_child(parent: Module, name: str, child: Module | None) -> None:
        if not is_dynamo_compiling() and child is not None:
            call_safely(names.link, parent, child)

    def begin_restoring(frame: FrameType, args: Args, kwargs: Kwargs) -> End:
        return partial(names.link_children, cast("Module", args[0]))

    patches.on_undo(register_module_module_registration_hook(note_child).remove)
    # Copying and unpickling bypass the hook.
    intercept(patches, Module, "__setstate__", begin_restoring)
    calls = _ModuleCalls(writer, mode, names)
    intercept(patches, Module, "__call__", calls.begin)
    return names


class _Thread(threading.local):
    # The innermost open call: its layer, and its module, which may be a wrapper.
    call: tuple[Layer, Module] | None = None


class _ModuleCalls:
    def __init__(self, writer: MarkerWriter, mode: OperatorMode, names: LayerNames) -> None:
        self._writer = writer
        self._mode = mode
        self._names = names
        self._thread = _Thread()

    def begin(self, frame: FrameType, args: Args, kwargs: Kwargs) -> End | None:
        if not self._writer.is_recording():
            return None
        module, outer = cast("Module", args[0]), self._thread.call
        layer = self._names.layer_of(module, None if outer is None else outer[0])
        if outer is not None and outer[0] is layer and unwrapped(outer[1]) is not outer[1]:
            return None  # its wrapper has opened the range
        attrs: Attributes = (("type", layer.type_name),)
        if layer.model:
            attrs += (("model", layer.model),)
        end_range = self._writer.begin(Kind.MODULE, layer.name, attrs, frame)
        if end_range is None:
            return None
        self._thread.call = layer, module
        # Only the thread that called init() has the mode to begin with.
        return partial(self._end, end_range, outer, outer is None and self._mode.attach())

    def _end(self, end_range: End, outer: tuple[Layer, Module] | None, attached: bool) -> None:
        self._thread.call = outer
        if attached:
            self._mode.detach()
        end_range()
