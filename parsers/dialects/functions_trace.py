"""The ranges that `nsys profile --pytorch=functions-trace` adds."""

from __future__ import annotations

import re

from pyprof.parsers.raw.labels import IGNORED, Label, LabelKind

DOMAIN = "PyTorch"


def read(text: str) -> Label:
    if text == "torch.autograd.backward":
        return Label(LabelKind.BACKWARD, "backward")
    if text.endswith("DataLoaderIter.__next__"):
        return Label(LabelKind.DATA, "DataLoader")
    if optimizer := re.fullmatch(r"torch\.optim\.(\w+)\.step", text):
        return Label(LabelKind.OPTIMIZER, optimizer[1], attrs='{"action": "step"}')
    # `Forward` only repeats the root module's range. All else is a module's path.
    return IGNORED if text == "Forward" else Label(LabelKind.MODULE, text)
