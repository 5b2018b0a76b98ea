"""The context of every range in one piece: operator, forward partner, place and cost."""

from __future__ import annotations

import numpy as np

from pyprof.parsers.attribution.costing import Prices, find_cost_owners, owner_rows
from pyprof.parsers.attribution.locations import Places
from pyprof.parsers.attribution.pairing import MAKER_LAYOUT, MAKERS_KEPT, find_makers
from pyprof.parsers.attribution.structure import BACKWARD, FORWARD, RECOMPUTE, LabelFacts, Structure
from pyprof.parsers.attribution.user_ranges import RangePaths
from pyprof.parsers.passes.processes import Survey, per_process
from pyprof.parsers.raw.labels import Role, is_any
from pyprof.parsers.raw.trace import RawTrace
from pyprof.tables.rows import NONE, Array, Rows, concat, count, empty, padded, take

# What a node takes over from its maker. These are ids that hold across pieces.
_LEGACY = {"op_id": np.int64, "label": np.int32, "python_label": np.int32, "place": np.int64}


class Carried:
    """What outlives a piece: the meaning of ids, and the operators that may yet see a backward."""

    def __init__(self, raw: RawTrace, survey: Survey) -> None:
        self.survey = survey
        self.facts = LabelFacts(raw.labels)
        self.places = Places(raw.labels)
        self.paths = RangePaths(self.facts)
        self.prices = Prices(raw.labels)
        self.makers = empty({**MAKER_LAYOUT, **_LEGACY})
        self.next_op_id = 0
        self.homes = {key: process.home for key, process in survey.processes.items()}


