"""The commands that profile a model from its entry-point file."""

from __future__ import annotations

import json
import logging
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyprof.errors import InputError, OutputError, PyprofError, ToolError

if TYPE_CHECKING:
    from pyprof.analysis.base.answer import Json

Entry = Annotated[
    Path,
    typer.Argument(help="A file with deepview_ or skyline_ model, input and iteration providers."),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="A file that does not exist yet."),
]
LogFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the log here.")]
Debug = Annotated[bool, typer.Option("--debug", help="Log in more detail.")]


def _flag(name: str, help: str) -> object:
    return typer.Option(name, help=help)


def _prepare(output: Path | None, log_file: Path | None, debug: bool) -> None:
    from pyprof.tables.atomic import cannot_write

    if output is not None and (output.exists() or not output.absolute().parent.is_dir()):
        problem = "it exists already" if output.exists() else "its folder does not exist"
        raise OutputError(f"Cannot write {output}: {problem}.", "Give -o another name.")
    log = logging.getLogger("pyprof")
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        to_screen = logging.StreamHandler() if debug else logging.NullHandler()
        handler = logging.FileHandler(log_file) if log_file else to_screen
    except OSError as error:
        raise cannot_write(log_file or Path(), error) from error
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)


def time(
    entry: Entry, output: Output = None, log_file: LogFile = None, debug: Debug = False
) -> None:
    """A model's forward and backward time, by layer and operator."""
    from pyprof.analysis.model.by_layer import time_by_layer
    from pyprof.analysis.model.one_step import operator_times
    from pyprof.compat.deepview.sqlite_reports import write_time_report
    from pyprof.live.measurement import measure
    from pyprof.report.model_text import time_breakdown

    _prepare(output, log_file, debug)
    measured = measure(entry, ("clock", "time"))
    times = operator_times(measured.traces["time"])
    if output:
        write_time_report(times, output)
    print(time_breakdown(time_by_layer(times), measured.facts))


def memory(
    entry: Entry, output: Output = None, log_file: LogFile = None, debug: Debug = False
) -> None:
    """A model's weights, gradients, optimizer state, activations and peak, by layer."""
    from pyprof.analysis.model.by_layer import memory_by_layer
    from pyprof.analysis.model.one_step import activations
    from pyprof.compat.deepview.sqlite_reports import write_memory_report
    from pyprof.live.measurement import measure
    from pyprof.report.model_text import memory_breakdown

    _prepare(output, log_file, debug)
    measured = measure(entry, ("memory",))
    kept = activations(measured.traces["memory"])
    if output:
        write_memory_report(measured.facts["weights"], kept, output)
    print(memory_breakdown(memory_by_layer(kept, measured.facts["weights"]), measured.facts))


