"""What a module is called: its root's class, then its path. No module is kept alive.

A module does not know its parents, and they may never be called (``model.encoder(x)``), so links
are noted as they are made and checked when they are followed.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.nn import Module

# By class name, since importing these classes is slow: the attribute that holds what they wrap.
_WRAPPERS = {
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "OptimizedModule": "_orig_mod",
}


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type_name: str
    # Tells apart live roots of one class.
    model: int
    # Every layer under the same root.
    tree: dict[_Record, Layer]


@dataclass(eq=False)
class _Record:
    module: weakref.ref[Module]
    parents: list[_Record] = field(default_factory=list)


class LayerNames:
    def __init__(self) -> None:
        self._records: dict[int, _Record] = {}
        # Where a module belongs when the caller does not settle it.
        self._homes: dict[_Record, Layer] = {}
        self._trees: dict[_Record, dict[_Record, Layer]] = {}
        self._models: dict[_Record, tuple[str, int]] = {}
        self._naming = threading.RLock()

    def link(self, parent: Module, child: Module) -> None:
        parent_record, record = self._record(parent), self._record(child)
        if parent_record not in record.parents:
            living = [other for other in record.parents if other.module() is not None]
            record.parents = [*living, parent_record]
        if parent_record in self._homes or record in self._trees:
            self._forget_names()

    def link_children(self, parent: Module) -> None:
        for _, child in _children(parent):
            self.link(parent, child)

    def layer_of(self, module: Module, caller: Layer | None) -> Layer:
        """``caller`` is the layer whose call is open; it decides between roots that share."""
        record = self._record(module)
        layer = (caller and caller.tree.get(record)) or self._homes.get(record)
        if layer is not None:
            return layer
        with self._naming:
            return self._name(module, caller)

    def _name(self, module: Module, caller: Layer | None) -> Layer:
        record, root = self._record(module), self._root_of(module)
        if caller is not None and root is module:
            if not self._has_parameters_outside(module, caller.tree):
                # Made on the fly, like `nn.ReLU()(x)` or `self.layers[:2](x)`.
                type_name = _type_name(module)
                return Layer(f"{caller.name}.<{type_name}>", type_name, caller.model, caller.tree)
            # `ModuleList.insert` and the like add a child without telling torch's hook.
            for relative in [member.module() for member in list(caller.tree)]:
                if relative is not None and _holds(relative, module):
                    self.link(relative, module)
            root = self._root_of(module)
        root = unwrapped(root)
        tree = self._trees.get(self._record(root))
        inner = self._record(unwrapped(module))
        if tree is None or inner not in tree:
            tree = self._name_tree(root)
        layer = self._homes[record] = tree[inner]
        return layer

    def _name_tree(self, root: Module) -> dict[_Record, Layer]:
        tree: dict[_Record, Layer] = {}
        model = self._model_number(root)
        pending = [(_type_name(root), root)]
        while pending:
            name, module = pending.pop()
            inner = unwrapped(module)
            record = self._record(inner)
            if record not in tree:
                tree[record] = Layer(name, _type_name(inner), model, tree)
                self._homes.setdefault(record, tree[record])
                pending += [(f"{name}.{key}", child) for key, child in _children(inner)][::-1]
            tree[self._record(module)] = tree[record]
        self._trees[self._record(root)] = tree
        return tree

    def _model_number(self, root: Module) -> int:
        record, type_name = self._record(root), _type_name(root)
        if record not in self._models:
            if not self._has_parameters_outside(root, {}):
                return 0
            taken = {
                number
                for other, (name, number) in list(self._models.items())
                if name == type_name and self._is_root(other)
            }
            self._models[record] = type_name, min(set(range(len(taken) + 1)) - taken)
        return self._models[record][1]

    def _is_root(self, record: _Record) -> bool:
        module = record.module()
        return module is not None and unwrapped(self._root_of(module)) is module

    def _root_of(self, module: Module) -> Module:
        visited = {id(module)}
        while True:
            for record in self._record(module).parents:
                parent = record.module()
                if parent is not None and id(parent) not in visited and _holds(parent, module):
                    visited.add(id(parent))
                    module = parent
                    break
            else:
                return module

    def _has_parameters_outside(self, root: Module, tree: dict[_Record, Layer]) -> bool:
        return any(
            self._record(module) not in tree
            and any(parameter is not None for _, parameter in module._parameters.items())
            for module in root.modules()
        )

    def _record(self, module: Module) -> _Record:
        # Keyed by id, because a module's class may define equality or forbid hashing.
        key = id(module)
        record = self._records.get(key)
        if record is None:
            record = self._records[key] = _Record(weakref.ref(module, lambda _: self._drop(key)))
        return record

    def _drop(self, key: int) -> None:
        record = self._records.pop(key, None)
        if record is not None:
            self._models.pop(record, None)
            self._homes.pop(record, None)
            for member, layer in self._trees.pop(record, {}).items():
                if self._homes.get(member) is layer:
                    self._homes.pop(member, None)

    def _forget_names(self) -> None:
        self._homes.clear()
        self._trees.clear()


def unwrapped(module: Module) -> Module:
    """The module inside any of torch's wrappers."""
    for kind in type(module).__mro__:
        if kind.__name__ in _WRAPPERS and kind.__module__.startswith("torch."):
            inner = module._modules.get(_WRAPPERS[kind.__name__])
            if inner is not None:
                return unwrapped(inner)
    return module


def _children(module: Module) -> Iterator[tuple[str, Module]]:
    children = vars(module).get("_modules", {})
    return ((name, child) for name, child in list(children.items()) if child is not None)


def _holds(parent: Module, module: Module) -> bool:
    return any(child is module for _, child in _children(parent))


def _type_name(module: Module) -> str:
    kind = type(module)
    if isinstance(module, torch.jit.ScriptModule):
        return str(getattr(module, "original_name", kind.__name__))
    # `fully_shard` swaps in a class derived from its mixin and the user's; a lazy module is
    # about to swap in the class that it stands for.
    if kind.__bases__[0].__name__ == "FSDPModule":
        kind = kind.__bases__[-1]
    return (getattr(kind, "cls_to_become", None) or kind).__name__
