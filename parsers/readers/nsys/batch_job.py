"""Reading one batch of a table in two halves, so that the slow half can run in parallel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

B = TypeVar("B")


@dataclass(frozen=True)
class BatchJob(Generic[B]):
    query: str
    # Runs on any thread, and changes nothing. None stands for an empty batch.
    read: Callable[[str], B | None]
    # Changes the raw tables, so it runs on one thread and in the jobs' order.
    add: Callable[[B], None]

    def run(self) -> Callable[[], None]:
        """Read the batch, and return the function that adds it."""
        batch = self.read(self.query)
        return lambda: None if batch is None else self.add(batch)
