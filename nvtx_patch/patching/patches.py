"""Changes to other people's objects, and how to take them back."""

from __future__ import annotations

import weakref
from collections.abc import Callable

_INHERITED = object()


def reference_to(target: object) -> Callable[[], object]:
    """A weak reference where the type allows one, else a strong one that is called the same way."""
    try:
        return weakref.ref(target)
    except TypeError:
        return lambda: target


class Patches:
    """The changes of one capture. It keeps no patched object alive."""

    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []
        self._installed: dict[tuple[int, str], Callable[[], object]] = {}

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def is_replaced(self, owner: object, name: str) -> bool:
        installed = self._installed.get((id(owner), name))
        return installed is not None and installed() is vars(owner).get(name, _INHERITED)

    def replace(self, owner: object, name: str, replacement: object) -> None:
        original = vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)
        self._installed[id(owner), name] = reference_to(replacement)
        owner_reference = reference_to(owner)
        self.on_undo(lambda: self._restore(owner_reference(), name, original))

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()

    def _restore(self, owner: object, name: str, original: object) -> None:
        # Where someone has patched on top of ours, theirs stays; ours then only passes calls on.
        if owner is None or not self.is_replaced(owner, name):
            return
        if original is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
