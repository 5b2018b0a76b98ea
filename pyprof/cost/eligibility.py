"""Whether an operator could have used Tensor Cores, whichever kernel it was given."""

from __future__ import annotations

from pyprof.tables.schema import MATRIX_CATEGORIES

_FIRST_CAPABILITY = {
    "float16": (7, 0),
    "int8": (7, 5),
    "uint8": (7, 5),
    "bfloat16": (8, 0),
    "float32": (8, 0),  # through TF32
    "complex64": (8, 0),
    "float64": (8, 0),
    "complex128": (8, 0),
    "float8": (8, 9),
    "float4": (10, 0),
}
_NEVER = frozenset({"bool", "int16", "int32", "int64"})


def tensor_core_eligible(
    category: str | None, dtype: str | None, compute_capability: tuple[int, int] | None
) -> bool | None:
    """None where the answer depends on something that is not known."""
    if category is None:
        return None
    if category not in MATRIX_CATEGORIES or dtype in _NEVER:
        return False
    if compute_capability is None:
        return None
    if compute_capability < (7, 0):
        return False
    if dtype is None:
        return True if compute_capability >= (8, 0) else None
    first = _FIRST_CAPABILITY.get(dtype.partition("_")[0])  # float8_e4m3fn is a float8
    return None if first is None else compute_capability >= first
