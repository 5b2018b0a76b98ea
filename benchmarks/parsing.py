"""Parsing and answering, as ratios to peers in the same run: python -m benchmarks.parsing"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.traces import FOLDER, ROOT, grown_emit_nvtx, grown_own_markers, grown_profiler_json
from pyprof.parsers.opening.nsys_program import find_nsys
from tests.support.browser import chromium

BIN = Path(sys.executable).parent


def measure(*command, repeats=1):
    """The least wall time in seconds, and that run's peak resident memory in GB."""
    results = []
    for _ in range(repeats):
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen(list(map(str, command)), **quiet)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        results.append((time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9))
    return min(results)


def parse(trace, output="kernels.parquet", repeats=1):
    return measure(BIN / "pyprof-parse", trace, "-o", f"{FOLDER}/{output}", repeats=repeats)


def show(name, result, remark=""):
    print(f"{name:<46}{result[0]:7.2f} s {result[1]:6.2f} GB  {remark}", flush=True)
    return result


def against_nsys(nsys, million):
    ours = parse(million, repeats=2)
    copy = shutil.copy(million, FOLDER / "for-nsys.sqlite")  # nsys stats writes to its input
    peer = measure(nsys, "stats", "-q", "-r", "nvtx_kern_sum", "-f", "csv", copy)
    os.unlink(copy)
    show("nsys stats, 1M kernels", peer)
    show("pyprof-parse, 1M kernels", ours, f"{peer[0] / ours[0]:.1f}x as fast (target 15x, 0.6 GB)")
    show("pyprof-parse, 1M kernels, our markers", parse(grown_own_markers(nsys, 10**6)))


def against_json_load():
    trace = grown_profiler_json(100)
    loading = (sys.executable, "-c", f"import json; json.load(open({str(trace)!r}))")
    turns = [(measure(*loading), parse(trace)) for _ in range(2)]
    peer, ours = map(min, zip(*turns, strict=True))
    show(f"json.load, {trace.stat().st_size / 1e6:.0f} MB", peer)
    show("pyprof-parse, the same", ours, f"{ours[0] / peer[0]:.2f}x as long (target 0.75x, 0.5 GB)")


def small_trace():
    trace, importing = grown_emit_nvtx(3), (sys.executable, "-c", "import pandas, pyarrow")
    turns = [(measure(*importing), parse(trace)) for _ in range(11)]
    peer, ours = map(min, zip(*turns, strict=True))
    show("import pandas, pyarrow", peer)
    show("pyprof-parse, 11k kernels", ours, f"{ours[0] / peer[0]:.2f}x as long (target 2x)")


def questions(million):
    saved = FOLDER / "saved"
    shutil.rmtree(saved, ignore_errors=True)
    parsing, _ = show("pyprof-parse, 1M kernels, all tables", parse(million, "saved/"))
    asked = [["summary"], ["top"], ["top", "--by", "shape"], ["steps"], ["idle"], ["roofline"]]
    for question in [*asked, ["ranks"], ["advise"], ["diff", saved]]:
        result = measure(BIN / "pyprof", *question, saved)
        name = " ".join(word for word in question if isinstance(word, str))
        show(f"pyprof {name}", result, f"{result[0] / parsing:.2f} of the parse (target under 1)")


def report():
    """On the data set that `questions` saved."""
    page_file = FOLDER / "report.html"
    result = measure(BIN / "pyprof", "report", FOLDER / "saved", "-o", page_file)
    loads = []
    with chromium() as browser:
        for _ in range(3):
            page = browser.new_page()
            page.wait_for_timeout(3000)  # the browser is still busy with its own new window
            started = time.perf_counter()
            page.goto(page_file.as_uri())
            page.wait_for_selector(".chart svg")
            loads.append(f"{time.perf_counter() - started:.1f}")
            page.close()
    size = page_file.stat().st_size / 1e6
    show("pyprof report", result, f"{size:.1f} MB (target 15), drawn in {', '.join(loads)} s (3)")


def scaling(million):
    small, large = parse(million), parse(grown_emit_nvtx(2750))
    show("pyprof-parse, 1M kernels", small)
    growth = f"time {large[0] / small[0]:.1f}x (target 11x), memory {large[1] / small[1]:.2f}x (2x)"
    show("pyprof-parse, 10M kernels", large, growth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="scale to 10M kernels; needs 15 GB")
    is_large = parser.parse_args().large
    # An install compiles a package, as it did pandas; a checkout may have no bytecode.
    for folder in ("pyprof", "parsers"):
        compileall.compile_dir(ROOT / folder, quiet=1)
    million = grown_emit_nvtx(275)
    if is_large:
        scaling(million)
        return
    small_trace()
    against_json_load()
    questions(million)
    report()
    against_nsys(find_nsys() or sys.exit("This benchmark needs nsys."), million)


if __name__ == "__main__":
    main()
