"""Where markers go."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

import nvtx

from pyprof.markers import DOMAIN

_Result = TypeVar("_Result")


class Sink(Protocol):
    """A destination for ranges and instants. Every thread may call every method."""

    # Whether the recorder notes when each node of a CUDA graph was captured.
    links_graph_nodes: bool

    def open(self) -> None:
        """Markers are about to come. It is called again for each window."""

    def close(self) -> None:
        """Nothing more is wanted of this run."""

    def register(self, text: str) -> object:
        """The label, never None, that stands for ``text`` in the other calls."""

    def push(self, label: object, payload: int | None) -> None:
        """Open a range on this thread's stack."""

    def pop(self) -> None:
        """Close the range that this thread pushed last."""

    def start(self, label: object, payload: int | None) -> object:
        """Open a range that any thread can close, by giving the result to ``end``."""

    def end(self, started: object) -> None:
        """Close a started range."""

    def mark(self, label: object, payload: int | None) -> None:
        """Record an instant."""


class _Attributes(threading.local):
    """Each thread refills its own, or another could overwrite a payload just before it is sent."""

    def __init__(self, domain: nvtx.Domain) -> None:
        # Older nvtx releases cache these objects by their arguments, hence the unique message,
        # and cannot clear a payload once it is set, hence two objects.
        unique = f"thread {threading.get_ident()}"
        self.with_payload = domain.get_event_attributes(unique, payload=0)
        self.without_payload = domain.get_event_attributes(unique)


def _sender(
    send: Callable[[object], _Result], thread: _Attributes
) -> Callable[[object, int | None], _Result]:
    def fill_and_send(label: object, payload: int | None) -> _Result:
        if payload is None:
            attributes = thread.without_payload
        else:
            attributes = thread.with_payload
            attributes.payload = payload
        attributes.message = label
        return send(attributes)

    return fill_and_send


class NvtxSink:
    """Writes to an NVTX domain. Its methods are bound once, since they run for every operator."""

    links_graph_nodes = True

    def __init__(self, domain: nvtx.Domain, capture_range: int | None) -> None:
        self._capture_range = capture_range
        attributes = _Attributes(domain)
        self.register: Callable[..., object] = domain.get_registered_string
        self.push: Callable[..., None] = _sender(domain.push_range, attributes)
        self.pop: Callable[..., None] = domain.pop_range
        self.start: Callable[..., object] = _sender(domain.start_range, attributes)
        self.end: Callable[..., None] = domain.end_range
        self.mark: Callable[..., None] = _sender(domain.mark, attributes)

    def open(self) -> None:
        pass

    def close(self) -> None:
        if self._capture_range is not None:
            self.end(self._capture_range)
            self._capture_range = None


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
