"""pyprof's own markers."""

from __future__ import annotations

import json
from dataclasses import replace

from pyprof import markers
from pyprof.errors import InputError
from pyprof.markers import Call, Kind
from pyprof.parsers.dialects.emit_nvtx import node
from pyprof.parsers.raw.labels import Label, Role

_ROLES = {
    Kind.OP: Role.OP,
    Kind.MODULE: Role.MODULE,
    Kind.NODE: Role.NODE,
    Kind.BACKWARD: Role.BACKWARD,
    Kind.GAP: Role.GAP,
    Kind.OPTIMIZER: Role.OPTIMIZER,
    Kind.DATA: Role.DATA,
    Kind.STEP: Role.STEP_END,
    Kind.PROCESS: Role.PROCESS,
    Kind.WINDOW: Role.WINDOW,
    Kind.MEMORY: Role.MEMORY,
}


def read(text: str) -> Label | None:
    try:
        marker = markers.decode(text)
    except markers.NewerMarkerError as error:
        raise InputError(
            f"The trace has pyprof markers of version {error}; this pyprof reads up to version "
            f"{markers.VERSION}.",
            "Upgrade pyprof to the version that recorded it.",
        ) from error
    if marker is None:
        return None
    role = _ROLES[marker.kind]
    if role is Role.NODE:
        return replace(node(marker.name), python_level=True)
    return Label(
        role,
        marker.name,
        Call(marker.name, marker.args, marker.kwargs) if role is Role.OP else None,
        marker.frames,
        marker.whole_stack,
        python_level=True,
        attrs=json.dumps(marker.attrs, sort_keys=True),
    )
