"""The library's front door: ``load`` and the ``Trace`` that it returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from pyprof.parsers.formats import parse_file
from pyprof.parsers.pipeline import Options
from pyprof.tables.frames import Tables, gather


class Trace(Tables):
    """A profiled run, as DataFrames. Get one from :func:`load`."""

    def __repr__(self) -> str:
        sizes = (f"{self._arrow[name].num_rows:,} {name}" for name in ("kernels", "ops", "steps"))
        return f"<pyprof.Trace: {', '.join(sizes)}>"


def load(
    path: str | os.PathLike[str],
    *,
    step_range: str | None = None,
    kernel_rules: Sequence[str | os.PathLike[str]] = (),
) -> Trace:
    """Read a trace. Raises :class:`pyprof.PyprofError` if it cannot be read.

    ``step_range`` names a range of your own that stands for one step; ``*`` matches any text.
    ``kernel_rules`` are files of Tensor Core rules that go before the built-in ones.
    """
    options = Options(step_range=step_range, kernel_rules=tuple(map(Path, kernel_rules)))
    return Trace(gather(parse_file(Path(path), options)))
