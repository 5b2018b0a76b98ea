"""A range around each module call."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import partial
from types import FrameType
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.layer_names import Layer, LayerNames, unwrapped
from pyprof.nvtx_patch.marking.marker_writer import Attributes, Recorder
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import (
    End,
    followed_by,
    intercepted,
    never_compiled,
    shielded,
)
from pyprof.nvtx_patch.patching.patches import Patches


def install(
    patches: Patches, recorder: Recorder, mode: OperatorMode, existing: Iterable[Module]
) -> LayerNames:
    names = LayerNames()
    for module in existing:
        names.link_children(module)

    @never_compiled
    def note_child(parent: Module, name: str, child: Module | None) -> None:
        if not is_dynamo_compiling() and child is not None:
            shielded(names.link, parent, child)

    patches.on_undo(register_module_module_registration_hook(note_child).remove)
    # Copying and unpickling bypass the hook.
    patches.replace(Module, "__setstate__", followed_by(Module.__setstate__, names.link_children))
    calls = _ModuleCalls(recorder, mode, names)
    patches.replace(Module, "__call__", intercepted(Module.__call__, calls.begin))
    return names


class _Thread(threading.local):
    # The innermost open call: its layer, and its module, which may be a wrapper.
    call: tuple[Layer, Module] | None = None


class _ModuleCalls:
    def __init__(self, recorder: Recorder, mode: OperatorMode, names: LayerNames) -> None:
        self._recorder = recorder
        self._mode = mode
        self._names = names
        self._thread = _Thread()

    def begin(self, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        if not self._recorder.is_recording():
            return None
        module, outer = args[0], self._thread.call
        layer = self._names.layer_of(module, None if outer is None else outer[0])
        if outer is not None and outer[0] is layer and unwrapped(outer[1]) is not outer[1]:
            return None  # its wrapper has opened the range
        attrs: Attributes = (("type", layer.type_name),)
        if layer.model:
            attrs += (("model", layer.model),)
        end_range = self._recorder.begin(Kind.MODULE, layer.name, attrs, frame)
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
