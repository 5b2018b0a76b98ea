"""Pairing each autograd node with the forward operator that made it.

An operator's marker shows its thread's counter on entry, and making a node takes the counter's
value. So node N was made by the last operator of some thread that showed N or less. Counters are
per thread and a node does not say whose it is, so threads that could have made it are ranked.
"""

from __future__ import annotations

import numpy as np

from pyprof.tables.rows import NONE, Array, Rows, count, padded, take

# How many nodes beyond the number that it shows an operator is believed to make, where no later
# marker confirms it. PyTorch's markers miss only those of in-place operators on views.
_UNSEEN_NODES = 16
_UNSEEN_NODES_AT_PYTHON_LEVEL = 256

# Earlier pieces' operators that a node can still be paired with.
MAKERS_KEPT = 200_000

# `scope` is the start of the enclosing node, or NONE. A marker that is not `able` makes no node;
# it only shows how far the counter had come.
MAKER_LAYOUT = {
    "thread": np.int64,
    "start": np.int64,
    "seq": np.int64,
    "scope": np.int64,
    "recomputed": np.bool_,
    "python_level": np.bool_,
    "able": np.bool_,
}


def find_makers(nodes: Rows, makers: Rows) -> Array:
    """Each node's row in ``makers``, or NONE.

    ``nodes`` has thread, caller, start, seq and scope. Each thread's makers are in time order.
    """
    best = np.full(count(nodes), NONE)
    if not count(nodes) or not count(makers):
        return best
    merit = np.full(count(nodes), NONE)
    by_seq = np.argsort(nodes["seq"], kind="stable")
    sorted_seq = nodes["seq"][by_seq]
    maker_start = padded(makers["start"])
    runs, earliest = _counter_runs(makers), nodes["start"].min()
    for index, run in enumerate(runs):
        # A counter that has started afresh twice since is too old to have made a node.
        successor = runs[index + 2][0] if index + 2 < len(runs) else NONE
        is_replaced = successor != NONE and makers["thread"][successor] == makers["thread"][run[0]]
        expiry = maker_start[successor] if is_replaced else np.iinfo(np.int64).max
        if expiry < earliest:
            continue
        seq = makers["seq"][run]
        low, high = np.searchsorted(sorted_seq, [seq[0], seq[-1] + _UNSEEN_NODES_AT_PYTHON_LEVEL])
        rows = by_seq[low:high]
        rows = rows[
            (nodes["start"][rows] >= maker_start[run[0]]) & (nodes["start"][rows] <= expiry)
        ]
        rows = rows[nodes["thread"][rows] >> 32 == makers["thread"][run[0]] >> 32]
        if not len(rows):
            continue
        place = np.searchsorted(seq, nodes["seq"][rows], side="right") - 1
        candidate, following = run[place], padded(run)[place + 1]
        confirmed = (following != NONE) & (maker_start[following] <= nodes["start"][rows])
        score = _score(take(nodes, rows), take(makers, candidate), confirmed)
        is_later = maker_start[candidate] > maker_start[best[rows]]
        wins = (score != NONE) & ((score > merit[rows]) | ((score == merit[rows]) & is_later))
        best[rows[wins]], merit[rows[wins]] = candidate[wins], score[wins]
    return best


def _counter_runs(makers: Rows) -> list[Array]:
    """Each thread's rows, cut wherever its counter falls, as it does when a thread id is reused."""
    order = np.argsort(makers["thread"], kind="stable")
    cuts = (np.diff(makers["thread"][order]) != 0) | (np.diff(makers["seq"][order]) < 0)
    return np.split(order, np.flatnonzero(cuts) + 1)


def _score(node: Rows, maker: Rows, confirmed: Array) -> Array:
    distance = node["seq"] - maker["seq"]
    same_scope = (maker["scope"] != NONE) & (maker["scope"] == node["scope"])
    in_reach = np.where(
        maker["python_level"],
        confirmed | (distance < _UNSEEN_NODES_AT_PYTHON_LEVEL),
        distance <= _UNSEEN_NODES,
    )
    # Recomputed operators make nodes only for a backward pass nested in the same node.
    possible = (
        maker["able"]
        & in_reach
        & (maker["start"] <= node["start"])
        & (same_scope | ~maker["recomputed"])
    )
    solid = (distance == 0) | maker["python_level"]
    related = (maker["thread"] == node["thread"]) | (maker["thread"] == node["caller"])
    return np.where(possible, 4 * same_scope + 2 * solid + related, NONE)
