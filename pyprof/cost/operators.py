"""Questions about one operator call, answered from the registry."""

from __future__ import annotations

import functools

import pyprof.cost.formulas  # noqa: F401 - fills the registry
from pyprof.cost.arguments import Arguments
from pyprof.cost.registry import AUXILIARY, FREE, OPERATORS, Cost, Formula, find, node_key
from pyprof.cost.tensors import Unknown
from pyprof.markers import Call

# Leaves room to add costs up in a 64-bit column.
_LIMIT = 2**62

# Nodes that any composite operator may make on the way, whatever it computes.
_VIEW_NODES = (
    "Alias AsStrided Cat Clone Expand Permute ReshapeAlias Squeeze Stack T Transpose UnsafeView "
    "Unsqueeze View"
)
_COPY_NODES = "Select Slice Split SplitWithSizes ToCopy Unbind UnsafeSplit"
_COMMON_NODES = {
    **dict.fromkeys(_VIEW_NODES.lower().split(), FREE),
    **dict.fromkeys(_COPY_NODES.lower().split(), AUXILIARY),
}


def op_cost(call: Call) -> Cost | None:
    """The cost of a call, or None if it has no formula or the trace lacks what that needs."""
    operator = find(call.name)
    if operator is None or operator.formula is None:
        return None
    return _evaluate(operator.formula, Arguments(call, operator.name, operator.signature))


def backward_cost(forward: Call, node: str) -> Cost | None:
    """The share of ``forward``'s backward cost that falls to one autograd node that it made."""
    key = node_key(node)
    operator = find(forward.name)
    if operator is None or key not in operator.nodes:
        return _COMMON_NODES.get(key)
    arguments = Arguments(forward, operator.name, operator.signature, key)
    return _evaluate(operator.nodes[key], arguments)


def has_formula(name: str) -> bool:
    operator = find(name)
    return operator is not None and operator.formula is not None


def op_category(name: str) -> str | None:
    """The category of an operator, or of an autograd node that is named after one."""
    operator = find(name) or find(name.removesuffix("_backward"))
    if operator is not None:
        return operator.category
    if name.startswith("_foreach_"):
        return "elementwise"
    if "Backward" in name or name.endswith(("AccumulateGrad", "CopySlices")):
        return _node_categories().get(node_key(name))
    return None


@functools.cache
def _node_categories() -> dict[str, str]:
    named_after = {node_key(name): operator.category for name, operator in OPERATORS.items()}
    made_by = {
        node: operator.category for operator in OPERATORS.values() for node in operator.nodes
    }
    return made_by | named_after | {"accumulategrad": "elementwise", "copyslices": "copy"}


def _evaluate(formula: Formula, arguments: Arguments) -> Cost | None:
    try:
        cost = formula(arguments)
    except Unknown:
        return None
    counts = [count for count in (cost.flops, cost.bytes) if count is not None]
    return cost if counts and all(0 <= count < _LIMIT for count in counts) else None
