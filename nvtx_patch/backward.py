"""A range around the autograd engine, and one around each node that it runs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from functools import cache, partial
from types import FrameType
from typing import Any

import torch
from torch._C._profiler import ActiveProfilerType

from pyprof.markers import Kind
from pyprof.nvtx_patch.function_mode import OperatorMode
from pyprof.nvtx_patch.interception import End, intercepted, never_compiled, shielded
from pyprof.nvtx_patch.patches import Patches
from pyprof.nvtx_patch.recorder import Recorder

_ENGINE_ENTRY = "_engine_run_backward"
_ACCUMULATE_GRAD_NUMBER = 2**64 - 1


def install(patches: Patches, recorder: Recorder, mode: OperatorMode) -> None:
    begin = partial(_begin_backward, recorder, mode)
    entry = intercepted(getattr(torch.autograd.graph, _ENGINE_ENTRY), begin)
    for owner in (torch.autograd, torch.autograd.graph):
        patches.replace(owner, _ENGINE_ENTRY, entry)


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


class _NodeRanges:
    """The node ranges of one backward call.

    A range lasts until its thread starts the next node. That takes one hook per node rather than
    two, and covers the engine's summing of gradients, which follows a node's post-hooks.
    """

    def __init__(self, recorder: Recorder, create_graph: bool) -> None:
        self._recorder = recorder
        self._create_graph = create_graph
        self._hooks: list[Any] = []
        self._open_by_thread: dict[int, Any] = {}
        self._graph_task: int | None = None

    def hook_graph(self, outputs: Sequence[Any]) -> None:
        with torch._C.DisableTorchFunction():
            roots = {out.grad_fn if torch.is_tensor(out) else out.node for out in outputs}
        seen = {None, *roots}
        pending = [root for root in roots if root is not None]
        label_of = cache(partial(self._recorder.label, Kind.NODE))
        while pending:
            node = pending.pop()
            label = label_of(node.name())
            number = node._sequence_nr()
            payload = None if number == _ACCUMULATE_GRAD_NUMBER else number
            hook = partial(_before_node, self, label, payload, node in roots)
            self._hooks.append(node.register_prehook(hook))
            for successor, _ in node.next_functions:
                if successor not in seen:
                    seen.add(successor)
                    pending.append(successor)

    def begin_node(self, label: Any, payload: int | None, is_root: bool) -> None:
        graph_task = torch._C._current_graph_task_id()
        if self._graph_task is None and is_root:
            self._graph_task = graph_task
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(partial(shielded, self._end_ranges))
        # A parameter's node is shared with nested and concurrent backward calls.
        if graph_task != self._graph_task:
            return
        recorder, thread = self._recorder, threading.get_ident()
        next_number = recorder.mark_any_gap() if self._create_graph else None
        if thread in self._open_by_thread:
            recorder.sink.end(self._open_by_thread.pop(thread))
        if label is not None:
            self._open_by_thread[thread] = recorder.sink.start(label, payload)
        if next_number is not None:
            recorder.mark(Kind.GAP, payload=next_number)

    def finish(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks.clear()
        self._end_ranges()

    def _end_ranges(self) -> None:
        while self._open_by_thread:
            self._recorder.sink.end(self._open_by_thread.popitem()[1])


@never_compiled
def _before_node(
    ranges: _NodeRanges, label: Any, payload: int | None, is_root: bool, gradients: Any
) -> None:
    shielded(ranges.begin_node, label, payload, is_root)
