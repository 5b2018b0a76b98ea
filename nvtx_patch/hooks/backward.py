"""A range around the autograd engine, and one around each node that it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Protocol, cast

import torch
from torch.autograd.graph import GradientEdge, Node
from torch.utils.hooks import RemovableHandle

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.arguments import arguments_key
from pyprof.nvtx_patch.marking.frames import stack_key
from pyprof.nvtx_patch.marking.layer_names import Layer, LayerNames
from pyprof.nvtx_patch.marking.marker_writer import Attributes, MarkerWriter
from pyprof.nvtx_patch.marking.operators import Operator
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import (
    Args,
    End,
    Kwargs,
    call_safely,
    never_compiled,
    report_fault,
)
from pyprof.nvtx_patch.patching.late_imports import intercept_private
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.private_names import Hook
from pyprof.nvtx_patch.patching.torch_internals import (
    ENGINE_ENTRIES,
    MAKE_GRADIENTS,
    REGISTER_NODE_HOOK,
    current_graph_task,
    current_node,
    input_metadata_of,
    is_available,
    is_compiled_autograd_on,
    is_emit_nvtx_on,
    queue_engine_callback,
    sequence_number_of,
    set_compiler_callback,
    without_torch_function,
)

_ACCUMULATE_GRAD_NUMBER = 2**64 - 1
_ONES_LIKE = Operator("ones_like")


def install(
    patches: Patches, writer: MarkerWriter, mode: OperatorMode, names: LayerNames | None
) -> None:
    intercept_private(patches, MAKE_GRADIENTS, partial(_begin_starting_gradient, writer))
    begin = partial(_begin_backward, writer, mode, names, is_available(Hook.AUTOGRAD_NODES))
    for entry in ENGINE_ENTRIES:
        intercept_private(patches, entry, begin)
    if callable(register := REGISTER_NODE_HOOK.find()):
        replacement = staticmethod(_without_handles(register))
        patches.replace(REGISTER_NODE_HOOK.owner(), REGISTER_NODE_HOOK.attribute, replacement)


def _begin_starting_gradient(
    writer: MarkerWriter, frame: FrameType, args: Args, kwargs: Kwargs
) -> End | None:
    """``backward()`` fills the gradients that it was not given before it enters the engine."""
    if not writer.is_recording() or len(args) < 2:
        return None
    outputs, given = cast("tuple[Sequence[object], Sequence[object]]", args[:2])
    filled = tuple(out for out, gradient in zip(outputs, given, strict=False) if gradient is None)
    if not filled:
        return None
    stack, arguments = stack_key(frame.f_back, None), arguments_key(_ONES_LIKE, filled[:1], {})
    label = writer.label(Kind.OP, _ONES_LIKE.name, (("phase", "backward"),), stack, arguments)
    if label is None:
        return None
    writer.sink.push(label, None)
    return writer.sink.pop


def _begin_backward(
    writer: MarkerWriter,
    mode: OperatorMode,
    names: LayerNames | None,
    marks_nodes: bool,
    frame: FrameType,
    args: Args,
    kwargs: Kwargs,
) -> End | None:
    if not writer.is_recording():
        return None
    create_graph = bool(args[3] if len(args) > 3 else kwargs.get("create_graph"))
    attrs = (("create_graph", create_graph),)
    end_range = writer.begin(Kind.BACKWARD, "backward", attrs, frame, numbered=True)
    if end_range is None:
        return None
    nodes = _NodeRanges(writer, names, create_graph)
    # emit_nvtx marks nodes itself, and compiled autograd would try to compile our hooks.
    if marks_nodes and not (is_compiled_autograd_on() or is_emit_nvtx_on()):
        call_safely(nodes.hook_graph, args[0])
    # `backward()` reached us through the mode, which is therefore off. The engine hands this
    # thread's modes to its own threads, where recomputation and custom backward functions run.
    attached = call_safely(mode.attach)

    def end() -> None:
        call_safely(nodes.finish)
        if attached:
            call_safely(mode.detach)
        end_range()

    return end


class _NodeHook(partial[None]):
    """Tells our hooks from the program's."""

    __slots__ = ()


class _Hooks(dict[object, object]):
    """A node's hooks. The program's own handles need a weak reference, which a dict lacks."""

    __slots__ = ("__weakref__",)


def _without_handles(register: Callable[..., object]) -> Callable[..., object]:
    """torch's helper behind ``register_prehook``, but for our hooks the handle is their dict.

    Making a ``RemovableHandle`` and removing it costs more than all else that we do for a node.
    """

    @never_compiled
    def register_hook(hooks: dict[object, object] | None, hook: object) -> object:
        if type(hook) is not _NodeHook:
            return register(hooks, hook)
        if hooks is None:
            hooks = _Hooks()
        hooks[hook] = hook
        return hooks, hooks

    return register_hook


class _Accumulator(Protocol):
    variable: torch.Tensor


