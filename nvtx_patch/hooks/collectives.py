"""An operator for each collective, with its kind, size and group, and for each wait on one.

Collectives are caught in the dispatcher, which they all pass: those of ``torch.distributed``, the
functional ones, and those that DDP starts from C++. No communication hook is involved.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.marking.operators import Operator
from pyprof.nvtx_patch.patching.decorators import patch_inside_decorator
from pyprof.nvtx_patch.patching.interception import End, intercepted, never_compiled, shielded
from pyprof.nvtx_patch.patching.patches import Patches

# Each kind of collective, and the c10d operators that carry it out.
_KINDS = {
    "all_reduce": "allreduce_ allreduce_coalesced_",
    "all_gather": (
        "allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_"
    ),
    "reduce_scatter": "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_",
    "all_to_all": "alltoall_ alltoall_base_",
    "broadcast": "broadcast_",
    "reduce": "reduce_",
    "gather": "gather_",
    "scatter": "scatter_",
    "send": "send",
    "recv": "recv_ recv_any_source_",
    "barrier": "barrier monitored_barrier_",
}
# torch has indexing operators called `gather` and `scatter`.
_NAMES = {"gather": "dist_gather", "scatter": "dist_scatter"}
# These start one collective and, unless told otherwise, wait for it.
_BLOCKING_FUNCTIONS = """
    all_reduce all_reduce_coalesced all_gather all_gather_into_tensor all_gather_single
    all_gather_coalesced reduce_scatter reduce_scatter_tensor reduce_scatter_single all_to_all
    all_to_all_single broadcast reduce gather scatter send recv barrier
"""
# Every call passes this key, below autograd and tensor subclasses, and c10d has no kernel on it.
_KEY = "BackendSelect"
_BELOW_KEY = torch._C._dispatch_keyset_full_after(getattr(torch._C.DispatchKey, _KEY))
_WAIT = Operator("work_wait")


def install(patches: Patches, recorder: Recorder) -> None:
    if not dist.is_available():
        return
    ranges = _CollectiveRanges(recorder)
    library = torch.library.Library("c10d", "IMPL")
    patches.on_undo(library._destroy)
    for kind, names in _KINDS.items():
        for name in filter(partial(hasattr, torch.ops.c10d), names.split()):
            if not torch._C._dispatch_has_kernel_for_dispatch_key(f"c10d::{name}", _KEY):
                kernel = _kernel(getattr(torch.ops.c10d, name).default, kind, ranges)
                library.impl(name, kernel, _KEY, with_keyset=True)
    for name in _BLOCKING_FUNCTIONS.split():
        if hasattr(dist, name):
            patch_inside_decorator(patches, getattr(dist, name), ranges.begin_blocking_call)
    patches.replace(dist.Work, "wait", intercepted(dist.Work.wait, ranges.begin_wait))


def _kernel(overload: Any, kind: str, ranges: _CollectiveRanges) -> Callable[..., Any]:
    redispatch = overload._handle.redispatch_boxed

    @never_compiled
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        end = shielded(ranges.begin_collective, kind, sys._getframe(), args)
        try:
            with torch._C.DisableTorchFunction():
                return redispatch(keys & _BELOW_KEY, *args, **kwargs)
        finally:
            if end is not None:
                shielded(end)

    return kernel


class _Thread(threading.local):
    is_in_blocking_call = False
    # What ends the collective that the blocking call has started.
    pending: End | None = None


class _CollectiveRanges:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = _Thread()
        self._marked_graph_task = -1

    def begin_blocking_call(self, *_: Any) -> End | None:
        if self._thread.is_in_blocking_call:
            return None
        self._thread.is_in_blocking_call = True
        return self._end_blocking_call

    def _end_blocking_call(self) -> None:
        thread = self._thread
        end, thread.pending, thread.is_in_blocking_call = thread.pending, None, False
        if end is not None:
            end()

    def begin_collective(self, kind: str, frame: FrameType, args: tuple[Any, ...]) -> End | None:
        thread = self._thread
        if thread.pending is not None or not self._recorder.is_recording():
            return None
        position = next(n for n, arg in enumerate(args) if isinstance(arg, torch.ScriptObject))
        group_size = dist.ProcessGroup.unbox(args[position]).size()
        with torch._C.DisableTorchFunction():
            buffers = [] if kind == "barrier" else [list(_tensors(x)) for x in args[:position]]
            size = max((sum(map(_size, tensors)) for tensors in buffers), default=0)
        facts = {"collective": kind, "bytes": size, "group_size": group_size}
        operands = tuple(tensors[0] if len(tensors) == 1 else tensors for tensors in buffers)
        if kind == "all_reduce":
            self._mark_end_of_reduction()
        end = self._recorder.begin_operator(
            Operator(_NAMES.get(kind, kind)), frame, operands, facts
        )
        if not thread.is_in_blocking_call:
            return end
        thread.pending = end
        return None

    def begin_wait(self, frame: FrameType, *_: Any) -> End | None:
        if self._thread.pending is not None:
            return None
        return self._recorder.begin_operator(_WAIT, frame, (), {})

    def _mark_end_of_reduction(self) -> None:
        """DDP waits for its buckets in a callback that it queues after it has started the last.

        So a callback queued now runs before it, and one that is queued from there runs after it.
        """
        node, graph_task = torch._C._current_autograd_node(), torch._C._current_graph_task_id()
        is_gradient_hook = node is not None and node.name().endswith("AccumulateGrad")
        if not is_gradient_hook or graph_task == self._marked_graph_task:
            return
        self._marked_graph_task = graph_task
        queue = torch.autograd.Variable._execution_engine.queue_callback
        recorder = self._recorder

        def begin() -> None:
            if (label := recorder.label(Kind.OP, "ddp_finalize")) is not None:
                queue(partial(shielded, recorder.sink.end, recorder.sink.start(label, None)))

        queue(partial(shielded, begin))


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _size(tensor: torch.Tensor) -> int:
    stored = tensor._values() if tensor.is_sparse else tensor
    return stored.numel() * stored.element_size()
