"""Marking where memory goes: what exists when recording begins, and what is made and freed."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.layer_names import LayerNames
from pyprof.nvtx_patch.marking.marker_writer import Attributes, Recorder
from pyprof.nvtx_patch.patching.interception import shielded
from pyprof.nvtx_patch.patching.patches import Patches

_OTHER = "other tensor"
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


class Storages:
    """Follows storages, not tensors, so that views and tied weights count once."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.is_muted = False
        self._awaits_first_step = False
        self._has_stepped = False
        self._names = LayerNames()
        self._finalizers: dict[int, weakref.finalize[Any, Any]] = {}

    def install(self, patches: Patches, names: LayerNames | None, follows_new: bool) -> None:
        """``follows_new`` is for recorders that do not hear from torch's allocator themselves."""
        self._names = names or LayerNames()
        patches.on_undo(self._forget)
        patches.on_undo(lambda: self.is_muted or shielded(self._name_known))
        # Searching the heap would stall a step, so it is only repeated if training has yet to start.
        self._awaits_first_step = not self._has_stepped
        with torch._C.DisableTorchFunction():
            for tensor, attrs in _existing_tensors(None):
                self.follow(tensor, attrs)
        if follows_new:
            mode: Any = _NewTensors(self)
            mode.__enter__()
            patches.on_undo(lambda: shielded(mode.leave))

    def follow(self, tensor: Any, attrs: Attributes = ()) -> None:
        storage = _storage_of(tensor)
        if storage is None or id(storage) in self._finalizers:
            return
        address, size = storage.data_ptr(), storage.nbytes()
        location = ("location", str(storage.device))
        self._recorder.mark(Kind.MEMORY, (location, ("bytes", size), *attrs), address)
        freed = partial(self._mark_free, id(storage), (location, ("bytes", -size)), address)
        finalizer = self._finalizers[id(storage)] = weakref.finalize(storage, shielded, freed)
        finalizer.atexit = False

    def after_step(self) -> None:
        self._has_stepped = True
        if self._awaits_first_step:
            self._awaits_first_step = False
            self._name_known()

    def _name_known(self) -> None:
        """Weights and optimizer state that were made while recording looked like any tensor then."""
        with torch._C.DisableTorchFunction():
            for tensor, ((_, holds), *owner) in _existing_tensors(self._names):
                if holds not in (_OTHER, "gradient"):
                    self.note(tensor, holds, tuple(owner))

    def note(self, tensor: torch.Tensor, holds: str, owner: Attributes = ()) -> None:
        """Say something of a block, without changing what is allocated."""
        if (storage := _storage_of(tensor)) is not None:
            attrs = (("location", str(storage.device)), ("bytes", 0), ("holds", holds), *owner)
            self._recorder.mark(Kind.MEMORY, attrs, storage.data_ptr())

    def _mark_free(self, key: int, attrs: Attributes, address: int) -> None:
        del self._finalizers[key]
        self._recorder.mark(Kind.MEMORY, attrs, address)

    def _forget(self) -> None:
        self._awaits_first_step = False
        while self._finalizers:
            self._finalizers.popitem()[1].detach()


def _storage_of(tensor: Any) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        # A distributed tensor keeps its data in a plain one.
        tensor = vars(tensor).get("_local_tensor", tensor) if torch.is_tensor(tensor) else tensor
        if type(tensor) not in _PLAIN_TENSORS or tensor.layout != torch.strided or tensor.is_meta:
            return None
        try:
            storage: torch.UntypedStorage = tensor.untyped_storage()
            return storage if storage.data_ptr() else None
        except RuntimeError:  # functorch's wrappers have none
            return None


def _existing_tensors(numbered: LayerNames | None) -> Iterator[tuple[Any, Attributes]]:
    """Every live tensor, those with a known purpose first.

    Models of one class are numbered as they are first named, which the heap's order must not
    decide. So the capture's own names, ``numbered``, are used only once the models have been called.
    """
    kinds = (torch.nn.Module, torch.optim.Optimizer, torch.Tensor)
    found = [thing for thing in gc.get_objects() if issubclass(type(thing), kinds)]
    modules, optimizers, tensors = ([x for x in found if issubclass(type(x), k)] for k in kinds)
    modules = [module for module in modules if "_parameters" in vars(module)]
    names = numbered or LayerNames()
    for module in modules:
        names.link_children(module)
    owners: dict[int, Attributes] = {}
    for module in modules:
        layer = names.layer_of(module, None)
        model = (("model", layer.model),) if numbered else ()
        for holds, members in (("weight", module._parameters), ("buffer", module._buffers)):
            for name, tensor in members.items():
                path = f"{layer.name}.{name}".partition(".")[2]
                own = (("layer", layer.name), ("name", path), *model)
                owner = owners.setdefault(id(tensor), own)
                yield tensor, (("holds", holds), *owner)
                if holds == "weight" and tensor is not None and tensor.is_leaf:
                    yield tensor.grad, (("holds", "gradient"), *owner)
    for optimizer in optimizers:
        for weight, state in getattr(optimizer, "state", {}).items():
            for tensor in tree_leaves(state):
                yield tensor, (("holds", "optimizer state"), *owners.get(id(weight), ()))
    yield from ((tensor, (("holds", _OTHER),)) for tensor in tensors)


class _NewTensors(TorchDispatchMode):
    """Sees each operator's results, in the backward pass too, but not its private workspace."""

    supports_higher_order_operators = True

    def __init__(self, storages: Storages) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._storages = storages

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            result = func(*args, **(kwargs or {}))
        shielded(self._follow_all, result)
        return result

    def _follow_all(self, result: object) -> None:
        for tensor in result if isinstance(result, list | tuple) else (result,):
            self._storages.follow(tensor)

    def leave(self) -> None:
        if torch.utils._python_dispatch._get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
