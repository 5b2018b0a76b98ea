"""When to record: always, for some steps after warm-up, or when the program says so."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Recorder
from pyprof.nvtx_patch.patching.interception import warn_once

_PATIENCE_IN_BACKWARD_CALLS = 20
_HOW_TO_COUNT = (
    "Without a torch.optim optimizer, call pyprof.step() after each step, or leave out `skip` and "
    "`steps`."
)


class Window:
    """Turns marking on and off. ``mark`` installs what marks calls, and returns what removes it."""

    def __init__(self, recorder: Recorder, mark: Callable[[], Callable[[], None]]) -> None:
        self._recorder = recorder
        self._mark = mark
        self._unmark: Callable[[], None] | None = None
        self._range: Any = None
        self._graph_range: Any = None
        self._marks_for_graph = False
        self.is_planned = False
        self.announces = False
        self._steps_to_skip = 0
        self._steps_to_record: int | None = None
        self._is_finishing = False
        self._has_step_calls = False
        self._backward_calls = 0
        # The optimizers of the first turn; the last of them ends each step.
        self._turn: list[int] = []
        self._knows_turn = False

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
        return self._has_step_calls or bool(self._turn)

    def before_backward(self, has_optimizer: Callable[[], bool]) -> None:
        """A long job should not have to end before it hears that its window cannot move."""
        self._backward_calls += 1
        is_waiting = (self._steps_to_skip or self._steps_to_record) and not self._counts_steps
        if (
            is_waiting
            and self._backward_calls == _PATIENCE_IN_BACKWARD_CALLS
            and not has_optimizer()
        ):
            warn_once("no steps", f"no step has ended so far, so the window waits. {_HOW_TO_COUNT}")

    def start_marking(self) -> None:
        if self._unmark is None:
            self._recorder.sink.open()
            self._recorder.active = True
            self._unmark = self._mark()

    def stop_marking(self) -> None:
        unmark, self._unmark = self._unmark, None
        self._recorder.active = False
        if unmark is not None:
            unmark()

    def open(self) -> None:
        if self._range is None:
            # What marking notes as it starts, such as the tensors that exist, belongs in the window.
            self.stop_marking()
            self._recorder.sink.open()
            self._range = self._start(())
        self.start_marking()

    def close(self) -> None:
        self.stop_marking()
        self._end(self._range)
        self._range = None

    def _start(self, attrs: tuple[tuple[str, Any], ...]) -> Any:
        label = self._recorder.label(Kind.WINDOW, "", attrs)
        return None if label is None else self._recorder.sink.start(label, None)

    def _end(self, started: Any) -> None:
        if started is not None:
            self._recorder.sink.end(started)

    def begin_graph_capture(self) -> None:
        """Replays in a window can only be attributed if their capture was marked, whenever it was."""
        if self._recorder.sink.links_graph_nodes:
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
        is_counted = not self._has_step_calls and bool(self._turn)
        self._has_step_calls = True
        if self._recorder.active:
            self._recorder.mark(Kind.STEP)
        if not is_counted:
            self._advance()

    def after_update(self, optimizer: int) -> None:
        if self._has_step_calls or self._graph_range is not None:
            return
        self._knows_turn = self._knows_turn or optimizer in self._turn
        if not self._knows_turn:
            self._turn.append(optimizer)
        if self._turn == [optimizer] or (self._knows_turn and optimizer == self._turn[-1]):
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
        if self.announces and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._recorder.sink.close()
        if self.announces:
            print("pyprof: the window is recorded. Ctrl-C gives the report now.", file=sys.stderr)
