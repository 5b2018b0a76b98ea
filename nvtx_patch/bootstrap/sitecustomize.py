"""Starts capture in each Python process under `pyprof run`, once that process has imported torch.

Importing torch from here would be too early: a script may first set variables that torch reads.
This file uses the standard library alone, and not wrapt's import hooks, because it also runs in
interpreters that have neither pyprof nor wrapt, and in programs that never import torch.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def _start_capture() -> None:
    try:
        from pyprof.nvtx_patch.session import init

        init()
    except Exception as fault:
        print(f"pyprof: {sys.executable} runs without markers: {fault!r}", file=sys.stderr)


class _AfterTorch:
    """An import hook that finds nothing itself."""

    _is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        execute = loader.exec_module

        def execute_and_start(module: ModuleType) -> None:
            del vars(loader)["exec_module"]
            execute(module)
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            _start_capture()

        vars(loader)["exec_module"] = execute_and_start
        return spec


def _run_displaced_module() -> None:
    """This file hides any sitecustomize of the user's or the system's, which must still run."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = ours
    else:
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
    _run_displaced_module()
