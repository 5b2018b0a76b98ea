"""Where markers go."""

from __future__ import annotations

import threading
from typing import Any, Protocol

import nvtx

from pyprof.markers import DOMAIN


class Sink(Protocol):
    """A destination for ranges and instants. Any thread may call any method."""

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
    """Writes to an NVTX domain, through one attribute object per thread that it fills each time.

    A shared object would let one thread overwrite another's payload just before it is sent.
    """

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        # Some nvtx releases cache attribute objects by their arguments, hence the unique payload.
        self._attributes = domain.get_event_attributes(payload=threading.get_ident())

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
        attributes = self._attributes
        attributes.message = label
        attributes.payload = payload
        return attributes


def attached_profiler() -> Sink | None:
    """A sink for the profiler that listens to this process's NVTX calls, if there is one."""
    domain = nvtx.get_domain(DOMAIN)
    return NvtxSink(domain) if isinstance(domain, nvtx.Domain) else None
