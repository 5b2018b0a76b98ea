"""`pyprof run`: record a program and say where its time went."""

from __future__ import annotations

import enum
import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyprof.cli.progress import progress_bar
from pyprof.errors import EmptyCaptureError, InputError, OutputError, PyprofError, ToolError

if TYPE_CHECKING:
    from pyprof.live.recording import Recording


class Recorder(str, enum.Enum):
    AUTO = "auto"
    NSYS = "nsys"
    EMBEDDED = "embedded"


def run(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGS]...", help="What follows the script is its own."),
    ],
    module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module's name.")] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Default: pyprof-out/DATE-TIME."),
    ] = None,
    skip: Annotated[int, typer.Option(min=0, help="Warm-up steps to leave out.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps to record. Default: all.")] = None,
    memory: Annotated[bool, typer.Option("--memory", help="Record allocations too.")] = False,
    recorder: Annotated[
        Recorder, typer.Option(help="auto is nsys where it is installed.")
    ] = Recorder.AUTO,
    nsys_flags: Annotated[
        str, typer.Option(metavar="FLAGS", help="More flags for `nsys profile`, as one string.")
    ] = "",
) -> None:
    """Record a Python script, unchanged, and say where its time went."""
    from pyprof.live.recording import record_embedded, record_with_nsys
    from pyprof.nvtx_patch.run_settings import RunSettings
    from pyprof.parsers.opening.nsys_program import INSTALL_HINT, find_nsys
    from pyprof.tables.text import printable

    if not module and not Path(program[0]).exists():
        raise InputError(
            f"Not found: {program[0]}",
            "Name a script, without `python` before it, or a module after -m.",
        )
    nsys = None if recorder is Recorder.EMBEDDED else find_nsys()
    if nsys is None and (recorder is Recorder.NSYS or nsys_flags):
        raise ToolError("These options need nsys, which is not in use.", INSTALL_HINT)
    folder = _new_folder(output)
    arguments = ["-m", *program] if module else program
    if nsys:
        settings = RunSettings(skip, steps, memory)
        recording = record_with_nsys(nsys, arguments, folder, settings, shlex.split(nsys_flags))
    else:
        print("pyprof: recording with the embedded recorder", file=sys.stderr, flush=True)
        recording = record_embedded(
            arguments, folder, RunSettings(skip, steps, memory, str(folder.absolute()))
        )
    try:
        _report(recording, folder)
    except PyprofError as error:
        if not recording.exit_code:
            raise
        print(f"error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
    raise typer.Exit(recording.exit_code)


def _new_folder(wanted: Path | None) -> Path:
    from pyprof.tables.atomic import cannot_write

    folder = wanted or Path("pyprof-out", time.strftime("%Y%m%d-%H%M%S"))
    try:
        if wanted is None and folder.exists():
            return Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=folder.parent))
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise OutputError(f"{folder} is not empty.", "Name a new folder, to keep runs apart.")
    except OSError as error:
        raise cannot_write(folder, error) from error
    return folder


def _report(recording: Recording, folder: Path) -> None:
    from pyprof.analysis.base.run import Run
    from pyprof.analysis.questions.summary import summary
    from pyprof.parsers.opening.inputs import Inputs, combined
    from pyprof.report import answers
    from pyprof.report.html import write_report
    from pyprof.report.report_data import report_data

    if not recording.traces:
        raise EmptyCaptureError(
            "Nothing was recorded.",
            "The program ran no torch operator, ended before --skip steps were over, or was killed "
            "before the trace could be written.",
        )
    inputs = Inputs([str(trace) for trace in recording.traces])
    with progress_bar() as progress:
        saved = inputs.save(folder / "tables", progress)
    recorded = Run(saved)
    print(answers.summary(summary(recorded)), flush=True)
    write_report(report_data(recorded, folder.name, root=Path.cwd()), folder / "report.html")
    print(f"\npyprof: open {folder}/report.html, or ask `pyprof top {folder}`.", file=sys.stderr)
    if inputs.failures:
        raise combined(inputs.failures)
