"""A range around the autograd engine, and one around each node that it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from types import FrameType

import torch
from torch.autograd.graph import GradientEdge, Node
from torch.utils.hooks import RemovableHandle

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import MarkerWriter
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
    REGISTER_NODE_HOOK,
    current_graph_task,
    current_node,
    is_available,
    is_compiled_autograd_on,
    is_emit_nvtx_on,
    queue_engine_callback,
    sequence_number_of,
    set_compiler_callback,
    without_torch_function,
)

_ACCUMULATE_GRAD_NUMBER = 2**64 - 1


def install(patches: Patches, writer: MarkerWriter, mode: OperatorMode) -> None:
    begin = partial(_begin_backward, writer, mode, is_available(Hook.AUTOGRAD_NODES))
    for entry in ENGINE_ENTRIES:
        intercept_private(patches, entry, begin)
    if callable(register := REGISTER_NODE_HOOK.find()):
        replacement = staticmethod(_without_handles(register))
        patches.replace(REGISTER_NODE_HOOK.owner(), REGISTER_NODE_HOOK.attribute, replacement)


def _begin_backward(
    writer: MarkerWriter,
    mode: OperatorMode,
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
    nodes = _NodeRanges(writer, create_graph)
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


class _NodeRanges:
    """The node ranges of one backward call.

    A range lasts until its thread starts the next node. That takes one hook per node rather than
    two, and covers the engine's summing of gradients, which follows a node's post-hooks.
    """

    def __init__(self, writer: MarkerWriter, create_graph: bool) -> None:
        self._writer = writer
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
                label = self._label(node)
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

    def _label(self, node: Node) -> object:
        name = node.name()
        label = self._writer.label(Kind.NODE, name)
        # Nodes that torch has no class for share one, `CppFunction`, and go by their names.
        if name.rpartition("::")[2] == type(node).__name__:
            self._labels[type(node)] = label
        return label

    def _end_ranges(self) -> None:
        while self._open_by_thread:
            self._writer.sink.end(self._open_by_thread.popitem()[1])
