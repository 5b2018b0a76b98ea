"""Where markers go."""

from __future__ import annotations

import threading
from typing import Any, Protocol

import nvtx

from pyprof.markers import DOMAIN


class Sink(Protocol):
    """A destination for ranges and instants. Any thread may call any method."""

    # Whether the recorder notes when each node of a CUDA graph was captured.
    links_graph_nodes: bool

    def open(self) -> None:
        """Markers are about to come. It is called again for each window."""

    def close(self) -> None:
        """Nothing more is wanted of this run."""

    def register(self, text: str) -> Any:
        """The label, never None, that stands for ``text`` in the other calls."""

    def push(self, label: Any, payload: int | None) -> None:
        """Open a range on this thread's stack."""

    def pop(self) -> None:
        """Close the range that this thread pushed last."""

    def start(self, label: Any, payload: int | None) -> Any:
        """Open a range that any thread can close, by giving the result to ``end``."""

    def end(self, started: Any) -> None:
        """Close a started range."""

    def mark(self, label: Any, payload: int | None) -> None:
        """Record an instant."""


class NvtxSink(threading.local):
    """Writes to an NVTX domain, refilling attribute objects that each thread has to itself.

    A shared object would let one thread overwrite another's payload just before it is sent.
    """

    links_graph_nodes = True

    def __init__(self, domain: Any, capture_range: int | None) -> None:
        self._domain = domain
        self._capture_range = capture_range
        # Older nvtx releases cache these objects by their arguments, hence the unique message,
        # and cannot clear a payload once it is set, hence two objects.
        unique = f"thread {threading.get_ident()}"
        self._with_payload = domain.get_event_attributes(unique, payload=0)
        self._without_payload = domain.get_event_attributes(unique)

    def open(self) -> None:
        pass

    def close(self) -> None:
        if self._capture_range is not None:
            self.end(self._capture_range)
            self._capture_range = None

    def register(self, text: str) -> Any:
        return self._domain.get_registered_string(text)

    def push(self, label: Any, payload: int | None) -> None:
        self._domain.push_range(self._filled(label, payload))

    def pop(self) -> None:
        self._domain.pop_range()

    def start(self, label: Any, payload: int | None) -> Any:
        return self._domain.start_range(self._filled(label, payload))

    def end(self, started: Any) -> None:
        self._domain.end_range(started)

    def mark(self, label: Any, payload: int | None) -> None:
        self._domain.mark(self._filled(label, payload))

    def _filled(self, label: Any, payload: int | None) -> Any:
        if payload is None:
            attributes = self._without_payload
        else:
            attributes = self._with_payload
            attributes.payload = payload
        attributes.message = label
        return attributes


def attached_profiler(capture_range: str | None = None) -> Sink | None:
    """A sink for the profiler that listens to this process's NVTX calls, if there is one.

    ``capture_range`` starts now, not with the window, so that earlier CUDA graph captures are in it.
    """
    domain = nvtx.get_domain(DOMAIN)
    if not isinstance(domain, nvtx.Domain):
        return None
    if capture_range is None:
        return NvtxSink(domain, None)
    return NvtxSink(domain, domain.start_range(domain.get_event_attributes(capture_range)))
