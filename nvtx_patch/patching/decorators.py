"""Intercepting a decorated function without replacing it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pyprof.nvtx_patch.patching.interception import Begin, intercepted
from pyprof.nvtx_patch.patching.patches import Patches


def patch_inside_decorator(
    patches: Patches, decorated: Callable[..., object], begin: Begin
) -> bool:
    """Swap the function that a decorator closed over, which reaches names imported earlier too."""
    function = getattr(decorated, "__wrapped__", None)
    for cell in getattr(decorated, "__closure__", None) or ():
        if function is not None and cell.cell_contents is function:
            cell.cell_contents = intercepted(function, begin)
            patches.on_undo(partial(setattr, cell, "cell_contents", function))
            return True
    return False
