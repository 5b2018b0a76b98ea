"""Reading one process's steps off its ranges, by the best evidence among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from pyprof.parsers.passes.processes import Process
from pyprof.parsers.passes.steps import Steps, steps_of
from pyprof.parsers.raw.events import OPEN, ThreadSpans
from pyprof.parsers.raw.labels import Label, LabelKind
from pyprof.tables.rows import NONE, Array, Bools, Int32s, Interner, padded

# An optimizer that steps this many times less often than another does not define the step.
_RARE_OPTIMIZER_RATIO = 10


@dataclass(frozen=True)
class StepEvidence(ThreadSpans):
    """Ranges that bear on steps, ordered by start."""

    label: Int32s
    # For a module's call: whether an operator inside it has a sequence number.
    in_grad_mode: Bools


def is_named(label: Label, pattern: str | None) -> bool:
    """Whether this is a range of the user's that ``--step-range`` asks for."""
    if not pattern or label.kind not in (LabelKind.USER, LabelKind.LAYER):
        return False
    return label.name == pattern or fnmatchcase(label.name, pattern)


class MarkedSteps:
    def __init__(self, evidence: StepEvidence, labels: list[Label], process: Process) -> None:
        self._evidence = evidence
        self._labels = {label: labels[label] for label in np.unique(evidence.label).tolist()}
        self._process = process

    def _outermost(self, wanted: Callable[[Label], bool]) -> StepEvidence:
        ids = [identifier for identifier, label in self._labels.items() if wanted(label)]
        rows = self._evidence.take(np.isin(self._evidence.label, ids))
        covered_until = np.append(-OPEN, np.maximum.accumulate(rows.end))[:-1]
        return rows.take((rows.start >= covered_until) & (rows.end > covered_until))

    def _of_kind(self, kind: LabelKind) -> StepEvidence:
        return self._outermost(lambda label: label.kind is kind)

    def find(self, step_range: str | None) -> Steps:
        kind = "training" if self._process.has(LabelKind.NODE, LabelKind.BACKWARD) else None
        if step_range:
            named = self._outermost(lambda label: is_named(label, step_range))
            return steps_of(named.start, named.end, kind, f"the range {step_range}")
        if len(marks := self._of_kind(LabelKind.STEP_END)):
            return self._ending_at(marks.end, kind or "inference", "pyprof.step()")
        if len(ranges := self._of_kind(LabelKind.STEP)):
            start, end = _without_stub(ranges.start, ranges.end)
            return steps_of(start, end, kind or "inference", "ProfilerStep")
        if len(ends := self._optimizer_cycle_ends()):
            training = self._ending_at(ends, "training", "optimizer steps")
        else:
            ends = self._of_kind(LabelKind.BACKWARD).end
            training = self._ending_at(ends, "training", "backward calls")
        trailing = self._inference_steps(int(ends.max(initial=-OPEN)), kind)
        return self._with_evaluation_apart(training) + trailing

    def _with_evaluation_apart(self, training: Steps) -> Steps:
        """Model calls without grad mode, ahead of a step's own, are inference steps.

        That is unless most steps have them, as when a model generates what it then learns from.
        """
        calls = self._of_kind(LabelKind.MODULE)
        step = training.number(calls.start)
        first_with_grad = np.full(len(training.start) + 1, OPEN)
        np.minimum.at(first_with_grad, step[calls.in_grad_mode], calls.start[calls.in_grad_mode])
        grad_from = np.where(step == NONE, OPEN, first_with_grad[step])
        evaluates = (calls.start < grad_from) & (grad_from != OPEN)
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

    def _beginnings(self, calls: StepEvidence) -> Array:
        """For each model call, the start of the wait for its batch, or else its own."""
        waits = self._of_kind(LabelKind.DATA).start
        wait = padded(waits, -OPEN)[np.searchsorted(waits, calls.start) - 1]
        return np.where(wait > np.append(-OPEN, calls.end[:-1]), wait, calls.start)

    def _ending_at(self, ends: Array, kind: str, source: str) -> Steps:
        if not len(ends):
            return steps_of(ends, ends, kind, source)
        first = self._process.first_forward
        first = first if first < ends[0] else self._process.start
        return steps_of(np.append(first, ends[:-1]), ends, kind, source)

    def _optimizer_cycle_ends(self) -> Array:
        """Where optimizers take turns, a step ends with the one that came last in the first turn."""
        updates = self._outermost(
            lambda label: label.kind is LabelKind.OPTIMIZER and label.attr("action") == "step"
        )
        identities: Interner[str] = Interner()
        identity = np.array(
            [
                identities(f"{self._labels[label].name} {self._labels[label].attr('optimizer')}")
                for label in updates.label.tolist()
            ],
            int,
        )
        uses = np.bincount(identity)
        if 1 < len(uses) == len(identity) <= 4:  # a single turn of a few optimizers
            return updates.end[-1:]
        first, last = np.full(len(uses), OPEN), np.zeros(len(uses), int)
        np.minimum.at(first, identity, np.arange(len(identity)))
        np.maximum.at(last, identity, np.arange(len(identity)))
        closes = np.ones(len(uses), bool)
        for one in np.flatnonzero(uses > 1):
            follows = (first > first[one]) & (first < last[one])
            closes[one] = not (follows & (uses * _RARE_OPTIMIZER_RATIO >= uses[one])).any()
        ends: Array = updates.end[closes[identity]]
        return ends

    def _inference_steps(self, after: int, kind: str | None) -> Steps:
        """One step for each call of the model, from the wait for its batch on."""
        calls, waits, backward = (
            rows.take(rows.start >= after)
            for rows in map(self._of_kind, (LabelKind.MODULE, LabelKind.DATA, LabelKind.BACKWARD))
        )
        is_whole_trace = after == -OPEN
        kind = kind if is_whole_trace and kind else "inference"
        if len(backward) or not (len(calls) or (is_whole_trace and len(waits) > 1)):
            return steps_of(np.empty(0, int), np.empty(0, int), kind, "")
        if len(calls):
            start = np.maximum(self._beginnings(calls), after)
            return steps_of(start, np.append(start[1:], self._process.end), kind, "model calls")
        end = np.append(waits.start[1:], self._process.end)
        return steps_of(*_without_stub(waits.start, end), kind, "loader batches")


def _without_stub(start: Array, end: Array) -> tuple[Array, Array]:
    """Drop a last span that is only the end of the loop: an exhausted loader, a closing profiler."""
    length = end - start
    is_stub = len(length) > 1 and length[-1] < np.median(length[:-1]) / 20
    return (start[:-1], end[:-1]) if is_stub else (start, end)
