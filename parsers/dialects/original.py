"""The markers of NVIDIA's PyProf and of DLProf: the reprs of dicts."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyprof.frames import Frame
from pyprof.markers import Call, Opaque, TensorList, TensorSpec, Value
from pyprof.parsers.dialects.frames import frame_at
from pyprof.parsers.dialects.reprs import read_repr
from pyprof.parsers.raw.labels import IGNORED, Label, LabelKind

OPENING = re.compile(r"""\{['"](traceMarker|funcStack|mod|op|callid)['"]:""")

# It wrapped every attribute of torch, also those that only look at a tensor.
_NOT_OPERATORS = re.compile(
    r"__(getattr|len|hash)__|(is|has|are|get|set)_\w+|numel|nelement|size|dim|stride|data_ptr"
)
_DUNDERS = {"truediv": "div", "itruediv": "div_", "iadd": "add_", "isub": "sub_", "imul": "mul_"}
_DUNDERS |= {"radd": "add", "rmul": "mul"}


def read(text: str) -> Label | None:
    try:
        marker = read_repr(text)
    except ValueError:
        return None
    if not isinstance(marker, dict):
        return None
    trace = marker.get("traceMarker")
    frames = read_frames(trace) if isinstance(trace, list) else ()
    call = read_call(marker)
    if call is None:
        return Label(LabelKind.FRAMES, frames=frames, whole_stack=True) if frames else IGNORED
    if call.name == "backward":
        return Label(LabelKind.BACKWARD, "backward")
    return Label(LabelKind.OP, call.name, call, frames, bool(frames), python_level=True)


def read_frames(entries: list[object]) -> tuple[Frame, ...]:
    matches = (re.fullmatch(r"(.+):([0-9]{1,9})(?:::?(\S*))?", str(entry)) for entry in entries)
    return tuple(filter(None, (frame_at(m[1], m[2], m[3] or "") for m in matches if m)))


def read_call(marker: Mapping[str, object]) -> Call | None:
    name, listed = marker.get("op"), marker.get("args")
    if not isinstance(name, str) or _NOT_OPERATORS.fullmatch(name):
        return None
    if name == "forward":
        name = str(marker.get("mod"))
    elif name.startswith("__") and name.endswith("__"):
        name = _DUNDERS.get(name[2:-2], name[2:-2])
    if not isinstance(listed, list):
        return Call(name)
    named = [(arg.get("name") if isinstance(arg, dict) else "", _value(arg)) for arg in listed]
    return Call(
        name,
        tuple(value for key, value in named if not key),
        tuple((str(key), value) for key, value in named if key),
    )


def _value(argument: object) -> Value:
    if isinstance(argument, list):
        items = tuple(map(_value, argument))
        tensors = [item for item in items if isinstance(item, TensorSpec)]
        if not tensors or len(tensors) < len(items):
            return items
        return TensorList(tuple(tensors[:8]), len(tensors), sum(t.numel or 0 for t in tensors))
    if not isinstance(argument, dict):
        return argument if isinstance(argument, int | float | str | Opaque) else None
    shape, dtype = argument.get("shape"), argument.get("dtype")
    if isinstance(shape, list) and all(type(size) is int for size in shape):
        return TensorSpec(tuple(shape), dtype if isinstance(dtype, str) else None)
    return _value(argument.get("value", Opaque()))
