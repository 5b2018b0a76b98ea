"""What an operator costs in FLOPs and bytes, and what a kernel's name says about it."""

from pyprof.cost.eligibility import tensor_core_eligible
from pyprof.cost.kernels.rules import KernelFacts, KernelRules
from pyprof.cost.operators import backward_cost, has_formula, op_category, op_cost
from pyprof.cost.params import named_params
from pyprof.cost.registry import Cost

__all__ = [
    "Cost",
    "KernelFacts",
    "KernelRules",
    "backward_cost",
    "has_formula",
    "named_params",
    "op_category",
    "op_cost",
    "tensor_core_eligible",
]
