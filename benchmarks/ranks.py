"""`summary` on many ranks, as ratios to one file in the same run: python -m benchmarks.ranks"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.parsing import BIN, show
from benchmarks.traces import FOLDER, ROOT, grown_emit_nvtx


def summary(source, ranks):
    """Wall time in seconds, and the peak of the resident memory of all its processes in GB."""
    started, peak = time.perf_counter(), 0
    with (FOLDER / "summary.json").open("w+") as answer:
        child = psutil.Popen([BIN / "pyprof", "summary", source, "--json"], stdout=answer)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [child, *child.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.05)
        took = time.perf_counter() - started
        answer.seek(0)
        if child.returncode or json.load(answer)["ranks"] != ranks:
            sys.exit(f"summary failed on {source}")
    return took, peak / 1e9


def as_ranks(trace, ranks):
    """A folder with that trace once for each rank."""
    folder = FOLDER / f"{trace.stem}-{ranks}-ranks"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for rank in range(ranks):
        os.link(trace, folder / f"rank{rank}.sqlite")
    return folder


def saved(source):
    """A rerun skips what is saved already."""
    folder = FOLDER / f"{source.stem}-saved"
    subprocess.run(
        [BIN / "pyprof-parse", source, "-o", f"{folder}/"], check=True, capture_output=True
    )
    return folder


def large_ranks():
    million = grown_emit_nvtx(275)
    one = show("1 rank of 1M kernels, saved", summary(saved(million), 1))
    eight = summary(saved(as_ranks(million, 8)), 8)
    show(
        "8 ranks of 1M kernels, saved", eight, f"{eight[1] / one[1]:.2f}x the memory (target 1.5x)"
    )


def small_ranks():
    whole, small = grown_emit_nvtx(256), grown_emit_nvtx(1)
    for name, prepared in (("saved", saved), ("from traces", lambda source: source)):
        one = show(f"256 x 3,655 kernels in one file, {name}", summary(prepared(whole), 1))
        many = summary(prepared(as_ranks(small, 256)), 256)
        show(f"256 ranks, {name}", many, f"{many[0] / one[0]:.2f}x as long (target 5x)")
    show("1,024 ranks, saved", summary(saved(as_ranks(small, 1024)), 1024))


if __name__ == "__main__":
    for package in ("pyprof", "parsers"):
        compileall.compile_dir(ROOT / package, quiet=1)
    small_ranks()
    large_ranks()
