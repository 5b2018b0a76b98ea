"""The embedded recorder: the same markers, through torch.profiler, with no nsys."""

from __future__ import annotations

import os
import threading
from pathlib import Path

import torch

from pyprof import markers
from pyprof.markers import Kind
from pyprof.nvtx_patch.patching import torch_internals
from pyprof.nvtx_patch.patching.interception import warn_once
from pyprof.nvtx_patch.patching.private_names import Hook
from pyprof.nvtx_patch.patching.torch_internals import (
    end_profiler_range,
    is_available,
    start_profiler_range,
    without_torch_dispatch,
    without_torch_function,
)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[object] = []


class EmbeddedSink:
    """Records from ``open`` to ``close``, and then writes a Chrome trace to ``path``."""

    # torch.profiler does not record which call captured a CUDA graph's node.
    links_graph_nodes = False

    def __init__(self, path: Path, records_allocations: bool) -> None:
        self.records_allocations = records_allocations
        self._path = path
        self._texts: list[str] = []
        self._lock = threading.Lock()
        self._thread = _Thread()
        self._is_running = False
        self._is_done = not is_available(Hook.EMBEDDED_RECORDER)

    def open(self) -> None:
        if self._is_running or self._is_done:
            return
        if torch_internals.is_profiler_enabled():
            self.stop_for_other_profiler()
            return
        activities = set(torch_internals.supported_activities())
        # The allocator reports only to a profiler of the starting thread and autograd's.
        threads = (
            torch_internals.profiler_options() if self.records_allocations else _for_all_threads()
        )
        config = torch.autograd.profiler.profile(
            use_kineto=True,
            profile_memory=self.records_allocations,
            experimental_config=threads,
        ).config()
        torch_internals.prepare_profiler(config, activities)
        # With this scope alone, torch adds none of its own operators to ours.
        torch_internals.enable_profiler(config, activities, {torch_internals.USER_SCOPE})
        self._is_running = True

    def stop_for_other_profiler(self) -> None:
        if not self._is_done:
            warn_once(
                "profiler",
                "the program uses torch.profiler itself, and only one can run at a time, so "
                "recording stops here. Turn the program's profiler off.",
            )
        self.close()

    def close(self, keep: bool = True) -> None:
        was_running, self._is_running, self._is_done = self._is_running, False, True
        if not was_running:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        torch_internals.add_profiler_metadata(markers.DOMAIN, markers.embedded_texts(self._texts))
        result = torch_internals.disable_profiler()
        # Launchers and compile workers import torch too, and have nothing to show.
        work = Kind.OP if is_available(Hook.OPERATORS) else Kind.MODULE
        if keep and any(f'"k":"{work.value}"' in text for text in self._texts):
            draft = self._path.with_name(f".{self._path.name}.{os.getpid()}.tmp")
            result.save(str(draft))
            draft.replace(self._path)

    def register(self, text: str) -> str:
        """The name of the text's ranges, to which a payload is appended."""
        with self._lock:
            self._texts.append(text)
            return markers.embedded_name(len(self._texts) - 1, None)

    def push(self, label: object, payload: int | None) -> None:
        self._thread.open.append(self.start(label, payload))

    def pop(self) -> None:
        self.end(self._thread.open.pop())

    def start(self, label: object, payload: int | None) -> object:
        if not self._is_running:
            return None
        # The handle is a tensor, whose making would come back to us as an operator.
        with without_torch_function(), without_torch_dispatch():
            return start_profiler_range(f"{label}{'' if payload is None else payload}")

    def end(self, started: object) -> None:
        if started is not None:
            end_profiler_range(started)

    def mark(self, label: object, payload: int | None) -> None:
        self.end(self.start(label, payload))


def _for_all_threads() -> object:
    try:
        return torch_internals.profiler_options(profile_all_threads=True)
    except TypeError:  # older torch records the starting thread and autograd's
        return torch_internals.profiler_options()
