"""Looking at the program's objects without running any of their code."""

from __future__ import annotations

import gc
from typing import TypeGuard, TypeVar

_Type = TypeVar("_Type")


def has_type(value: object, kind: type[_Type]) -> TypeGuard[_Type]:
    """``isinstance`` would also ask a proxy for its ``__class__``, which can load what it wraps."""
    return issubclass(type(value), kind)


def live_instances(*kinds: type[_Type]) -> list[_Type]:
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kinds)]
