"""Finding and reporting the hooks that this release of torch has no private name for."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from functools import partial

import torch

from pyprof.nvtx_patch.patching.interception import warn_once
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.private_names import Hook
from pyprof.nvtx_patch.patching.torch_internals import DECLARED, missing_name


class LostHooks:
    """Those of one capture. More can be found when the program imports a module of torch's."""

    def __init__(self) -> None:
        # For each lost hook's title, the name that is missing.
        self.names: dict[str, str] = {}
        self._listeners: list[Callable[[], None]] = []

    def install(self, patches: Patches) -> None:
        self._check(None)
        for module in sorted({name.module for name in DECLARED if name.is_late and name.hooks}):
            when_imported(patches, module, lambda imported: self._check(imported.__name__))

    def on_change(self, patches: Patches, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)
        patches.on_undo(partial(self._listeners.remove, listener))

    def _check(self, module: str | None) -> None:
        """Only the names of ``module``: another one may be halfway through its own import."""
        known = len(self.names)
        for name in DECLARED:
            if module in (None, name.module) and name.hooks and name.is_missing():
                for hook in name.hooks:
                    self.names.setdefault(hook.title, str(name))
                    warn_once(f"lost {hook.title}", _warning(hook, str(name)))
        if len(self.names) > known:
            for listener in self._listeners:
                listener()


def _warning(hook: Hook, name: str) -> str:
    return (
        f"the hook `{hook.title}` is off, because torch {torch.__version__} has no {name}: "
        f"{hook.value}. A newer pyprof may support this torch."
    )


def find_all() -> list[tuple[str, str, str]]:
    """Each lost hook's title, missing name and effect. It imports Inductor, which takes seconds."""
    for module in sorted({name.module for name in DECLARED if name.hooks}):
        # A module that does not load in this build, such as FSDP's, is of no use to programs either.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    return [(hook.title, str(name), hook.value) for hook in Hook if (name := missing_name(hook))]
