"""A range around each call that Inductor's generated code makes, with the layer behind it.

These markers have no stack, so that they keep the user's line and not the generated file's.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pyprof.markers import Kind
from pyprof.nvtx_patch.hooks.kernel_origins import KernelOrigins, Origins, module_at
from pyprof.nvtx_patch.marking.arguments import arguments_key
from pyprof.nvtx_patch.marking.frames import NO_STACK
from pyprof.nvtx_patch.marking.layer_names import Layer, LayerNames
from pyprof.nvtx_patch.marking.marker_writer import Attributes, Recorder, next_sequence_number
from pyprof.nvtx_patch.marking.operators import Operator, operator_of
from pyprof.nvtx_patch.mode.dynamo import UnguardedMode
from pyprof.nvtx_patch.patching.interception import End, intercepted, never_compiled, shielded
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches

_GENERATED_MODULES = "torch._inductor.runtime.compile_tasks"
_FORWARD_RUNS_KEPT = 1024


def install(
    patches: Patches,
    recorder: Recorder,
    mode: UnguardedMode,
    origins: KernelOrigins,
    names: LayerNames,
) -> None:
    runs = _GraphRuns(patches, recorder, mode, origins, names)

    def follow(module: Any) -> None:
        graph = getattr(module, "CompiledFxGraph", None)
        if graph is not None and graph.__module__ == module.__name__:
            patches.replace(graph, "__call__", intercepted(graph.__call__, runs.begin))

    # Older releases define the class in the second.
    for home in ("output_code", "codecache"):
        when_imported(patches, f"torch._inductor.{home}", follow)


@dataclass
class _Run:
    origins: Origins | None
    layers: dict[str, Layer]
    is_backward: bool

    def layer_at(self, frame: FrameType | None) -> Layer | None:
        """The layer of the line that the generated code has reached, at or above ``frame``."""
        while frame is not None and self.origins is not None:
            if frame.f_code.co_filename == self.origins.source_file:
                return self.layers.get(self.origins.path_by_line.get(frame.f_lineno) or "")
            frame = frame.f_back
        return None


class _Thread(threading.local):
    run: _Run | None = None


class _GraphRuns:
    def __init__(
        self,
        patches: Patches,
        recorder: Recorder,
        mode: UnguardedMode,
        origins: KernelOrigins,
        names: LayerNames,
    ) -> None:
        self._patches = patches
        self._recorder = recorder
        self._mode = mode
        self._origins = origins
        self._names = names
        self._thread = _Thread()
        self._prepared: set[int] = set()
        # By the sequence number of the graph's autograd node: one graph can serve many layers.
        self._forward_layers: dict[int, dict[str, Layer]] = {}

    def begin(self, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        if not self._recorder.is_recording():
            return None
        graph, outer = args[0], self._thread.run
        self._mark_kernels(sys.modules.get(f"{_GENERATED_MODULES}.{graph.cache_key}"))
        origins = self._origins.of(graph)
        layers = {} if origins is None else self._layers(origins, frame)
        run = _Run(origins, layers, is_backward=torch._C._current_graph_task_id() != -1)
        # Where a function was compiled, rather than a module, no module's range is open.
        root = None if origins is None or run.is_backward else layers.get(origins.owner or "")
        end_root = None
        if root is not None:
            end_root = self._recorder.begin(Kind.MODULE, root.name, _attributes(root), frame)
        self._thread.run = run
        had_mode = self._mode.leave_stack()
        torch._C._push_on_torch_function_stack(_ExternalCalls(self))

        def end() -> None:
            torch._C._pop_torch_function_stack()
            if had_mode:
                self._mode.attach()
            self._thread.run = outer
            if end_root is not None:
                end_root()

        return end

    def begin_call(
        self, operator: Operator, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> End | None:
        run = self._thread.run
        if run is None or not self._recorder.is_recording():
            return None
        arguments, layer = arguments_key(operator, args, kwargs), run.layer_at(frame)
        if layer is None:
            depth = self._push(Kind.OP, operator.name, (), arguments)
        elif run.is_backward:
            # A module's range inside an autograd node would stand for recomputation.
            attrs = (("layer", layer.name), *_attributes(layer))
            depth = self._push(Kind.OP, operator.name, attrs, arguments)
        else:
            depth = self._push(Kind.MODULE, layer.name, _attributes(layer))
            depth += self._push(Kind.OP, operator.name, (), arguments)
        return partial(self._pop, depth)

    def _push(self, kind: Kind, name: str, attrs: Attributes, arguments: Any = None) -> int:
        """How many ranges were opened."""
        label = self._recorder.label(kind, name, attrs, NO_STACK, arguments)
        if label is None:
            return 0
        self._recorder.sink.push(label, None)
        return 1

    def _pop(self, depth: int) -> None:
        for _ in range(depth):
            self._recorder.sink.pop()

    def _layers(self, origins: Origins, frame: FrameType | None) -> dict[str, Layer]:
        if origins.is_backward:
            node = torch._C._current_autograd_node()
            return {} if node is None else self._forward_layers.get(node._sequence_nr(), {})
        compiled_code = sys.modules["torch._dynamo.utils"].orig_code_map
        while frame is not None and frame.f_code not in compiled_code:
            frame = frame.f_back
        layers = {
            path: self._names.layer_of(module, None)
            for path in origins.paths
            if frame is not None and (module := module_at(path, frame)) is not None
        }
        # A graph that makes no node must not displace the one that made the last.
        self._forward_layers.setdefault(next_sequence_number() - 1, layers)
        if len(self._forward_layers) > _FORWARD_RUNS_KEPT:
            del self._forward_layers[next(iter(self._forward_layers))]
        return layers

    def _mark_kernels(self, generated: Any) -> None:
        if generated is None or id(generated) in self._prepared:
            return
        self._prepared.add(id(generated))
        for name, kernel in list(vars(generated).items()):
            begin = partial(self._begin_kernel, Operator(name, follows_autocast=False))
            if name.startswith("cpp_") and callable(kernel):
                self._patches.replace(generated, name, intercepted(kernel, begin))
            elif name.startswith("triton_") and hasattr(kernel, "run"):
                self._patches.replace(generated, name, _Launcher(kernel, begin))

    def _begin_kernel(
        self, operator: Operator, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> End | None:
        # The keywords are a stream and a grid.
        return self.begin_call(operator, frame, args, {})


class _Launcher:
    """Stands in for a Triton kernel. The kernel itself stays as it is, since Inductor pickles it."""

    def __init__(self, kernel: Any, begin: Callable[..., End | None]) -> None:
        self._kernel = kernel
        self.run = intercepted(lambda *args, **kwargs: kernel.run(*args, **kwargs), begin)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)


class _ExternalCalls(TorchFunctionMode):
    """Marks what a graph leaves to torch: matrix products, convolutions, custom operators."""

    def __init__(self, runs: _GraphRuns) -> None:
        super().__init__()
        self._runs = runs

    @never_compiled
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        end = shielded(self._begin, func, sys._getframe(), args, kwargs or {})
        try:
            return func(*args, **(kwargs or {}))
        finally:
            if end is not None:
                shielded(end)

    def _begin(
        self, func: Any, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> End | None:
        operator = operator_of(func)
        return None if operator is None else self._runs.begin_call(operator, frame, args, kwargs)


def _attributes(layer: Layer) -> Attributes:
    return (("type", layer.type_name), *([("model", layer.model)] if layer.model else []))
