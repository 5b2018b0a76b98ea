"""Deciding which of several nested operators carries a cost, and sharing it among its kernels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from pyprof import cost
from pyprof.parsers.raw.labels import Label, Role
from pyprof.tables.nesting import nearest, of_descendants, sum_upwards
from pyprof.tables.rows import NONE, Array, Interner, Rows, combinations, map_distinct, padded
from pyprof.tables.schema import MATRIX_CATEGORIES


@dataclass(frozen=True)
class Price:
    """What is known of one distinct call. NONE stands for an unknown amount."""

    family: str | None
    python_level: bool
    flops: int = NONE
    bytes: int = NONE
    only_if_launched: bool = False


class Prices:
    def __init__(self, labels: list[Label]) -> None:
        self._labels = labels
        self._prices: Interner[Price] = Interner()
        self._families: Interner[str | None] = Interner()
        self._id_of = cache(self._price)

    def __getitem__(self, price: int) -> Price:
        return self._prices.get(price) or Price(None, False)

    def ids(self, label: Array, forward_label: Array) -> Array:
        """A price for each operator. A node has one only through a forward call at Python level."""
        return map_distinct(self._id_of, label, forward_label)

    def _price(self, label_id: int, forward_id: int) -> int:
        label = self._labels[label_id]
        family, found, python_level = cost.op_family(label.name), None, label.python_level
        if label.role is Role.OP and label.call:
            found = cost.op_cost(label.call)
        elif forward_id != NONE and (forward := self._labels[forward_id].call):
            found, python_level = cost.backward_cost(forward, label.name), True
        if found is None:
            return self._prices(Price(family, python_level))
        flops, size = (NONE if amount is None else amount for amount in (found.flops, found.bytes))
        return self._prices(Price(family, python_level, flops, size, found.only_if_launched))

    def columns(self, price: Array) -> Rows:
        codes, distinct = combinations(price)
        prices = [self[identifier] for (identifier,) in distinct]
        fields = {
            "flops": np.array([p.flops for p in prices], np.int64),
            "bytes": np.array([p.bytes for p in prices], np.int64),
            "is_matrix": np.array([p.family in MATRIX_CATEGORIES for p in prices], bool),
            "python_level": np.array([p.python_level for p in prices], bool),
            "only_if_launched": np.array([p.only_if_launched for p in prices], bool),
            "family_bit": np.array([self._family_bit(p.family) for p in prices], np.int64),
        }
        return {name: values[codes] for name, values in fields.items()}

    def _family_bit(self, family: str | None) -> int:
        return 1 << self._families("gemm" if family in MATRIX_CATEGORIES else family)


def find_cost_owners(price: Rows, parent: Array, launches: Array, kernels: Array) -> Array:
    """For each operator, the one among itself and its ancestors that carries the cost, or NONE.

    ``linear`` hands its cost down to the ``addmm`` inside it, but ``addmm`` does not hand its own
    to a helper ``copy_``. A call at Python level knows more than the ATen calls inside it, and
    keeps its cost. ``launches`` and ``kernels`` count what each operator launched itself.
    """
    launched = sum_upwards(launches, parent) > 0
    is_free = (price["flops"] == 0) & (price["bytes"] == 0)
    known = ((price["flops"] != NONE) | (price["bytes"] != NONE)) & ~is_free
    known &= launched | ~price["only_if_launched"]
    families_inside = np.where(
        price["python_level"],
        of_descendants(
            np.bitwise_or, price["family_bit"] * (known & price["python_level"]), parent
        ),
        of_descendants(np.bitwise_or, price["family_bit"] * known, parent),
    )
    wanted = np.where(price["only_if_launched"], -1, price["family_bit"])
    keeps = known & ((families_inside & wanted == 0) | (kernels > 0))
    outermost = keeps & (nearest(keeps, parent)[parent] == NONE)
    owner = nearest(outermost, parent)[:-1]
    # A view costs nothing, unless it turned out to copy.
    free = np.flatnonzero(is_free & ~launched & (owner == NONE))
    owner[free] = free
    return owner


def share_among_kernels(group: Array, price: Rows, duration: Array, multiplies: Array) -> Rows:
    """Each kernel's part of its group's flops and bytes. The parts add up exactly.

    A matrix operator's cost goes to the kernels that multiply, or failing those to its longest.
    Any other's goes to all its kernels. Kernels that share, share by duration.
    """
    groups = int(group.max(initial=NONE)) + 1
    weight = np.maximum(duration, 1) * (multiplies | ~price["is_matrix"])
    # Each group's leader is its heaviest kernel; it takes what rounding leaves.
    merit = weight.astype(float) + duration / (float(duration.max(initial=0)) + 1)
    best = np.zeros(groups)
    np.maximum.at(best, group, merit)
    candidates = np.flatnonzero(merit == best[group])
    leader = np.full(groups, len(group))
    np.minimum.at(leader, group[candidates], candidates)
    fraction = weight / np.maximum(np.bincount(group, weight, groups), 1)[group]
    shares = {}
    for name in ("flops", "bytes"):
        part = (price[name] * fraction).astype(np.int64)
        given = np.zeros(groups, np.int64)
        np.add.at(given, group, part)
        part[leader] += price[name][leader] - given
        shares[name] = np.where(price[name] == NONE, NONE, part)
    return shares


def owner_rows(ops: Array, owner: Array, size: int) -> Array:
    """Owners among operators, as rows of the structure that ``ops`` indexes."""
    rows = np.full(size, NONE)
    rows[ops] = padded(ops)[owner]
    return rows
