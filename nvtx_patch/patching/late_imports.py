"""Patching a module when the program imports it, so that we never import it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType

import wrapt

from pyprof.nvtx_patch.patching.interception import Begin, call_safely, intercept, never_compiled
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.private_names import PrivateName

_Action = Callable[[ModuleType], object]

# wrapt cannot take a hook back. So it gets one for each module, and actions come and go here.
_waiting: dict[str, dict[object, _Action]] = {}


def when_imported(patches: Patches, name: str, action: _Action) -> None:
    """Call ``action`` with the module: now, or as soon as it has run, unless undone by then."""
    if (module := sys.modules.get(name)) is not None:
        call_safely(action, module)
        return
    is_first, key = name not in _waiting, object()
    actions = _waiting.setdefault(name, {})
    actions[key] = action
    patches.on_undo(partial(actions.pop, key, None))
    if is_first:
        wrapt.register_post_import_hook(partial(_run_waiting, name), name)


def intercept_private(patches: Patches, name: PrivateName, begin: Begin) -> None:
    """Intercept a private function of torch's, once its module is imported and if it is there."""

    def patch(module: ModuleType) -> None:
        if name.find() is not None:
            intercept(patches, name.owner(), name.attribute, begin)

    when_imported(patches, name.module, patch)


@never_compiled
def _run_waiting(name: str, module: ModuleType) -> None:
    for action in list(_waiting.pop(name, {}).values()):
        call_safely(action, module)
