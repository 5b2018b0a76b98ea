"""Parsing many files into the parts of a data set: on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

import hashlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

import pyprof
from pyprof.errors import InputError, PyprofError, ToolError
from pyprof.parsers.opening.formats import parse_file
from pyprof.parsers.pipeline import Options
from pyprof.parsers.raw.trace import Progress, no_progress
from pyprof.tables import dataset

# A smaller file is parsed sooner than a new Python starts.
_WORTH_A_PROCESS_BYTES = 500_000
_MEMORY_PER_JOB_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Job:
    trace: Path
    folder: Path
    options: Options

    @property
    def part(self) -> str:
        """A name that changes with the file, the options and pyprof, so a rerun can trust it."""
        rules = os.environ.get("PYPROF_KERNEL_RULES", "").split(os.pathsep)
        files = (self.trace, *self.options.kernel_rules, *map(Path, filter(None, rules)))
        options = replace(self.options, tables=sorted(self.options.tables))
        identity = repr((pyprof.__version__, options, [_fingerprint(file) for file in files]))
        return f"part-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _fingerprint(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError:
        return (str(path),)
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def run_job(job: Job, part: str, progress: Progress = no_progress) -> PyprofError | None:
    try:
        chunks = parse_file(job.trace, job.options, progress)
        dataset.write_part(job.folder, part, job.options.tables, chunks)
    except PyprofError as error:
        return error
    return None


def run_jobs(
    jobs: Sequence[Job], scheduler: str | None, progress: Progress
) -> tuple[list[str], list[PyprofError]]:
    """The parts that are there now, in the jobs' order, and why the others are not."""
    parts = {job.part: job for job in jobs}
    todo = {
        part: job
        for part, job in parts.items()
        if not dataset.has_part(job.folder, part, job.options.tables)
    }
    outcomes: dict[str, PyprofError | None] = {}
    if len(todo) == 1 and not scheduler:
        outcomes = {part: run_job(job, part, progress) for part, job in todo.items()}
    elif todo:
        for part, outcome in _on_cluster(todo, scheduler) if scheduler else _locally(todo):
            outcomes[part] = outcome
            progress(f"Parsing {len(todo)} files", len(outcomes) / len(todo))
    failures = [error for part in parts if (error := outcomes.get(part))]
    return [part for part in parts if not outcomes.get(part)], failures


def _locally(todo: dict[str, Job]) -> Iterator[tuple[str, PyprofError | None]]:
    pool = ThreadPoolExecutor(_parallel_jobs())
    try:
        futures = {pool.submit(_run_apart, job, part): part for part, job in todo.items()}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _parallel_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = 4 * _MEMORY_PER_JOB_BYTES
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(min(cores or 1, memory // _MEMORY_PER_JOB_BYTES), 1)


def _run_apart(job: Job, part: str) -> PyprofError | None:
    """In a new Python: multiprocessing would fork under threads, or rerun the caller's script."""
    if not job.trace.is_file() or job.trace.stat().st_size < _WORTH_A_PROCESS_BYTES:
        return run_job(job, part)
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((job, part)), capture_output=True
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return _died(job, last_words or f"exit code {done.returncode}")
    outcome: PyprofError | None = pickle.loads(done.stdout)
    return outcome


def serve() -> None:
    sys.stdout.buffer.write(pickle.dumps(run_job(*pickle.load(sys.stdin.buffer))))


def _died(job: Job, cause: object) -> InputError:
    return InputError(
        f"The process that parsed {job.trace} died: {cause}",
        "If it ran out of memory, parse that file by itself.",
    )


def _on_cluster(todo: dict[str, Job], address: str) -> Iterator[tuple[str, PyprofError | None]]:
    """Dask gives a lost worker's file to another. A part's files are atomic, so that is safe."""
    try:
        import distributed
    except ImportError as error:
        raise ToolError(
            "--scheduler needs Dask.", 'Install the extra: pip install ".[cluster]" in the clone.'
        ) from error
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToolError(
            f"Cannot reach a Dask scheduler at {address}: {error}",
            "Start `dask scheduler`, and `dask worker ADDRESS` on machines that see the same files.",
        ) from error
    with client:
        futures = {
            client.submit(run_job, _with_absolute_paths(job), part, pure=False): part
            for part, job in todo.items()
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            part = futures[future]
            try:
                yield part, future.result()
            except Exception as error:  # whatever a worker raised, or that workers kept dying
                yield part, _died(todo[part], repr(error))


def _with_absolute_paths(job: Job) -> Job:
    rules = tuple(path.absolute() for path in job.options.kernel_rules)
    return Job(
        job.trace.absolute(), job.folder.absolute(), replace(job.options, kernel_rules=rules)
    )
