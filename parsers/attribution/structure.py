"""The tree of operators, nodes, modules and phases in one piece of a trace.

Arrays here have a row per range and one more, which NONE picks.
"""

from __future__ import annotations

import numpy as np

from pyprof.parsers.dialects.emit_nvtx import NODE_NAME
from pyprof.parsers.raw.labels import Label, Role, is_any, per_label
from pyprof.tables.nesting import Nest, nearest
from pyprof.tables.rows import NONE, Array, Interner, Rows, padded, take
from pyprof.tables.schema import PHASES

FORWARD, BACKWARD, RECOMPUTE, OPTIMIZER, DATA = range(len(PHASES))

_PHASE_OF_ROLE = np.full(len(Role), NONE, np.int8)
_PHASE_OF_ROLE[[Role.NODE, Role.BACKWARD, Role.OPTIMIZER, Role.DATA]] = (
    *(BACKWARD, BACKWARD),
    *(OPTIMIZER, DATA),
)


class LabelFacts:
    """What correlation asks of labels, as arrays to index with label ids."""

    def __init__(self, labels: list[Label]) -> None:
        names: Interner[str] = Interner()
        self.labels = labels
        self.role = per_label(labels, lambda label: label.role, np.int8)
        self.name = per_label(labels, lambda label: names(label.name), np.int32)
        self.python_level = per_label(labels, lambda label: label.python_level, bool)
        self.named_as_node = per_label(labels, lambda x: bool(NODE_NAME.fullmatch(x.name)), bool)
        self.is_old_node = per_label(labels, lambda label: bool(label.attr("old")), bool)
        self.creates_graph = per_label(labels, lambda x: bool(x.attr("create_graph")), bool)
        self.needs_grad = per_label(
            labels, lambda x: bool(x.call and any(t.requires_grad for t in x.call.tensors())), bool
        )


class Structure:
    def __init__(
        self, ranges: Rows, facts: LabelFacts, rounding_ns: int, engine_threads: list[int]
    ) -> None:
        outside = (Role.IGNORED, Role.USER, Role.STEP, Role.STEP_END, Role.PROCESS, Role.WINDOW)
        ranges = take(ranges, ~is_any(facts.role, *outside)[ranges["label"]])
        self.facts = facts
        self.nest = Nest(ranges["thread"], ranges["start"], ranges["end"], rounding_ns)
        self.start, self.end, self.thread, self.label, self.seq = (
            padded(ranges[name][self.nest.order])
            for name in ("start", "end", "thread", "label", "seq")
        )
        self.parent = padded(self.nest.parent)
        self.role = facts.role[self.label]
        self._merge_nodes_with_their_wrappers()
        self.is_op = is_any(self.role, Role.OP, Role.NODE)
        self.op = self.nearest(self.is_op)
        self.node = self.nearest(self.role == Role.NODE)
        # Before 1.10, operators in the backward pass show a number whether or not they make a node,
        # and some of the engine's own work lies between nodes.
        on_engine = np.isin(self.thread, engine_threads if facts.is_old_node.any() else [])
        in_old_backward = facts.is_old_node[self.label[self.node]] | on_engine
        self.seq[in_old_backward & (self.role == Role.OP)] = NONE
        self.backward_call = self._find_backward_calls()
        self.phase = self._find_phases()
        self.phase[on_engine] = BACKWARD

    def nearest(self, wanted: Array) -> Array:
        return nearest(wanted[:-1], self.nest.parent)

    def _merge_nodes_with_their_wrappers(self) -> None:
        """PyTorch marks a node twice. The outer range covers all its work; the inner has its seq."""
        wrapper = self.nearest(is_any(self.role, Role.OP, Role.NODE))[self.parent]
        rows = np.flatnonzero((self.role[wrapper] == Role.NODE) & (self.role == Role.OP))
        label, outer = self.label[rows], self.label[wrapper[rows]]
        same = (self.facts.name[label] == self.facts.name[outer]) & ~self.facts.python_level[label]
        inner = rows[same]
        numbered = inner[self.seq[inner] != NONE]
        self.seq[wrapper[numbered]] = self.seq[numbered]
        self.role[inner] = Role.IGNORED

    def _find_backward_calls(self) -> Array:
        """For each node, the backward() call that it serves: on its own thread or another."""
        is_call = self.role == Role.BACKWARD
        found = self.nearest(is_call)
        calls = np.flatnonzero(is_call & (self.node == NONE))
        elsewhere = np.flatnonzero((self.role == Role.NODE) & (found == NONE))
        if len(calls) and len(elsewhere):
            by_process = Nest(self.thread[calls] >> 32, self.start[calls], self.end[calls])
            around = by_process.around(self.thread[elsewhere] >> 32, self.start[elsewhere])
            found[elsewhere] = padded(calls[by_process.order])[around]
        return found

    def _find_phases(self) -> Array:
        """Phases come from what encloses a range, never from its name."""
        own = _PHASE_OF_ROLE[self.role]
        around = own[self.nearest(own != NONE)]
        is_module = self.role == Role.MODULE
        numbered = (self.role == Role.OP) & (self.seq != NONE)
        # An optimizer's closure runs the model.
        learning = numbered & self.facts.needs_grad[self.label]
        own[(around == OPTIMIZER) & (is_module | learning)] = FORWARD
        in_node = (around == BACKWARD) & (self.node != NONE)
        own[in_node & is_module] = RECOMPUTE
        own[self._recomputed(np.flatnonzero(in_node & numbered))] = RECOMPUTE
        phase: Array = own[self.nearest(own != NONE)]
        phase[(phase == NONE) & (self.nearest(self.is_op | is_module) != NONE)] = FORWARD
        return phase

    def _recomputed(self, rows: Array) -> Array:
        """Grad mode is on inside a node to recompute a checkpoint, or else for create_graph."""
        rows = rows[~self.facts.named_as_node[self.label[rows]]]
        if not len(rows):
            return rows
        node = self.node[rows]
        call = self.label[self.backward_call[node]]
        # PyTorch's markers do not tell. But under create_graph the gradient itself, which a node
        # computes last, has a number too.
        ops = np.flatnonzero(self.is_op)
        last_child = np.full(len(self.role), NONE)
        np.maximum.at(last_child, self.op[self.parent[ops]], ops)
        last = last_child[node]
        inferred = (self.seq[last] == NONE) | (self.role[last] == Role.NODE)
        recomputed: Array = rows[
            np.where(self.facts.python_level[call], ~self.facts.creates_graph[call], inferred)
        ]
        return recomputed

    def op_ids(self, begin: int, first_id: int) -> Array:
        """Operators numbered by start, such that the first one from ``begin`` on is ``first_id``."""
        ops = np.flatnonzero(self.is_op)
        earlier = np.count_nonzero(self.start[ops] < begin)
        ids = np.full(len(self.role), NONE)
        ids[ops[np.argsort(self.start[ops], kind="stable")]] = (
            np.arange(len(ops)) + first_id - earlier
        )
        return ids
