"""A range around each call that Inductor's generated code makes, with the layer behind it.

These markers have no stack, so that they keep the user's line and not the generated file's.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType, ModuleType
from typing import Protocol, cast

from torch.overrides import TorchFunctionMode

from pyprof.markers import Kind
from pyprof.nvtx_patch.hooks.kernel_origins import KernelOrigins, Origins, module_at
from pyprof.nvtx_patch.marking.arguments import ArgumentsKey, arguments_key
from pyprof.nvtx_patch.marking.frames import NO_STACK
from pyprof.nvtx_patch.marking.layer_names import Layer, LayerNames
from pyprof.nvtx_patch.marking.marker_writer import Attributes, MarkerWriter
from pyprof.nvtx_patch.marking.operators import Operator, operator_of
from pyprof.nvtx_patch.mode.dynamo import DynamoAwareMode
from pyprof.nvtx_patch.patching import torch_internals
from pyprof.nvtx_patch.patching.interception import (
    Args,
    End,
    Kwargs,
    call_safely,
    intercepted,
    never_compiled,
)
from pyprof.nvtx_patch.patching.late_imports import intercept_private, when_imported
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.private_names import PrivateName
from pyprof.nvtx_patch.patching.torch_internals import (
    NO_GRAPH_TASK,
    current_graph_task,
    pop_function_mode,
    push_function_mode,
)

_FORWARD_RUNS_KEPT = 1024


def install(
    patches: Patches,
    writer: MarkerWriter,
    mode: DynamoAwareMode,
    origins: KernelOrigins,
    names: LayerNames | None,
) -> None:
    runs = _GraphRuns(patches, writer, mode, origins, names)

    def follow(name: PrivateName, module: ModuleType) -> None:
        # One of the two modules may only have imported the class from the other.
        if getattr(name.owner(), "__module__", None) == name.module:
            intercept_private(patches, name, runs.begin)

    for name in torch_internals.RUN_GRAPH:
        when_imported(patches, name.module, partial(follow, name))


class _CompiledGraph(Protocol):
    cache_key: str


class _TritonKernel(Protocol):
    def run(self, *args: object, **kwargs: object) -> object: ...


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
        writer: MarkerWriter,
        mode: DynamoAwareMode,
        origins: KernelOrigins,
        names: LayerNames | None,
    ) -> None:
        self._patches = patches
        self._writer = writer
        self._mode = mode
        self._origins = origins
        self._names = names
        self._thread = _Thread()
        self._prepared: set[int] = set()
        # By the sequence number of the graph's autograd node: one graph can serve many layers.
        self._forward_layers: dict[int, dict[str, Layer]] = {}

    def begin(self, frame: FrameType, args: Args, kwargs: Kwargs) -> End | None:
        if not self._writer.is_recording():
            return None
        graph, outer = cast("_CompiledGraph", args[0]), self._thread.run
        generated = f"{torch_internals.GENERATED_MODULES_PREFIX}.{graph.cache_key}"
        self._mark_kernels(sys.modules.get(generated))
        origins = self._origins.of(graph)
        layers = {} if origins is None else self._layers(origins, frame)
        run = _Run(origins, layers, is_backward=current_graph_task() != NO_GRAPH_TASK)
        # Where a function was compiled, rather than a module, no module's range is open.
        root = None if origins is None or run.is_backward else layers.get(origins.owner or "")
        end_root = None
        if root is not None:
            end_root = self._writer.begin(Kind.MODULE, root.name, _attributes(root), frame)
        self._thread.run = run
        had_mode = self._mode.leave_stack()
        push_function_mode(_ExternalCalls(self))

        def end() -> None:
            pop_function_mode()
            if had_mode:
                self._mode.attach()
            self._thread.run = outer
            if end_root is not None:
                end_root()

        return end

    def begin_call(
        self, operator: Operator, frame: FrameType, args: Args, kwargs: Kwargs
    ) -> End | None:
        run = self._thread.run
        if run is None or not self._writer.is_recording():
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

    def _push(
        self, kind: Kind, name: str, attrs: Attributes, arguments: ArgumentsKey | None = None
    ) -> int:
        """How many ranges were opened."""
        label = self._writer.label(kind, name, attrs, NO_STACK, arguments)
        if label is None:
            return 0
        self._writer.sink.push(label, None)
        return 1

    def _pop(self, depth: int) -> None:
        for _ in range(depth):
            self._writer.sink.pop()

    def _layers(self, origins: Origins, frame: FrameType | None) -> dict[str, Layer]:
        if self._names is None:
            return {}
        if origins.is_backward:
            node = torch_internals.current_node()
            number = None if node is None else torch_internals.sequence_number_of(node)
            return {} if number is None else self._forward_layers.get(number, {})
        compiled_code = torch_internals.compiled_code()
        while frame is not None and frame.f_code not in compiled_code:
            frame = frame.f_back
        layers = {
            path: self._names.layer_of(module, None)
            for path in origins.paths
            if frame is not None and (module := module_at(path, frame)) is not None
        }
        if (next_number := torch_internals.next_sequence_number()) is not None:
            # A graph that makes no autograd node must not displace the one that made the last.
            self._forward_layers.setdefault(next_number - 1, layers)
        if len(self._forward_layers) > _FORWARD_RUNS_KEPT:
            del self._forward_layers[next(iter(self._forward_layers))]
        return layers

    def _mark_kernels(self, generated: ModuleType | None) -> None:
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
        self, operator: Operator, frame: FrameType, args: Args, kwargs: Kwargs
    ) -> End | None:
        # The keywords are a stream and a grid.
        return self.begin_call(operator, frame, args, {})


class _Launcher:
    """Stands in for a Triton kernel. The kernel itself stays as it is, since Inductor pickles it."""

    def __init__(self, kernel: _TritonKernel, begin: Callable[..., End | None]) -> None:
        self._kernel = kernel
        self.run = intercepted(lambda *args, **kwargs: kernel.run(*args, **kwargs), begin)

    def __getattr__(self, name: str) -> object:
        return getattr(self._kernel, name)


class _ExternalCalls(TorchFunctionMode):
    """Marks what a graph leaves to torch: matrix products, convolutions, custom operators."""

    def __init__(self, runs: _GraphRuns) -> None:
        super().__init__()
        self._runs = runs

    @never_compiled
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        end = call_safely(self._begin, func, sys._getframe(), args, kwargs or {})
        try:
            return func(*args, **(kwargs or {}))
        finally:
            if end is not None:
                call_safely(end)

    def _begin(self, func: object, frame: FrameType, args: Args, kwargs: Kwargs) -> End | None:
        operator = operator_of(func)
        return None if operator is None else self._runs.begin_call(operator, frame, args, kwargs)


def _attributes(layer: Layer) -> Attributes:
    return (("type", layer.type_name), *([("model", layer.model)] if layer.model else []))
