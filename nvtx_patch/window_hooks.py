"""Calls of the program's own that bear on what is recorded. These stay hooked outside a window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils import worker

from pyprof.nvtx_patch.hooks.backward import ENGINE_ENTRY
from pyprof.nvtx_patch.patching.interception import intercepted, warn_once
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.sinks.embedded import EmbeddedSink
from pyprof.nvtx_patch.sinks.sink import Sink
from pyprof.nvtx_patch.window import Window


def install(
    patches: Patches,
    window: Window,
    sink: Sink,
    abandon: Callable[[], None],
    has_optimizer: Callable[[], bool],
) -> None:
    def before(owner: object, name: str, action: Callable[..., None]) -> None:
        hooked = intercepted(getattr(owner, name), lambda frame, args, kwargs: action(*args[:1]))
        patches.replace(owner, name, hooked)

    def after(owner: object, name: str, action: Callable[[], None]) -> None:
        patches.replace(owner, name, intercepted(getattr(owner, name), lambda *_: action))

    after(torch.cuda.profiler, "start", lambda: None if window.is_planned else window.open())
    before(torch.cuda.profiler, "stop", lambda: None if window.is_planned else window.close())
    before(torch.cuda.CUDAGraph, "capture_begin", lambda _: window.begin_graph_capture())
    after(torch.cuda.CUDAGraph, "capture_end", window.end_graph_capture)
    for owner in (torch.autograd, torch.autograd.graph):
        before(owner, ENGINE_ENTRY, lambda _: window.before_backward(has_optimizer))
    # A spawned loader worker imports torch or the script anew. Marking it would only slow it.
    before(worker, "_worker_loop", lambda *_: abandon())
    if isinstance(sink, EmbeddedSink):
        before(torch.autograd.profiler, "_prepare_profiler", lambda _: sink.give_way())
        before(torch.autograd.profiler.emit_nvtx, "__enter__", _switch_off)
    else:
        before(torch.autograd.profiler, "_prepare_profiler", _warn_of_competition)


def _switch_off(emit_nvtx: Any) -> None:
    """With no nsys to listen, it would only displace the embedded recorder."""
    emit_nvtx.enabled = False


def _warn_of_competition(config: object) -> None:
    warn_once(
        "profiler",
        "the program uses torch.profiler under nsys. The two compete for the GPU's tracing, so "
        "either may miss kernels. Turn the program's profiler off.",
    )
