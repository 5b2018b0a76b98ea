"""When to record: always, for some steps after warm-up, or when the program says so."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Attributes, MarkerWriter
from pyprof.nvtx_patch.patching.interception import warn_once

_BACKWARD_CALLS_BEFORE_WARNING = 20
_HOW_TO_COUNT = (
    "Without a torch.optim optimizer, call pyprof.step() after each step, or leave out `skip` and "
    "`steps`."
)


class Window:
    """Turns marking on and off. ``mark`` installs what marks calls, and returns what removes it."""

    def __init__(self, writer: MarkerWriter, mark: Callable[[], Callable[[], None]]) -> None:
        self._writer = writer
        self._mark = mark
        self._unmark: Callable[[], None] | None = None
        self._range: object = None
        self._graph_range: object = None
        self._marks_for_graph = False
        self.is_planned = False
        self.prints_when_done = False
        self._steps_to_skip = 0
        self._steps_to_record: int | None = None
        self._is_finishing = False
        self._has_step_calls = False
        self._backward_calls = 0
        # The optimizers in the order of their first updates; the last of them ends each step.
        self._update_order: list[int] = []
        self._knows_update_order = False

    def plan(self, skip: int, steps: int | None) -> None:
        self.close()
        self.is_planned, self._is_finishing = True, False
        self._steps_to_skip, self._steps_to_record = skip, steps
        if not skip:
            self.open()

    def end_plan(self) -> None:
        if self._steps_to_skip:
            warn_once(
                "window",
                f"nothing was recorded: the window was to open {self._steps_to_skip} steps later. "
                + ("Lower `skip`." if self._counts_steps else _HOW_TO_COUNT),
            )
        elif self._steps_to_record and not self._counts_steps:
            warn_once("window", f"the whole run was recorded, as no step ended. {_HOW_TO_COUNT}")
        self.is_planned, self._steps_to_skip, self._steps_to_record = False, 0, None
        self.close()

    @property
    def _counts_steps(self) -> bool:
        return self._has_step_calls or bool(self._update_order)

    def before_backward(self, has_optimizer: Callable[[], bool]) -> None:
        """Warn early that no step is ever counted, since a long job would say so only at its end."""
        self._backward_calls += 1
        is_waiting = (self._steps_to_skip or self._steps_to_record) and not self._counts_steps
        if (
            is_waiting
            and self._backward_calls == _BACKWARD_CALLS_BEFORE_WARNING
            and not has_optimizer()
        ):
            warn_once("no steps", f"no step has ended so far, so the window waits. {_HOW_TO_COUNT}")

    def start_marking(self) -> None:
        if self._unmark is None:
            self._writer.sink.open()
            self._writer.active = True
            self._unmark = self._mark()

    def stop_marking(self) -> None:
        unmark, self._unmark = self._unmark, None
        self._writer.active = False
        if unmark is not None:
            unmark()

    def open(self) -> None:
        if self._range is None:
            # What marking notes as it starts, such as the tensors that exist, belongs in the window.
            self.stop_marking()
            self._writer.sink.open()
            self._range = self._start(())
        self.start_marking()

    def close(self) -> None:
        self.stop_marking()
        self._end(self._range)
        self._range = None

    def _start(self, attrs: Attributes) -> object:
        label = self._writer.label(Kind.WINDOW, "", attrs)
        return None if label is None else self._writer.sink.start(label, None)

    def _end(self, started: object) -> None:
        if started is not None:
            self._writer.sink.end(started)

    def begin_graph_capture(self) -> None:
        """Replays in a window can only be attributed if their capture was marked, whenever it was."""
        if self._writer.sink.links_graph_nodes:
            self._marks_for_graph = self._unmark is None
            self.start_marking()
            self._graph_range = self._start((("graph", True),))

    def end_graph_capture(self) -> None:
        self._end(self._graph_range)
        if self._marks_for_graph:
            self.stop_marking()
        self._graph_range, self._marks_for_graph = None, False

    def after_step_call(self) -> None:
        # A call right after an update that has been counted ends that same step.
        is_counted = not self._has_step_calls and bool(self._update_order)
        self._has_step_calls = True
        if self._writer.active:
            self._writer.mark(Kind.STEP)
        if not is_counted:
            self._advance()

    def after_update(self, optimizer: int) -> None:
        if self._has_step_calls or self._graph_range is not None:
            return
        self._knows_update_order = self._knows_update_order or optimizer in self._update_order
        if not self._knows_update_order:
            self._update_order.append(optimizer)
        if self._update_order == [optimizer] or (
            self._knows_update_order and optimizer == self._update_order[-1]
        ):
            self._advance()

    def _advance(self) -> None:
        if self._steps_to_skip:
            self._steps_to_skip -= 1
            if not self._steps_to_skip:
                self.open()
        elif self._steps_to_record:
            self._steps_to_record -= 1
            if not self._steps_to_record:
                self.close()
                self._is_finishing = True
        elif self._is_finishing:
            self._finish()

    def _finish(self) -> None:
        """This comes a step after the window, so that other ranks have finished theirs."""
        self._is_finishing = False
        if self.prints_when_done and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._writer.sink.close()
        if self.prints_when_done:
            print("pyprof: the window is recorded. Ctrl-C gives the report now.", file=sys.stderr)
