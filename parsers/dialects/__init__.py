"""Telling which dialect a range's text is in, and reading it into a Label."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pyprof import markers
from pyprof.parsers.dialects import emit_nvtx, functions_trace, original, own
from pyprof.parsers.raw.diagnostics import Diagnostics
from pyprof.parsers.raw.labels import IGNORED, Label, LabelKind

# Longer texts are not parsed. nsys itself drops plain messages from 64 KB on.
MAX_MARKER_CHARACTERS = 1_000_000

# NVIDIA's libraries mark their own calls. Those ranges are neither operators nor the user's.
_LIBRARY_DOMAIN = re.compile(r"(?i)cu(blas|dnn|fft|sparse|solver|tensor|file)\w*|cccl|nccl|nvshmem")


class Labeller:
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics

    without_counters = staticmethod(emit_nvtx.without_counters)

    def label_all(self, messages: Iterable[tuple[str, str, bool]]) -> list[Label]:
        """A label for each (text, domain's name, whether it is an instant)."""
        return reconcile([self.label(*message) for message in messages])

    def label(self, text: str, domain: str = "", instant: bool = False) -> Label:
        label = None if len(text) > MAX_MARKER_CHARACTERS else _read(text, domain, instant)
        if label is None:
            self._diagnostics.add("unreadable_marker")
        return label or IGNORED


def reconcile(labels: list[Label]) -> list[Label]:
    """Decide what depends on the other markers in the trace."""
    # PyTorch's and nsys's ranges around these would double ours.
    doubled = {LabelKind.OPTIMIZER, LabelKind.DATA, LabelKind.MODULE, LabelKind.BACKWARD}
    doubled &= {label.kind for label in labels if label.python_level}
    return emit_nvtx.with_unwrapped_nodes(
        [IGNORED if label.kind in doubled and not label.python_level else label for label in labels]
    )


def _read(text: str, domain: str, instant: bool) -> Label | None:
    if re.match(rf"{markers.PREFIX}\d+ \{{", text):
        return own.read(text)
    if instant or not text or domain == markers.DOMAIN or _LIBRARY_DOMAIN.fullmatch(domain):
        return IGNORED
    if domain == functions_trace.DOMAIN:
        return functions_trace.read(text)
    if original.OPENING.match(text):
        return original.read(text)
    if text.startswith("layer:"):
        return Label(LabelKind.LAYER, text, relative=True)
    return Label(LabelKind.USER, text) if domain else emit_nvtx.read(text)
