"""Shapes, dtypes and their sizes: the arithmetic that all formulas share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

Shape = tuple[int, ...]


class Unknown(Exception):
    """The trace lacks what a formula needs, or holds arguments that no real call could have."""


ITEM_BYTES = {
    **dict.fromkeys(("bool", "uint8", "int8"), 1),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"), 1),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}


@dataclass(frozen=True)
class Tensor:
    """A tensor whose shape is known."""

    shape: Shape
    dtype: str | None = None
    requires_grad: bool | None = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def needs_grad(self) -> bool:
        if self.requires_grad is None:
            require(self.dtype in ITEM_BYTES and is_integral(self.dtype))
            return False
        return self.requires_grad

    def resized(self, *shape: int) -> Tensor:
        require(all(size >= 0 for size in shape))
        return Tensor(shape, self.dtype)

    def cast(self, dtype: str | None) -> Tensor:
        return Tensor(self.shape, dtype)

    def axis(self, dim: int) -> int:
        """``dim`` counted from the front. As in torch, a 0-d tensor accepts 0 and -1."""
        ndim = max(self.ndim, 1)
        require(-ndim <= dim < ndim)
        return dim % ndim


# Stands for an operand whose size the trace does not tell; it makes the bytes unknown.
UNSIZED = Tensor(())


def require(condition: object) -> None:
    if not condition:
        raise Unknown


def traffic(*tensors: Tensor | None) -> int | None:
    """The bytes moved by reading or writing each tensor once. None stands for an absent one."""
    total = 0
    for tensor in tensors:
        if tensor is not None:
            if tensor.dtype not in ITEM_BYTES:
                return None
            total += tensor.numel * ITEM_BYTES[tensor.dtype]
    return total


def gradients(*tensors: Tensor | None) -> list[Tensor]:
    """Those of the tensors for which the backward pass writes a gradient."""
    return [tensor for tensor in tensors if tensor is not None and tensor.needs_grad]


def broadcast(*shapes: Shape) -> Shape:
    ndim = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        require(len(stretched) <= 1)
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def is_integral(dtype: str | None) -> bool:
    return dtype is not None and dtype.startswith(("bool", "int", "uint"))


def promote(tensors: Iterable[Tensor]) -> str | None:
    """The result's dtype by torch's rules, where a 0-d tensor only matters if of a higher kind."""
    prioritized = []
    for tensor in tensors:
        if tensor.dtype not in ITEM_BYTES:
            return None
        prioritized.append(((_kind(tensor.dtype), tensor.ndim > 0), tensor.dtype))
    if not prioritized:
        return None
    top = max(priority for priority, _ in prioritized)
    candidates = {dtype for priority, dtype in prioritized if priority == top}
    width = max(ITEM_BYTES[dtype] for dtype in candidates)
    widest = frozenset(dtype for dtype in candidates if ITEM_BYTES[dtype] == width)
    return next(iter(widest)) if len(widest) == 1 else _TIES.get(widest)


_TIES = {
    frozenset({"float16", "bfloat16"}): "float32",
    frozenset({"int8", "uint8"}): "int16",
}


def _kind(dtype: str) -> int:
    if is_integral(dtype):
        return 0 if dtype == "bool" else 1
    return 3 if dtype.startswith("complex") else 2
