"""Finding each process's steps, from the best evidence that the trace holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from pyprof.errors import UsageError
from pyprof.parsers.passes.kernel_pattern import find_pattern
from pyprof.parsers.passes.processes import Process, Survey
from pyprof.parsers.raw.labels import Label, Role, per_label
from pyprof.parsers.raw.trace import OPEN, RANGE_LAYOUT, RawTrace
from pyprof.tables.rows import NONE, Array, Interner, Rows, concat, count, empty, padded, take

# An optimizer that steps this many times less often than another does not define the step.
_RARE_OPTIMIZER_RATIO = 10


@dataclass(frozen=True)
class Steps:
    """One process's steps, in order and not overlapping."""

    start: Array
    end: Array
    kinds: list[str | None]
    sources: list[str]

    def number(self, time: Array) -> Array:
        step = np.searchsorted(self.start, time, side="right") - 1
        return np.where(time <= padded(self.end, -OPEN)[step], step, NONE)

    def __add__(self, later: Steps) -> Steps:
        return Steps(
            np.concatenate([self.start, later.start]),
            np.concatenate([self.end, later.end]),
            self.kinds + later.kinds,
            self.sources + later.sources,
        )


def steps_of(start: Array, end: Array, kind: str | None, source: str) -> Steps:
    return Steps(start, end, [kind] * len(start), [source] * len(start))


def step_numbers(steps: dict[int, Steps], process: Array, time: Array) -> Array:
    numbers = np.full(len(time), NONE)
    for key, own in steps.items():
        rows = np.flatnonzero(process == key)
        numbers[rows] = own.number(time[rows])
    return numbers


def find_steps(raw: RawTrace, survey: Survey, step_range: str | None = None) -> dict[int, Steps]:
    model = _main_model(raw)

    def is_evidence(label: Label) -> bool:
        return (
            label.role in (Role.STEP_END, Role.STEP, Role.OPTIMIZER, Role.BACKWARD, Role.DATA)
            or (label.role is Role.MODULE and label.name == model)
            or _is_named(label, step_range)
        )

    wanted = per_label(raw.labels, is_evidence, bool)
    blocks = (take(rows, wanted[rows["label"]]) for rows in raw.ranges.scan())
    rows = concat([empty(RANGE_LAYOUT), *blocks])
    rows["end"] = np.minimum(rows["end"], survey.end)
    rows = take(rows, np.lexsort((-rows["end"], rows["start"])))
    rows["learns"] = _hold_numbered_operators(raw, rows)
    if step_range and not any(_is_named(label, step_range) for label in raw.labels):
        names = sorted({label.name[:40] for label in raw.labels if label.role is Role.USER})
        raise UsageError(
            f"No range in {raw.source} is named {step_range!r}.",
            f"Its ranges include: {', '.join(names[:12])}. `*` matches any text."
            if names
            else "It has no ranges of your own.",
        )
    found = {
        key: _Evidence(take(rows, rows["thread"] >> 32 == key), raw.labels, p).steps(step_range)
        for key, p in survey.processes.items()
        if p.rank is not None
    }
    for key, steps in found.items():
        lacks_steps = not len(steps.start) and not step_range and survey.processes[key].devices
        if lacks_steps and (pattern := find_pattern(raw, key, survey.autograd_threads)):
            # A short slice of inference through operator markers mostly repeats by layer.
            if not pattern.trains and survey.processes[key].has(Role.OP):
                continue
            kind = "training" if pattern.trains else None
            found[key] = steps_of(pattern.start, pattern.end, kind, "the pattern of kernels")
    return {key: steps for key, steps in found.items() if len(steps.start)}


def _hold_numbered_operators(raw: RawTrace, rows: Rows) -> Array:
    """Whether each of these module calls runs in grad mode. They are ordered by start."""
    role = per_label(raw.labels, lambda label: label.role, np.int8)
    learns = np.zeros(count(rows), bool)
    calls = np.flatnonzero(role[rows["label"]] == Role.MODULE)
    for block in raw.ranges.scan("start", "thread", "label", "seq") if len(calls) else ():
        ops = take(block, (block["seq"] != NONE) & (role[block["label"]] == Role.OP))
        for thread in np.unique(rows["thread"][calls]):
            own = calls[rows["thread"][calls] == thread]
            starts = np.sort(ops["start"][ops["thread"] == thread])
            first, last = (np.searchsorted(starts, rows[edge][own]) for edge in ("start", "end"))
            learns[own] |= last > first
    return learns


def _is_named(label: Label, pattern: str | None) -> bool:
    if not pattern or label.role not in (Role.USER, Role.LAYER):
        return False
    return label.name == pattern or fnmatchcase(label.name, pattern)


def _main_model(raw: RawTrace) -> str | None:
    """The module that takes the most time, which is one that no other encloses."""
    names: Interner[str] = Interner()
    name = per_label(raw.labels, lambda x: names(x.name) if x.role is Role.MODULE else NONE, int)
    if not names.values:
        return None
    total = np.zeros(len(names.values) + 1)
    for rows in raw.ranges.scan("start", "end", "label"):
        length = np.where(rows["end"] == OPEN, 0, rows["end"] - rows["start"])
        total += np.bincount(name[rows["label"]] + 1, length, len(total))
    return names[int(total[1:].argmax())]