class _NodeRanges:
    """The node ranges of one backward call.

    A range lasts until its thread starts the next node. That takes one hook per node rather than
    two, and covers the engine's summing of gradients, which follows a node's post-hooks.
    """

    def __init__(self, writer: MarkerWriter, names: LayerNames | None, create_graph: bool) -> None:
        self._writer = writer
        self._names = names
        self._layers_by_parameter: dict[int, Layer] | None = None
        self._create_graph = create_graph
        self._handles: dict[_NodeHook, list[RemovableHandle | dict[object, object]]] = {}
        self._labels: dict[type, object] = {}
        self._open_by_thread: dict[int, object] = {}
        self._graph_task: int | None = None

    def hook_graph(self, outputs: Sequence[torch.Tensor | GradientEdge]) -> None:
        with without_torch_function():
            roots = {out.grad_fn if isinstance(out, torch.Tensor) else out.node for out in outputs}
        seen = set(roots)
        nodes = [root for root in roots if root is not None]
        root_hook, hook = _NodeHook(self._before_root), _NodeHook(self._before_node)
        self._handles[root_hook] = [root.register_prehook(root_hook) for root in nodes]
        handles = self._handles[hook] = []
        for node in nodes:  # it grows as we go
            for successor, _ in node.next_functions:
                if successor is not None and successor not in seen:
                    seen.add(successor)
                    nodes.append(successor)
                    handles.append(successor.register_prehook(hook))

    def finish(self) -> None:
        for hook, handles in self._handles.items():
            for handle in handles:
                if isinstance(handle, dict):
                    del handle[hook]
                else:
                    handle.remove()
        self._handles.clear()
        self._end_ranges()

    @never_compiled
    def _before_root(self, gradients: object) -> None:
        if self._graph_task is None:
            call_safely(self._note_graph_task)
        self._before_node(gradients)

    def _note_graph_task(self) -> None:
        self._graph_task = current_graph_task()
        queue_engine_callback(partial(call_safely, self._end_ranges))

    @never_compiled
    def _before_node(self, gradients: object) -> None:
        compiler_callback = set_compiler_callback(None)
        try:
            # A parameter's node is shared with nested and concurrent backward calls.
            if current_graph_task() != self._graph_task or (node := current_node()) is None:
                return
            writer, thread = self._writer, get_ident()
            label = self._labels.get(type(node))
            if label is None:
                label = self._label(node, gradients)
            number = sequence_number_of(node)
            next_number = writer.mark_any_gap() if self._create_graph else None
            started = self._open_by_thread.pop(thread, None)
            if started is not None:
                writer.sink.end(started)
            if label is not None:
                payload = None if number == _ACCUMULATE_GRAD_NUMBER else number
                self._open_by_thread[thread] = writer.sink.start(label, payload)
            if next_number is not None:
                writer.mark(Kind.GAP, payload=next_number)
        except Exception as fault:
            report_fault(fault)
        finally:
            if compiler_callback is not None:
                set_compiler_callback(compiler_callback)

    def _label(self, node: Node, gradients: object) -> object:
        name = node.name()
        # Their forward operators do not tell what these work on, if they have any.
        if name == "torch::autograd::AccumulateGrad":
            return self._label_accumulation(name, node, gradients)
        if name == "ToCopyBackward0":
            return self._writer.label(Kind.NODE, name, _describe_cast(node))
        if name in ("ViewBackward0", "UnsafeViewBackward0"):
            return self._writer.label(Kind.NODE, name, _describe_reshape(gradients))
        label = self._writer.label(Kind.NODE, name)
        # Nodes that torch has no class for share one, `CppFunction`, and go by their names.
        if name.rpartition("::")[2] == type(node).__name__:
            self._labels[type(node)] = label
        return label

    def _label_accumulation(self, name: str, node: Node, gradients: object) -> object:
        label, leaf = self._writer.label, cast("_Accumulator", node).variable
        if type(leaf) is not torch.nn.Parameter or self._names is None:
            return label(Kind.NODE, name)
        if self._layers_by_parameter is None:
            self._layers_by_parameter = self._names.layers_by_parameter()
        layer = self._layers_by_parameter.get(id(leaf))
        attrs: Attributes = () if layer is None else (("layer", layer.name), *layer.attributes)
        (gradient,) = cast("Sequence[torch.Tensor | None]", gradients)
        with without_torch_function():
            if gradient is None or not gradient.layout == leaf.layout == torch.strided:
                return label(Kind.NODE, name, attrs)
            size, is_first = leaf.nbytes, leaf.grad is None
        # The first gradient is at most copied, as into DDP's bucket. Later ones are added. Both
        # texts are made at once, so that only a program's first step registers any.
        added = label(Kind.NODE, name, (*attrs, ("bytes", 3 * size)))
        return label(Kind.NODE, name, (*attrs, ("bytes", 2 * size))) if is_first else added

    def _end_ranges(self) -> None:
        while self._open_by_thread:
            self._writer.sink.end(self._open_by_thread.popitem()[1])


def _describe_reshape(gradients: object) -> Attributes:
    """A gradient that is not contiguous may have to be copied to get its shape back."""
    (gradient,) = cast("Sequence[torch.Tensor | None]", gradients)
    if type(gradient) is not torch.Tensor:
        return ()
    with without_torch_function():
        if gradient.layout != torch.strided or gradient.is_nested or gradient.is_contiguous():
            return ()
        return (("bytes", 2 * gradient.nbytes),)


def _describe_cast(node: Node) -> Attributes:
    """Autocast's casts are made inside other operators, whose markers show only the result."""
    successor, position = node.next_functions[0]
    if successor is None or not (taken := input_metadata_of(node)):
        return ()
    read, written = taken[0], input_metadata_of(successor)[position]
    if getattr(read, "is_nested_tensor", False):
        return ()
    if any(type(size) is not int for size in read.shape):  # symbolic, under a tracer
        return ()
    return (("bytes", math.prod(read.shape) * (read.dtype.itemsize + written.dtype.itemsize)),)
