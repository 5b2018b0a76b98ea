"""Sharing an operator's cost among its kernels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyprof.parsers.attribution.costing import CallCosts
from pyprof.parsers.attribution.results import AttributedWork
from pyprof.tables.rows import NONE, Array, group_codes


def with_cost_shares(
    kernels: AttributedWork, costs: CallCosts, multiplies: Array
) -> AttributedWork:
    """The kernels, each with its part of its operator's flops and bytes. The parts add up exactly.

    A matrix operator's cost goes to the kernels that multiply, or failing those to its longest.
    Any other's goes to all its kernels. Kernels that share, share by duration, unless the
    operator is a known number of equal products and has just that many kernels that multiply.
    """
    # An operator that was captured in a graph costs anew at every replay.
    work = kernels.work
    replay = np.where(work.graph_node == NONE, NONE, work.correlation)
    group = group_codes(kernels.context.cost_op_id, replay)
    owner = costs.columns(kernels.context.owner_cost)
    duration = work.end - work.start
    groups = int(group.max(initial=NONE)) + 1
    weight = np.maximum(duration, 1) * (multiplies | ~owner.is_matrix)
    is_one_product = multiplies & (
        np.bincount(group, multiplies, groups)[group] == owner.equal_products
    )
    weight[is_one_product] = 1
    # Each group's leader is its heaviest kernel; it takes what rounding leaves.
    score = weight.astype(float) + duration / (float(duration.max(initial=0)) + 1)
    best = np.zeros(groups)
    np.maximum.at(best, group, score)
    candidates = np.flatnonzero(score == best[group])
    leader = np.full(groups, len(group))
    np.minimum.at(leader, group[candidates], candidates)
    fraction = weight / np.maximum(np.bincount(group, weight, groups), 1)[group]

    def shares(total: Array) -> Array:
        part = (total * fraction).astype(np.int64)
        given = np.zeros(groups, np.int64)
        np.add.at(given, group, part)
        part[leader] += total[leader] - given
        return np.where(total == NONE, NONE, part)

    return replace(kernels, flops=shares(owner.flops), bytes=shares(owner.bytes))
