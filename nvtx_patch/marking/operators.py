"""Which torch functions are operators, and the one name that each goes by."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from pyprof.nvtx_patch.patching.torch_internals import registered_name


@dataclass(frozen=True)
class Operator:
    name: str
    # `a.__rmatmul__(b)` is `matmul(b, a)`.
    swaps_operands: bool = False
    # Floats such as a learning rate change on every step, so few operators have theirs recorded.
    keeps_floats: bool = False
    follows_autocast: bool = True


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROPERTIES_THAT_MAKE_NODES = _words("T mT H mH real imag")

_NOT_OPERATORS = _words(
    """
    backward grad __set__ __delete__ __len__ __hash__ __dir__ __iter__ __reduce_ex__ __setstate__
    __dlpack_device__ size dim ndimension numel nelement stride storage_offset element_size
    dim_order data_ptr const_data_ptr get_device storage untyped_storage _typed_storage storage_type
    has_names dense_dim sparse_dim _nnz result_type can_cast promote_types device _parse_to
    requires_grad_ retain_grad register_hook register_post_accumulate_grad_hook record_stream
    is_contiguous is_floating_point is_complex is_conj is_neg is_signed is_inference is_pinned
    is_shared is_coalesced is_same_size is_set_to is_distributed _is_view _is_zerotensor
    _has_compatible_shallow_copy_type _set_grad_enabled _set_multithreading_enabled
    _set_view_replay_enabled _record_function_enter _record_function_enter_new _record_function_exit
    sym_size sym_stride sym_numel sym_storage_offset sym_max sym_min
    """
)

_RENAMED = {
    "__truediv__": "div",
    "__itruediv__": "div_",
    "__idiv__": "div_",
    "__floordiv__": "floor_divide",
    "__ifloordiv__": "floor_divide_",
    "__mod__": "remainder",
    "__imod__": "remainder_",
    "__iadd__": "add_",
    "__isub__": "sub_",
    "__imul__": "mul_",
    "__ipow__": "pow_",
    "__and__": "bitwise_and",
    "__iand__": "bitwise_and_",
    "__or__": "bitwise_or",
    "__ior__": "bitwise_or_",
    "__xor__": "bitwise_xor",
    "__ixor__": "bitwise_xor_",
    "__lshift__": "bitwise_left_shift",
    "__ilshift__": "bitwise_left_shift_",
    "__rshift__": "bitwise_right_shift",
    "__irshift__": "bitwise_right_shift_",
    "__invert__": "bitwise_not",
    "__pos__": "positive",
    "__reversed__": "flip",
    "__array__": "numpy",
    # These read a value; `bool`, `float` and `int` are the names of casts.
    "__bool__": "is_nonzero",
    "__nonzero__": "is_nonzero",
    "__float__": "item",
    "__int__": "item",
    "__index__": "item",
    "__complex__": "item",
    "_threshold": "threshold",
}

_REFLECTED = {
    "__radd__": "add",
    "__rmul__": "mul",
    "__rmatmul__": "matmul",
    "__rdiv__": "div",
    "__rtruediv__": "div",
    "__rfloordiv__": "floor_divide",
    "__rmod__": "remainder",
    "__rpow__": "pow",
    "__rand__": "bitwise_and",
    "__ror__": "bitwise_or",
    "__rxor__": "bitwise_xor",
    "__rlshift__": "bitwise_left_shift",
    "__rrshift__": "bitwise_right_shift",
}

_WITH_DROPOUT_OR_SCALE = _words(
    """
    interpolate scaled_dot_product_attention multi_head_attention_forward lstm gru rnn_tanh rnn_relu
    """
)

_TORCHS_NAMESPACES = _words("aten prim prims profiler symm_mem")
# A collective is marked once, further down, where its size and group are known.
_COLLECTIVES_MODULE = "torch.distributed.distributed_c10d"
_COLLECTIVES_NAMESPACES = _words("c10d c10d_functional _c10d_functional _c10d_functional_autograd")


def operator_of(function: object) -> Operator | None:
    """The operator behind what a torch function mode is given; None if it only reads metadata."""
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":
        # Most properties are C descriptors, which have a name; those written in Python may not.
        name = getattr(getattr(function, "__self__", None), "__name__", "")
        return _named(name) if name in _PROPERTIES_THAT_MAKE_NODES else None
    if (qualified_name := registered_name(function)) is not None:
        return _registered(qualified_name)
    is_collective = getattr(function, "__module__", None) == _COLLECTIVES_MODULE
    return None if is_collective else _named(name)


def _registered(qualified_name: str) -> Operator | None:
    namespace, _, name = qualified_name.partition("::")
    if namespace in _COLLECTIVES_NAMESPACES:
        return _named(name) if name == "wait_tensor" else None
    if namespace in _TORCHS_NAMESPACES:
        return _named(name)
    # With its namespace, `mylib::linear` cannot be taken for torch's and given its cost formula.
    return Operator(qualified_name, follows_autocast=False)


def is_permanent(function: object) -> bool:
    """Whether ``function`` belongs to torch, so that holding on to it keeps nothing alive."""
    module_name = getattr(function, "__module__", None)
    if module_name is None:
        return hasattr(function, "__objclass__")
    return bool(module_name.partition(".")[0] == "torch")


@functools.lru_cache(maxsize=4096)
def _named(name: str) -> Operator | None:
    if name in _NOT_OPERATORS:
        return None
    if name in _REFLECTED:
        return Operator(_REFLECTED[name], swaps_operands=True)
    if name in _RENAMED:
        name = _RENAMED[name]
    elif name.startswith("__") and name.endswith("__"):
        name = name[2:-2]
    elif name.startswith(("_max_pool", "_adaptive_max_pool", "_fractional_max_pool")):
        name = name[1:]
    return Operator(name, keeps_floats="dropout" in name or name in _WITH_DROPOUT_OR_SCALE)
