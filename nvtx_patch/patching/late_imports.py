"""Patching a module when the program imports it, so that we never import it ourselves."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pyprof.nvtx_patch.patching.interception import never_compiled, shielded
from pyprof.nvtx_patch.patching.patches import Patches


def when_imported(patches: Patches, name: str, action: Callable[[Any], None]) -> None:
    """Call ``action`` with the module: now, or as soon as it has run, unless undone by then."""
    if (module := sys.modules.get(name)) is not None:
        shielded(action, module)
        return
    watcher = _Watcher(name, action)
    sys.meta_path.insert(0, watcher)
    patches.on_undo(watcher.retire)


class _Watcher:
    """An import hook that finds nothing itself."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name = name
        self._action = action
        self._is_watching = True

    def retire(self) -> None:
        self._is_watching = False
        # A new list, because an import may be going through the present one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    @never_compiled
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return shielded(self._watched_spec) if self._is_watching and name == self._name else None

    def _watched_spec(self) -> ModuleSpec | None:
        self._is_watching = False
        try:
            spec = importlib.util.find_spec(self._name)
        finally:
            self._is_watching = True
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        @never_compiled
        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            # One loader may serve many modules, as that of a zip file does.
            if module.__name__ == self._name and self._is_watching:
                shielded(self.retire)
                shielded(self._action, module)

        loader.exec_module = execute_and_act
        return spec
