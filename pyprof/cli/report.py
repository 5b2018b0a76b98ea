"""`pyprof report` and `pyprof export`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from pyprof.cli.inputs import Reading, Traces, reads_traces
from pyprof.cli.questions import BandwidthGbs, PeakTflops, RecordedOn, WholeTrace, open_run
from pyprof.errors import UsageError


def _check_output(
    output: Path, endings: tuple[str, ...], reading: Reading, given: list[str]
) -> None:
    if not output.name.lower().endswith(endings):
        raise UsageError(f"Cannot write {output}.", f"Its name must end in {' or '.join(endings)}.")
    if output.resolve() in {path.resolve() for path in reading.inputs(given).paths}:
        raise UsageError(f"{output} is one of the traces.", "Give -o another name.")


@reads_traces
def report(
    reading: Reading,
    traces: Traces,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("report.html"),
    baseline: Annotated[
        str | None, typer.Option(metavar="TRACE", help="An earlier run to compare with.")
    ] = None,
    root: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Source files are read only under this folder.")
    ] = Path(),
    no_source: Annotated[bool, typer.Option("--no-source", help="Leave source out.")] = False,
    recorded_on: RecordedOn = None,
    peak_tflops: PeakTflops = None,
    bandwidth_gbs: BandwidthGbs = None,
    whole_trace: WholeTrace = False,
) -> None:
    """Write one HTML file that opens with no server and no network."""
    from pyprof.analysis.base.hardware import Overrides
    from pyprof.report.html import write_report
    from pyprof.report.report_data import report_data

    _check_output(output, (".html", ".htm"), reading, [*traces, *filter(None, [baseline])])
    data = report_data(
        open_run(reading, traces, whole_trace),
        Path(traces[0]).absolute().name + (f" and {len(traces) - 1} more" if traces[1:] else ""),
        None if no_source else root,
        open_run(reading, [baseline], whole_trace) if baseline else None,
        Overrides(recorded_on, peak_tflops, bandwidth_gbs),
    )
    write_report(data, output)
    print(f"Wrote {output}.", file=sys.stderr)


@reads_traces
def export(
    reading: Reading,
    traces: Traces,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .json or .json.gz file.")
    ] = Path("trace.json.gz"),
) -> None:
    """Write the whole timeline, with layers and lines, for Perfetto."""
    from pyprof.report.perfetto import write_perfetto

    _check_output(output, (".json", ".json.gz"), reading, traces)
    events = write_perfetto(open_run(reading, traces), output)
    print(f"Wrote {events:,} events to {output}.", file=sys.stderr)