def analysis(
    entry: Entry,
    output: Output = None,
    everything: Annotated[bool, _flag("--all", "All but DDP. It is the default.")] = False,
    breakdown: Annotated[bool, _flag("--measure-breakdown", "Time and memory by layer.")] = False,
    throughput: Annotated[bool, _flag("--measure-throughput", "Predict by batch size.")] = False,
    habitat: Annotated[bool, _flag("--habitat-predict", "Step time on other GPUs.")] = False,
    utilization: Annotated[bool, _flag("--measure-utilization", "CPU and GPU time.")] = False,
    energy: Annotated[bool, _flag("--energy-compute", "Energy per step.")] = False,
    ddp: Annotated[bool, _flag("--include-ddp", "Gradient buckets and scaling.")] = False,
    exclude_source: Annotated[bool, _flag("--exclude-source", "Leave source files out.")] = False,
    memory_gib: Annotated[
        float | None,
        typer.Option(min=0, help="The memory to fit a batch in. Default: the device's."),
    ] = None,
    link_gbs: Annotated[float, typer.Option(min=0.001, help="GB/s between GPUs, for DDP.")] = 25.0,
    log_file: LogFile = None,
    debug: Debug = False,
) -> None:
    """Breakdown, batch size, other GPUs, energy and DDP, as DeepView's JSON."""
    from pyprof.analysis.base.answer import plain
    from pyprof.analysis.model.by_layer import memory_by_layer, time_by_layer
    from pyprof.analysis.model.data_parallel import data_parallel
    from pyprof.analysis.model.one_step import activations, operator_times
    from pyprof.compat.deepview import analysis_json as shape
    from pyprof.live import probing
    from pyprof.live.measurement import measure
    from pyprof.report import model_text
    from pyprof.tables.atomic import atomic_file

    _prepare(output, log_file, debug)
    everything = everything or not any((breakdown, throughput, habitat, utilization, energy, ddp))
    # Whether each part is asked for, and what has to be measured for it.
    needs = {
        "breakdown": (breakdown or everything, ("clock", "time", "memory")),
        "throughput": (throughput or everything, probing.TASKS),
        "habitat": (habitat or everything, ("time",)),
        "utilization": (utilization or everything, ("time",)),
        "energy": (energy or everything, ("energy",)),
        "ddp": (ddp, ("clock", "ddp")),
    }
    measured = measure(entry, {task for asked, tasks in needs.values() if asked for task in tasks})
    facts, runs = measured.facts, measured.traces
    capacity = facts["memory_capacity"] if memory_gib is None else memory_gib * 2**30

    def broken_down() -> Json:
        times, kept = operator_times(runs["time"]), activations(runs["memory"])
        print(model_text.time_breakdown(time_by_layer(times), facts), end="\n\n")
        print(
            model_text.memory_breakdown(memory_by_layer(kept, facts["weights"]), facts),
            end="\n\n",
            flush=True,
        )
        return shape.breakdown(facts, times, kept)

    parts: dict[str, Callable[[], Json]] = {
        "breakdown": broken_down,
        "throughput": lambda: shape.throughput(
            facts, probing.batch_model(entry, measured), capacity
        ),
        "habitat": lambda: shape.habitat(runs["time"]),
        "utilization": lambda: shape.utilization(runs["time"], operator_times(runs["time"])),
        "energy": lambda: shape.energy(facts),
        "ddp": lambda: shape.ddp(
            data_parallel(facts["ddp"], facts["step_ms"], link_gbs * 1e9), link_gbs
        ),
    }
    hardware = {"hostname": platform.node(), "os": platform.platform(), "gpus": facts["gpus"]}
    state = {"message_type": "analysis", "project_root": str(Path.cwd())}
    state |= plain({"project_entry_point": str(entry), "hardware_info": hardware})
    state |= plain(
        {name: _or_error(part) if needs[name][0] else {} for name, part in parts.items()}
    )
    print(*model_text.analysis_lines(state), sep="\n")
    if output:
        files = [] if exclude_source else shape.encoded_files(entry, facts, runs.values())
        # DeepView's viewer takes these two as the starting values of its own cost estimate.
        whole = {"analysisState": state, "epochs": 50, "iterPerEpoch": 1000, "encodedFiles": files}
        with atomic_file(output) as file:
            file.write(json.dumps(whole, indent=1).encode())


def _or_error(part: Callable[[], Json]) -> Json:
    try:
        return part()
    except PyprofError as error:
        return {"analysisError": {"errorMessage": error.message}}


def interactive(
    entry: Entry,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    log_file: LogFile = None,
    debug: Debug = False,
) -> None:
    """Serve a model's report on this machine, and profile again whenever a file is saved."""
    try:
        from pyprof.live.interactive import serve
    except ModuleNotFoundError as error:
        raise ToolError(
            f"This command needs {error.name}.", 'Install the extra: pip install ".[interactive]"'
        ) from error
    if not entry.is_file():
        raise InputError(f"Not found: {entry}", "Name a file with the three providers.")
    _prepare(None, log_file, debug)

    def announce(address: str) -> None:
        print(address, flush=True)
        print("Open that address. Ctrl-C stops the server.", file=sys.stderr)

    serve(entry, port, announce)


COMMANDS = (time, memory, analysis, interactive)
