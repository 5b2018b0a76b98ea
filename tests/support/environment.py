"""Finding nsys and the real traces, and recording a script under real nsys."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    # CI sets this, so that it cannot pass by skipping what matters most.
    if os.environ.get("PYPROF_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_folder():
    return Path(os.environ.get("PYPROF_SHARED", ROOT.parent / "shared")).absolute()


def require_shared():
    folder = shared_folder()
    if not (folder / "traces").is_dir():
        missing(f"the real GPU traces are not in {folder}; set PYPROF_SHARED to their folder")
    return folder


def require_nsys():
    installed = sorted(ROOT.glob(".nsys/nsight-compute-*/host/target-linux-*/nsys"))
    found = shutil.which("nsys") or (installed and installed[-1])
    if not found:
        missing("nsys is not on PATH; `make nsys` installs it")
    return Path(found)


def require_chromium():
    names = (os.environ.get("PYPROF_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, (name and shutil.which(name) for name in names)), None)
    if not found:
        missing("Chromium is not on PATH; install it, or name it in PYPROF_CHROMIUM")
    return found


def record(script, out, *arguments, flags=(), env=None, python=sys.executable, trace="nvtx"):
    """Run a Python script under nsys. Returns the export's path and the finished process."""
    command = [require_nsys(), "profile", "-t", trace, "-s", "none", "--cpuctxsw=none", *flags]
    command += ["--export", "sqlite", "-f", "true", "-o", out, python, script, *arguments]
    done = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return Path(f"{out}.sqlite"), done