class Context:
    """Arrays have a row per range of the structure and one more, which NONE picks.

    Ranges that start in [begin, end) are the piece's own. The rest are there because they enclose
    those or are enclosed by them, and are some other piece's to report.
    """

    def __init__(self, tree: Structure, carried: Carried, begin: int, end: int) -> None:
        self.tree = tree
        self._carried = carried
        self.is_own = (tree.start >= begin) & (tree.start < end)
        self.is_own[-1] = False
        self.op_id = tree.op_ids(begin, carried.next_op_id)
        carried.next_op_id += int(np.count_nonzero(self.is_own & tree.is_op))
        is_python_op = (tree.role == Role.OP) & tree.facts.python_level[tree.label]
        self._python_holder = tree.nearest(is_python_op | (tree.role == Role.NODE))
        self._own_python_label = np.where(is_python_op, tree.label, NONE)
        self._pair(begin)

    def _pair(self, begin: int) -> None:
        tree, carried = self.tree, self._carried
        local = np.flatnonzero(self._shows_counter() & (tree.start >= begin))
        fresh = self._describe_makers(local)
        makers = concat([carried.makers, fresh])
        nodes = np.flatnonzero(tree.role == Role.NODE)
        call = tree.backward_call[nodes]
        home = per_process(tree.thread[nodes] >> 32, carried.homes)
        caller = np.where(call != NONE, tree.thread[call], home)
        maker = self._find_makers(nodes, caller, makers)

        self.forward: Rows = {}
        for name in _LEGACY:
            self.forward[name] = np.full(len(tree.role), NONE)
            self.forward[name][nodes] = padded(makers[name])[maker]
        # On the CPU, nodes run on the thread that called backward().
        stays = (call == NONE) & (padded(makers["thread"])[maker] == tree.thread[nodes])
        stays &= ~np.isin(tree.thread[nodes], list(carried.survey.autograd_threads))
        self._caller = np.full(len(tree.role), NONE)
        self._caller[nodes] = np.where(stays, tree.thread[nodes], caller)
        self._outermost_node = tree.nearest((tree.role == Role.NODE) & (tree.node[tree.parent] < 0))

        maker_row = np.full(len(tree.role), NONE)
        maker_row[nodes] = padded(np.append(np.full(count(carried.makers), NONE), local))[maker]
        self.place = self._find_places(maker_row)
        fresh["place"] = np.where(fresh["op_id"] == NONE, NONE, self.place[local])
        kept = concat([carried.makers, take(fresh, self.is_own[local])])
        if count(kept) > MAKERS_KEPT:
            cutoff = np.partition(kept["start"], -MAKERS_KEPT)[-MAKERS_KEPT]
            kept = take(kept, kept["start"] >= cutoff)
        carried.makers = kept

    def _shows_counter(self) -> Array:
        tree = self.tree
        # A node that another runs inside itself shows its own number, not the counter.
        is_inner_node = tree.facts.named_as_node[tree.label] & (tree.phase == BACKWARD)
        shows: Array = is_any(tree.role, Role.OP, Role.GAP, Role.BACKWARD) & (tree.seq != NONE)
        shows &= ~is_inner_node
        return shows

    def _describe_makers(self, rows: Array) -> Rows:
        """A gap's nodes belong to the operator around it, if there is one."""
        tree, op = self.tree, self.tree.op[rows]
        return {
            "thread": tree.thread[rows],
            "start": tree.start[rows],
            "seq": tree.seq[rows],
            "scope": tree.start[tree.node[rows]],
            "recomputed": tree.phase[rows] == RECOMPUTE,
            "python_level": tree.facts.python_level[tree.label[rows]],
            "able": tree.role[rows] != Role.BACKWARD,
            "op_id": self.op_id[op],
            "label": tree.label[op],
            "python_label": self._own_python_label[self._python_holder[rows]],
            "place": np.full(len(rows), NONE),
        }

    def _find_makers(self, nodes: Array, caller: Array, makers: Rows) -> Array:
        tree = self.tree
        numbered = tree.seq[nodes] != NONE
        described = {
            "thread": tree.thread[nodes],
            "caller": caller,
            "start": tree.start[nodes],
            "seq": tree.seq[nodes],
            "scope": tree.start[tree.node[tree.parent[nodes]]],
        }
        maker = np.full(len(nodes), NONE)
        maker[numbered] = find_makers(take(described, numbered), makers)
        return maker

    def _find_places(self, maker_row: Array) -> Array:
        """A node continues from its forward operator's place, any other range from its parent's."""
        tree, places = self.tree, self._carried.places
        site = places.site[tree.label]
        if (places.site == NONE).all():
            return np.full(len(site), NONE)
        is_node = tree.role == Role.NODE
        holder = tree.nearest((site != NONE) | is_node)
        outer = np.where(is_node, maker_row, tree.parent)
        outer[is_node & (self.forward["op_id"] == NONE)] = NONE
        outer_row = np.where((site != NONE) | is_node, holder[outer], NONE)
        recomputed = (tree.phase == RECOMPUTE) & (tree.phase[outer_row] == BACKWARD)
        recomputed |= (tree.role == Role.LAYER) & (tree.role[outer_row] == Role.NODE)
        place: Array = places.resolve(site, outer_row, self.forward["place"], recomputed)[holder]
        return place

    def settle_costs(self, launches: Array, kernels: Array) -> None:
        """Give each cost to one operator. The arguments count what each row launched itself."""
        tree, prices = self.tree, self._carried.prices
        ops = np.flatnonzero(tree.is_op)
        index = np.full(len(tree.role), NONE)
        index[ops] = np.arange(len(ops))
        parent = tree.op[tree.parent[ops]]
        # What is recomputed or differentiated inside an operator is no part of its own cost.
        apart = (tree.role[ops] == Role.NODE) | (tree.phase[parent] != tree.phase[ops])
        self.price = np.full(len(tree.role), NONE)
        self.price[ops] = prices.ids(tree.label[ops], self.forward["python_label"][ops])
        owner = find_cost_owners(
            prices.columns(self.price[ops]),
            np.where(apart, NONE, index[parent]),
            launches[ops],
            kernels[ops],
        )
        self.cost_owner = owner_rows(ops, owner, len(tree.role))

    def caller(self, rows: Array, thread: Array) -> Array:
        """The thread whose ranges also hold for a moment on ``thread`` inside ``rows``, or NONE."""
        caller: Array = self._caller[self._outermost_node[rows]]
        helpers = np.isin(thread, list(self._carried.survey.helper_threads)) & (caller == NONE)
        caller[helpers] = per_process(thread[helpers] >> 32, self._carried.homes)
        return caller

    def describe(self, rows: Array) -> Rows:
        """The context inside each of these ranges, as ids that hold across pieces."""
        tree = self.tree
        op, phase = tree.op[rows], tree.phase[rows]
        node = np.where(phase == BACKWARD, tree.node[rows], NONE)
        holder, owner = self._python_holder[rows], self.cost_owner[op]
        python_label = np.maximum(
            self._own_python_label[holder], self.forward["python_label"][holder]
        )
        return {
            "phase": phase,
            "place": self.place[rows],
            "op_id": self.op_id[op],
            "label": tree.label[op],
            "call_label": np.where(
                tree.role[op] == Role.NODE, self.forward["label"][op], tree.label[op]
            ),
            "python_label": python_label,
            "price": self.price[op],
            "node_label": tree.label[node],
            "forward_op_id": self.forward["op_id"][node],
            "forward_label": self.forward["label"][node],
            "cost_op_id": self.op_id[owner],
            "cost_price": self.price[owner],
        }

    def forget_unclear_phases(self) -> None:
        """Outside every module, our markers show what is not a training run's forward pass.

        That is building the model, and whatever runs without grad mode, such as an update by hand.
        """
        tree, processes = self.tree, self._carried.survey.processes
        holder = self._python_holder
        outermost = tree.nearest((holder != NONE) & (holder[tree.parent] == NONE))
        in_module = tree.nearest(tree.role == Role.MODULE) != NONE
        rows = np.flatnonzero((tree.phase == FORWARD) & (outermost != NONE) & ~in_module)
        trained = {
            k: p.first_forward for k, p in processes.items() if p.attrs and p.has(Role.BACKWARD)
        }
        op = outermost[rows]
        first = per_process(tree.thread[op] >> 32, trained)
        tree.phase[rows[(first != NONE) & ((tree.start[op] < first) | (tree.seq[op] == NONE))]] = (
            NONE
        )
