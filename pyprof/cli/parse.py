"""`pyprof-parse`: from a trace to tables on disk."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from pyprof.cli.progress import progress_bar
from pyprof.errors import UsageError


def parse(
    trace: Annotated[Path, typer.Argument(help="An nsys report or its SQLite export.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="Write the kernels table: a .parquet or .csv file, or - for CSV on standard output.",
        ),
    ] = None,
    ops: Annotated[
        str | None, typer.Option(metavar="OUT", help="Write the operators table, likewise.")
    ] = None,
    step_range: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A range of yours that is one step; * matches any text."),
    ] = None,
    kernel_rules: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Tensor Core rules that go before the built-in ones."),
    ] = None,
) -> None:
    """Tie every kernel to its layer, operator and line. With no -o, print the top kernels."""
    from pyprof.parsers.formats import parse_file
    from pyprof.parsers.pipeline import Options
    from pyprof.report.parse_outcome import ParseOutcome
    from pyprof.tables import schema
    from pyprof.tables.writers import table_writer

    outputs = {name: out for name, out in (("kernels", output), ("ops", ops)) if out is not None}
    if len({Path(out).resolve() for out in (*outputs.values(), str(trace))}) <= len(outputs):
        raise UsageError("The trace and each output must be different files.", "Rename an output.")
    shows_top = not outputs
    wanted = {"kernels", "graph_replays", *outputs, *(["ops"] if shows_top else [])}
    options = Options(wanted, step_range, tuple(kernel_rules or ()))
    outcome = ParseOutcome(ranked=shows_top)
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(table_writer(schema.TABLES[name], out))
            for name, out in outputs.items()
        }
        for name, chunk in parse_file(trace, options, stack.enter_context(progress_bar())):
            outcome.add(name, chunk)
            if name in writers:
                writers[name](chunk)
    if shows_top:
        print(outcome.top(), flush=True)
    print(outcome.status(), file=sys.stderr)
