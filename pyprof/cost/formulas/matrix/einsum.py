"""``einsum`` of one or two operands.

With three or more, the cost depends on the order of contraction. torch leaves that to opt_einsum
if it is installed, and the trace does not say, so the cost is unknown.
"""

from __future__ import annotations

import math

from pyprof.cost.arguments import Arguments, as_tensor
from pyprof.cost.formulas.matrix.gemm import Product
from pyprof.cost.registry import Cost, backward, formula
from pyprof.cost.tensors import Tensor, Unknown, promote, require, traffic

_Sizes = dict[str, int]


def _operands(args: Arguments) -> list[Tensor]:
    listed = args.get("operands")
    if isinstance(listed, tuple) and listed and isinstance(listed[0], tuple):
        return [as_tensor(item) for item in listed[0]]  # ATen: the list, then a contraction path
    return args.tensors("operands")


def _axes(term: str, operand: Tensor) -> _Sizes:
    """The size of each label, but for those of size 1, which broadcast."""
    before, dots, after = term.partition("...")
    hidden = operand.ndim - len(before) - len(after)
    require(hidden >= 0 if dots else hidden == 0)
    labels = [*before, *(f".{axis}" for axis in range(hidden, 0, -1)), *after]
    return {label: size for label, size in zip(labels, operand.shape, strict=True) if size != 1}


def _read_equation(args: Arguments, operands: list[Tensor]) -> tuple[list[_Sizes], _Sizes]:
    """The labels of each operand, and those of the result."""
    equation = args.get("equation")
    if not isinstance(equation, str):
        raise Unknown
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(operands) <= 2)
    axes = [_axes(term, operand) for term, operand in zip(terms, operands, strict=True)]
    sizes = axes[0] | axes[-1]
    require(all(sizes[label] == size for label, size in axes[0].items()))

    def is_kept(label: str) -> bool:
        if label.startswith("."):
            return not arrow or "..." in result
        return label in result if arrow else inputs.count(label) == 1

    return axes, {label: size for label, size in sizes.items() if is_kept(label)}


def _contraction(args: Arguments) -> Product:
    operands = _operands(args)
    require(len(operands) == 2)
    (left, right), kept = _read_equation(args, operands)
    output = Tensor(tuple(kept.values()), promote(operands))
    # A label that only one operand has is summed away before the product.
    summed = [size for label, size in left.items() if label in right and label not in kept]
    flops = 2 * output.numel * math.prod(summed) if summed else output.numel
    return Product(flops, operands[0], operands[1], output)


@formula("gemm", "einsum", "equation *operands")
def einsum(args: Arguments) -> Cost:
    operands = _operands(args)
    if len(operands) != 1:
        return _contraction(args).forward()
    (axes,), kept = _read_equation(args, operands)
    source = operands[0].resized(*axes.values())
    flops = 0 if axes == kept else source.numel
    return Cost(flops, traffic(source, source.resized(*kept.values())), only_if_launched=True)


@backward("einsum", "Bmm Mul", auxiliary="Sum Diagonal")
def einsum_backward(args: Arguments) -> Cost:
    return _contraction(args).backward()
