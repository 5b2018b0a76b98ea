"""The library's front door: ``load`` and the ``Trace`` that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from pyprof.parsers.inputs import Inputs, combined
from pyprof.parsers.pipeline import Options
from pyprof.tables.frames import Tables
from pyprof.tables.selection import Selection

_Path = str | os.PathLike[str]


class Trace(Tables):
    """A profiled run, as DataFrames. Get one from :func:`load`."""

    def __repr__(self) -> str:
        sizes = (
            f"{sum(map(len, self._source.chunks(name, ['rank']))):,} {name}"
            for name in ("kernels", "ops", "steps")
        )
        return f"<pyprof.Trace: {', '.join(sizes)}>"


def load(
    path: _Path | Iterable[_Path],
    *,
    steps: Iterable[int] | None = None,
    time: tuple[float | None, float | None] | None = None,
    devices: Iterable[int] | None = None,
    ranks: Iterable[int] | None = None,
    step_range: str | None = None,
    kernel_rules: Iterable[_Path] = (),
    scheduler: str | None = None,
) -> Trace:
    """Read traces, folders of them, globs or saved tables.

    ``steps``, ``devices`` and ``ranks`` keep those alone, and ``time`` the seconds between two
    limits, counted from the first event. ``step_range`` names a range of your own that stands for
    one step; ``*`` matches any text. ``kernel_rules`` are files of Tensor Core rules that go before
    the built-in ones. ``scheduler`` is the address of a Dask cluster to parse on.

    Raises :class:`pyprof.PyprofError` if any input cannot be read.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else path
    selection = Selection(_kept(steps), time, _kept(devices), _kept(ranks))
    rules = tuple(map(Path, kernel_rules))
    options = Options(step_range=step_range, kernel_rules=rules, selection=selection)
    inputs = Inputs([os.fspath(one) for one in paths], options, scheduler)
    source = inputs.open()
    if inputs.failures:
        raise combined(inputs.failures)
    return Trace(source)


def _kept(numbers: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if numbers is None else tuple(numbers)
