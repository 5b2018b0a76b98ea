"""A GPU, as far as a trace describes it."""

from __future__ import annotations

from dataclasses import dataclass

from pyprof.parsers.raw.events import integer_or_none


@dataclass(frozen=True)
class Device:
    name: str | None = None
    compute_major: int | None = None
    compute_minor: int | None = None
    sm_count: int | None = None
    clock_hz: int | None = None
    memory_bytes: int | None = None
    bandwidth_bytes_per_s: int | None = None

    @property
    def capability(self) -> tuple[int, int] | None:
        return (self.compute_major, self.compute_minor or 0) if self.compute_major else None


def device_from(name: object, *specifications: object) -> Device:
    """A Device from a trace's own values, in field order. Traces write zero for unknown."""
    numbers = [integer_or_none(value) for value in specifications]
    known = [n if n or (index == 1 and numbers[0]) else None for index, n in enumerate(numbers)]
    return Device(name if isinstance(name, str) and name else None, *known)
