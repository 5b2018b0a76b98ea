"""Room on the stack for capture's own frames, which count against the program's recursion limit."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

# A wrapper takes at most as many frames as the call that it wraps, so doubling the limit is enough.
# A limit far above this leaves room already, and raising it would risk the C stack.
_MOST_FRAMES_LENT = 10_000
# For writing a marker at the deepest point.
_FRAMES_FOR_A_MARKER = 100


class _Loan:
    """The limit is the process's, so all threads share one loan."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._borrowers = 0
        self._programs_limit = self._raised_limit = 0

    def take(self) -> None:
        with self._lock:
            if not self._borrowers:
                limit = self._programs_limit = sys.getrecursionlimit()
                raised = limit + min(limit, _MOST_FRAMES_LENT) + _FRAMES_FOR_A_MARKER
                self._raised_limit = min(raised, 2**31 - 1)
                sys.setrecursionlimit(self._raised_limit)
            self._borrowers += 1

    def give_back(self) -> None:
        with self._lock:
            self._borrowers -= 1
            # A limit that the program has set since is the one that it wants.
            if not self._borrowers and sys.getrecursionlimit() == self._raised_limit:
                sys.setrecursionlimit(self._programs_limit)


_loan = _Loan()


def with_raised_limit(end: Callable[[], None] | None = None) -> Callable[[], None]:
    """Raise the limit until the result is called, which also calls ``end``."""

    def end_and_restore() -> None:
        try:
            if end is not None:
                end()
        finally:
            _loan.give_back()

    _loan.take()
    return end_and_restore
