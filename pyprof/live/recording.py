"""Recording a Python program, under nsys or with the embedded recorder."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from pyprof import markers
from pyprof.nvtx_patch.run_settings import CAPTURE_RANGE, RunSettings

# nsys mixes its own progress into the program's standard output.
_NSYS_CHATTER = re.compile(
    rb"\r?\[\d/\d\] \[[=\d% ]{20,}\] report\.\S+\n?"
    rb"|Generating '\S*nsys-report-\w+\.qdstrm'\n"
    rb"|Generated:\n(\s+.*report\.nsys-rep\n)?|\t.*/report\.nsys-rep\n"
    rb"|(Collecting data\.\.\.|Processing events\.\.\.|Capture range \w+ in the application\.)\n"
)


@dataclass(frozen=True)
class Recording:
    exit_code: int
    traces: list[Path]


def record_with_nsys(
    nsys: Path,
    python_arguments: Sequence[str],
    folder: Path,
    settings: RunSettings,
    extra_flags: Sequence[str] = (),
) -> Recording:
    command = nsys_command(nsys, python_arguments, folder, settings, extra_flags)
    print(f"pyprof: {shlex.join(command)}", file=sys.stderr, flush=True)
    exit_code = run_child(command, settings.environment(), filters_nsys=True)
    return Recording(exit_code, sorted([*folder.glob("*.nsys-rep"), *folder.glob("*.qdstrm")])[:1])


def record_embedded(
    python_arguments: Sequence[str], folder: Path, settings: RunSettings
) -> Recording:
    # Kineto would announce each start and stop on the program's standard error.
    environment = {"KINETO_LOG_LEVEL": "6", **settings.environment()}
    exit_code = run_child([sys.executable, *python_arguments], environment)
    return Recording(exit_code, sorted(folder.glob("trace-*.json")))


def nsys_command(
    nsys: Path,
    python_arguments: Sequence[str],
    folder: Path,
    settings: RunSettings,
    extra_flags: Sequence[str],
) -> list[str]:
    # CPU sampling needs privileges, slows the program, and adds nothing that the tables use.
    flags = {("--trace", "-t"): "cuda,nvtx", ("--sample", "-s"): "none", ("--cpuctxsw",): "none"}
    # By default nsys sends SIGTERM to the whole job once it has its report.
    flags["--kill",] = "none"
    if "--cuda-graph-trace" in _help(nsys):
        flags["--cuda-graph-trace",] = "node"
    given = {flag.partition("=")[0] for flag in extra_flags}
    if settings.steps and not given & {"--capture-range", "-c"}:
        flags["--capture-range",] = "nvtx"
        flags["--nvtx-capture",] = f"{CAPTURE_RANGE}@{markers.DOMAIN}"
    if given & {"--capture-range", "-c"} or settings.steps:
        flags["--capture-range-end",] = "stop"  # the default would kill the program
    chosen = [f"{names[0]}={value}" for names, value in flags.items() if not given & {*names}]
    output = str(folder / "report").replace("%", "%%")
    program = [sys.executable, *python_arguments]
    return [str(nsys), "profile", *chosen, *extra_flags, f"--output={output}", *program]


@cache
def _help(nsys: Path) -> str:
    done = subprocess.run([nsys, "profile", "--help"], capture_output=True, check=False)
    return done.stdout.decode(errors="replace")


def run_child(
    command: Sequence[str], environment: Mapping[str, str], filters_nsys: bool = False
) -> int:
    """The program's exit code, as a shell would give it."""
    stdout = subprocess.PIPE if filters_nsys else None
    children: list[subprocess.Popen[bytes]] = []
    with _signals_to(children), subprocess.Popen(command, env=environment, stdout=stdout) as child:
        children.append(child)
        if child.stdout:
            _relay(child.stdout)
        code = child.wait()
    return 128 - code if code < 0 else code


def _relay(output: IO[bytes]) -> None:
    while data := os.read(output.fileno(), 2**16):
        sys.stdout.buffer.write(_NSYS_CHATTER.sub(b"", data))
        sys.stdout.buffer.flush()


@contextmanager
def _signals_to(children: list[subprocess.Popen[bytes]]) -> Iterator[None]:
    """An interrupt ends the program, not us: there is still a report to give."""

    def forward(number: int, frame: object) -> None:
        # A terminal sends Ctrl-C to the child too, and a second one would cut its clean-up short.
        if number != signal.SIGINT or not _is_in_foreground():
            for child in children:
                child.send_signal(number)

    previous = {
        number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
