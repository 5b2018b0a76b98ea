"""A range around the autograd engine, and one around each node that it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

import torch
from torch._C._profiler import ActiveProfilerType

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.mode.function_mode import OperatorMode
from pyprof.nvtx_patch.patching.interception import (
    End,
    intercepted,
    never_compiled,
    report_fault,
    set_compiler_callback,
    shielded,
)
from pyprof.nvtx_patch.patching.patches import Patches

ENGINE_ENTRY = "_engine_run_backward"
_ACCUMULATE_GRAD_NUMBER = 2**64 - 1

_current_graph_task = torch._C._current_graph_task_id
_current_node = torch._C._current_autograd_node


def install(patches: Patches, recorder: Recorder, mode: OperatorMode) -> None:
    begin = partial(_begin_backward, recorder, mode)
    entry = intercepted(getattr(torch.autograd.graph, ENGINE_ENTRY), begin)
    for owner in (torch.autograd, torch.autograd.graph):
        patches.replace(owner, ENGINE_ENTRY, entry)
    register_hook = _without_handles(torch.autograd.Function._register_hook)
    patches.replace(torch.autograd.Function, "_register_hook", staticmethod(register_hook))


def _begin_backward(
    recorder: Recorder,
    mode: OperatorMode,
    frame: FrameType,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> End | None:
    if not recorder.is_recording():
        return None
    create_graph = bool(args[3] if len(args) > 3 else kwargs.get("create_graph"))
    attrs = (("create_graph", create_graph),)
    end_range = recorder.begin(Kind.BACKWARD, "backward", attrs, frame, numbered=True)
    if end_range is None:
        return None
    nodes = _NodeRanges(recorder, create_graph)
    if not _nodes_are_taken_care_of():
        shielded(nodes.hook_graph, args[0])
    # `backward()` reached us through the mode, which is therefore off. The engine hands this
    # thread's modes to its own threads, where recomputation and custom backward functions run.
    attached = shielded(mode.attach)

    def end() -> None:
        shielded(nodes.finish)
        if attached:
            shielded(mode.detach)
        end_range()

    return end


def _nodes_are_taken_care_of() -> bool:
    """emit_nvtx marks nodes itself, and compiled autograd would try to compile our hooks."""
    compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
    return (
        getattr(compiled_autograd, "compiled_autograd_enabled", False)
        or torch._C._autograd._profiler_type() == ActiveProfilerType.NVTX
    )


class _NodeHook(partial[None]):
    """Tells our hooks from the program's."""

    __slots__ = ()


class _Hooks(dict[Any, Any]):
    """A node's hooks. The program's own handles need a weak reference, which a dict lacks."""

    __slots__ = ("__weakref__",)


def _without_handles(register: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """torch's helper behind ``register_prehook``, but for our hooks the handle is their dict.

    Making a ``RemovableHandle`` and removing it costs more than all else that we do for a node.
    """

    @never_compiled
    def register_hook(hooks: Any, hook: Any) -> Any:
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

    def __init__(self, recorder: Recorder, create_graph: bool) -> None:
        self._recorder = recorder
        self._create_graph = create_graph
        self._handles: dict[_NodeHook, list[Any]] = {}
        self._labels: dict[type, Any] = {}
        self._open_by_thread: dict[int, Any] = {}
        self._graph_task: int | None = None

    def hook_graph(self, outputs: Sequence[Any]) -> None:
        with torch._C.DisableTorchFunction():
            roots = {out.grad_fn if torch.is_tensor(out) else out.node for out in outputs}
        seen = {None, *roots}
        nodes: list[Any] = [root for root in roots if root is not None]
        root_hook, hook = _NodeHook(self._before_root), _NodeHook(self._before_node)
        self._handles[root_hook] = [root.register_prehook(root_hook) for root in nodes]
        handles = self._handles[hook] = []
        for node in nodes:  # it grows as we go
            for successor, _ in node.next_functions:
                if successor not in seen:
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
    def _before_root(self, gradients: Any) -> None:
        if self._graph_task is None:
            shielded(self._adopt_graph_task)
        self._before_node(gradients)

    def _adopt_graph_task(self) -> None:
        self._graph_task = _current_graph_task()
        engine = torch.autograd.Variable._execution_engine
        engine.queue_callback(partial(shielded, self._end_ranges))

    @never_compiled
    def _before_node(self, gradients: Any) -> None:
        compiler_callback = set_compiler_callback(None)
        try:
            # A parameter's node is shared with nested and concurrent backward calls.
            if _current_graph_task() != self._graph_task:
                return
            recorder, thread, node = self._recorder, get_ident(), _current_node()
            label = self._labels.get(type(node))
            if label is None:
                label = self._label(node)
            number = node._sequence_nr()
            next_number = recorder.mark_any_gap() if self._create_graph else None
            started = self._open_by_thread.pop(thread, None)
            if started is not None:
                recorder.sink.end(started)
            if label is not None:
                payload = None if number == _ACCUMULATE_GRAD_NUMBER else number
                self._open_by_thread[thread] = recorder.sink.start(label, payload)
            if next_number is not None:
                recorder.mark(Kind.GAP, payload=next_number)
        except Exception as fault:
            report_fault(fault)
        finally:
            if compiler_callback is not None:
                set_compiler_callback(compiler_callback)

    def _label(self, node: Any) -> Any:
        name = node.name()
        label = self._recorder.label(Kind.NODE, name)
        # Nodes that torch has no class for share one, `CppFunction`, and go by their names.
        if name.rpartition("::")[2] == type(node).__name__:
            self._labels[type(node)] = label
        return label

    def _end_ranges(self) -> None:
        while self._open_by_thread:
            self._recorder.sink.end(self._open_by_thread.popitem()[1])
