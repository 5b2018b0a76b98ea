"""`pyprof-parse`: from traces to tables on disk."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from pyprof.cli.inputs import Reading, Traces, reads_traces
from pyprof.cli.progress import progress_bar
from pyprof.errors import UsageError


@reads_traces
def parse(
    reading: Reading,
    traces: Traces,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The kernels table as a .parquet or .csv file, or as CSV on standard output with "
            "-. FOLDER/ saves all tables as a data set.",
        ),
    ] = None,
    ops: Annotated[
        str | None, typer.Option(metavar="OUT", help="The operators table, as a file or with -.")
    ] = None,
) -> None:
    """Tie every kernel to its layer, operator and line. With no -o, print the top kernels."""
    from pyprof.report.parse_outcome import ParseOutcome
    from pyprof.tables import schema
    from pyprof.tables.writers import table_writer

    inputs = reading.inputs(traces)
    outputs = {name: out for name, out in (("kernels", output), ("ops", ops)) if out is not None}
    written = {Path(out).resolve() for out in outputs.values()}
    if len(written) < len(outputs) or written & {path.resolve() for path in inputs.paths}:
        raise UsageError("The traces and each output must be different files.", "Rename an output.")
    shows_top = output is None and ops != "-"
    outcome = ParseOutcome(ranked=shows_top)
    saves_all = output is not None and (output.endswith(("/", os.sep)) or os.path.isdir(output))
    folder = Path(outputs.pop("kernels")) if saves_all else None
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(table_writer(schema.TABLES[name], out))
            for name, out in outputs.items()
        }
        progress = stack.enter_context(progress_bar())
        wanted = {*outcome.reads, *outputs}
        if folder:
            saved = inputs.save(folder, progress)
            chunks = (
                (name, chunk)
                for name in sorted(wanted)
                for chunk in saved.chunks(name, None if name in outputs else outcome.reads[name])
            )
        for name, chunk in chunks if folder else inputs.stream(wanted, progress):
            outcome.add(name, chunk)
            if name in writers:
                writers[name](chunk)
    if shows_top:
        print(outcome.top(), flush=True)
    print(outcome.status(), file=sys.stderr)
