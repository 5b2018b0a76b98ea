"""The embedded recorder: the same markers, through torch.profiler, with no nsys."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import RecordScope, _ExperimentalConfig

from pyprof import markers
from pyprof.nvtx_patch.patching.interception import warn_once

_autograd: Any = torch._C._autograd
_enter = _autograd._record_function_with_args_enter
_exit = _autograd._record_function_with_args_exit


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[Any] = []


class EmbeddedSink:
    """Records from ``open`` to ``close``, and then writes a Chrome trace to ``path``."""

    # torch.profiler does not record which call captured a CUDA graph's node.
    links_graph_nodes = False

    def __init__(self, path: Path, hears_allocator: bool) -> None:
        self.hears_allocator = hears_allocator
        self._path = path
        self._texts: list[str] = []
        self._lock = threading.Lock()
        self._thread = _Thread()
        self._is_running = False
        self._is_done = False

    def open(self) -> None:
        if self._is_running or self._is_done:
            return
        if _autograd._profiler_enabled():
            self.give_way()
            return
        activities = set(_autograd._supported_activities())
        # The allocator reports only to a profiler of the starting thread and autograd's.
        threads = _ExperimentalConfig() if self.hears_allocator else _for_all_threads()
        config = torch.autograd.profiler.profile(
            use_kineto=True,
            profile_memory=self.hears_allocator,
            experimental_config=threads,
        ).config()
        _autograd._prepare_profiler(config, activities)
        # With this scope alone, torch adds none of its own operators to ours.
        _autograd._enable_profiler(config, activities, {RecordScope.USER_SCOPE})
        self._is_running = True

    def give_way(self) -> None:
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
        _autograd._add_metadata_json(markers.DOMAIN, markers.embedded_texts(self._texts))
        result = _autograd._disable_profiler()
        # Launchers and compile workers import torch too, and have nothing to show.
        if keep and any('"k":"op"' in text for text in self._texts):
            draft = self._path.with_name(f".{self._path.name}.{os.getpid()}.tmp")
            result.save(str(draft))
            draft.replace(self._path)

    def register(self, text: str) -> int:
        with self._lock:
            self._texts.append(text)
            return len(self._texts) - 1

    def push(self, label: int, payload: int | None) -> None:
        self._thread.open.append(self.start(label, payload))

    def pop(self) -> None:
        self.end(self._thread.open.pop())

    def start(self, label: int, payload: int | None) -> Any:
        if not self._is_running:
            return None
        # The handle is a tensor, whose making would come back to us as an operator.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return _enter(markers.embedded_name(label, payload))

    def end(self, started: Any) -> None:
        if started is not None:
            _exit(started)

    def mark(self, label: int, payload: int | None) -> None:
        self.end(self.start(label, payload))


def _for_all_threads() -> Any:
    try:
        return _ExperimentalConfig(profile_all_threads=True)
    except TypeError:  # older torch records the starting thread and autograd's
        return _ExperimentalConfig()
