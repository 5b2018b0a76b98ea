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
    """Writes to an NVTX domain, refilling attribute objects that each thread has to itself.

    A shared object would let one thread overwrite another's payload just before it is sent.
    """

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        # Older nvtx releases cache these objects by their arguments, hence the unique message,
        # and cannot clear a payload once it is set, hence two objects.
        unique = f"thread {threading.get_ident()}"
        self._with_payload = domain.get_event_attributes(unique, payload=0)
        self._without_payload = domain.get_event_attributes(unique)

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


def attached_profiler() -> Sink | None:
    """A sink for the profiler that listens to this process's NVTX calls, if there is one."""
    domain = nvtx.get_domain(DOMAIN)
    return NvtxSink(domain) if isinstance(domain, nvtx.Domain) else None