class _Evidence:
    """One process's ranges that bear on its steps, ordered by start."""

    def __init__(self, rows: Rows, labels: list[Label], process: Process) -> None:
        self._rows = rows
        self._labels = {label: labels[label] for label in np.unique(rows["label"]).tolist()}
        self._process = process

    def _outermost(self, wanted: Callable[[Label], bool]) -> Rows:
        ids = [identifier for identifier, label in self._labels.items() if wanted(label)]
        rows = take(self._rows, np.isin(self._rows["label"], ids))
        covered_until = np.append(-OPEN, np.maximum.accumulate(rows["end"]))[:-1]
        return take(rows, (rows["start"] >= covered_until) & (rows["end"] > covered_until))

    def _role(self, role: Role) -> Rows:
        return self._outermost(lambda label: label.role is role)

    def steps(self, step_range: str | None) -> Steps:
        kind = "training" if self._process.has(Role.NODE, Role.BACKWARD) else None
        if step_range:
            named = self._outermost(lambda label: _is_named(label, step_range))
            return steps_of(named["start"], named["end"], kind, f"the range {step_range}")
        if count(marks := self._role(Role.STEP_END)):
            return self._ending_at(marks["end"], kind or "inference", "pyprof.step()")
        if count(ranges := self._role(Role.STEP)):
            ranges = _without_stub(ranges)
            return steps_of(ranges["start"], ranges["end"], kind or "inference", "ProfilerStep")
        if len(ends := self._optimizer_cycle_ends()):
            training = self._ending_at(ends, "training", "optimizer steps")
        else:
            ends = self._role(Role.BACKWARD)["end"]
            training = self._ending_at(ends, "training", "backward calls")
        trailing = self._inference_steps(int(ends.max(initial=-OPEN)), kind)
        return self._with_evaluation_apart(training) + trailing

    def _with_evaluation_apart(self, training: Steps) -> Steps:
        """Model calls without grad mode, ahead of a step's own, are inference steps.

        That is unless most steps have them, as when a model generates what it then learns from.
        """
        calls = self._role(Role.MODULE)
        step = training.number(calls["start"])
        first_learning = np.full(len(training.start) + 1, OPEN)
        np.minimum.at(first_learning, step[calls["learns"]], calls["start"][calls["learns"]])
        learning_from = np.where(step == NONE, OPEN, first_learning[step])
        evaluates = (calls["start"] < learning_from) & (learning_from != OPEN)
        if not 0 < len(np.unique(step[evaluates])) <= len(training.start) / 2:
            return training
        begins = self._beginnings(calls)
        resumes = np.flatnonzero(evaluates[:-1] & ~evaluates[1:]) + 1
        start = training.start.copy()
        start[step[resumes]] = begins[resumes]
        following = begins[np.flatnonzero(evaluates) + 1]
        inference = steps_of(begins[evaluates], following, "inference", "model calls")
        both = Steps(start, training.end, training.kinds, training.sources) + inference
        order = np.argsort(both.start, kind="stable")
        kinds, sources = ([listed[i] for i in order] for listed in (both.kinds, both.sources))
        return Steps(both.start[order], both.end[order], kinds, list(map(str, sources)))

    def _beginnings(self, calls: Rows) -> Array:
        """For each model call, the start of the wait for its batch, or else its own."""
        waits = self._role(Role.DATA)["start"]
        wait = padded(waits, -OPEN)[np.searchsorted(waits, calls["start"]) - 1]
        return np.where(wait > np.append(-OPEN, calls["end"][:-1]), wait, calls["start"])

    def _ending_at(self, ends: Array, kind: str, source: str) -> Steps:
        if not len(ends):
            return steps_of(ends, ends, kind, source)
        first = self._process.first_forward
        first = first if first < ends[0] else self._process.start
        return steps_of(np.append(first, ends[:-1]), ends, kind, source)

    def _optimizer_cycle_ends(self) -> Array:
        """Where optimizers take turns, a step ends with the one that came last in the first turn."""
        updates = self._outermost(
            lambda label: label.role is Role.OPTIMIZER and label.attr("action") == "step"
        )
        identities: Interner[str] = Interner()
        identity = np.array(
            [
                identities(f"{self._labels[label].name} {self._labels[label].attr('optimizer')}")
                for label in updates["label"].tolist()
            ],
            int,
        )
        uses = np.bincount(identity)
        if 1 < len(uses) == len(identity) <= 4:  # a single turn of a few optimizers
            return updates["end"][-1:]
        first, last = np.full(len(uses), OPEN), np.zeros(len(uses), int)
        np.minimum.at(first, identity, np.arange(len(identity)))
        np.maximum.at(last, identity, np.arange(len(identity)))
        closes = np.ones(len(uses), bool)
        for one in np.flatnonzero(uses > 1):
            follows = (first > first[one]) & (first < last[one])
            closes[one] = not (follows & (uses * _RARE_OPTIMIZER_RATIO >= uses[one])).any()
        ends: Array = updates["end"][closes[identity]]
        return ends

    def _inference_steps(self, after: int, kind: str | None) -> Steps:
        """One step for each call of the model, from the wait for its batch on."""
        calls, waits, backward = (
            take(rows, rows["start"] >= after)
            for rows in map(self._role, (Role.MODULE, Role.DATA, Role.BACKWARD))
        )
        is_whole_trace = after == -OPEN
        kind = kind if is_whole_trace and kind else "inference"
        if count(backward) or not (count(calls) or (is_whole_trace and count(waits) > 1)):
            return steps_of(np.empty(0, int), np.empty(0, int), kind, "")
        if count(calls):
            start, source = np.maximum(self._beginnings(calls), after), "model calls"
        else:
            start, source = waits["start"], "loader batches"
        spans = {"start": start, "end": np.append(start[1:], self._process.end)}
        spans = spans if count(calls) else _without_stub(spans)
        return steps_of(spans["start"], spans["end"], kind, source)


def _without_stub(spans: Rows) -> Rows:
    """Drop a last span that is only the end of the loop: an exhausted loader, a closing profiler."""
    length = spans["end"] - spans["start"]
    is_stub = len(length) > 1 and length[-1] < np.median(length[:-1]) / 20
    return take(spans, slice(-1)) if is_stub else spans
