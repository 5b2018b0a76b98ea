"""What this machine has for profiling, what each part allows, and how to get the rest."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

from pyprof.parsers.opening.nsys_program import INSTALL_HINT, find_nsys

_ASK_TORCH = """
import json, torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
print(json.dumps({"version": torch.__version__, "cuda": torch.version.cuda, "gpus": gpus}))
"""
_ASK_CAPTURE = """
import json
from pyprof.nvtx_patch.patching.lost_hooks import find_all
print(json.dumps(find_all()))
"""


@dataclass(frozen=True)
class Check:
    part: str
    found: str | None
    allows: str
    remedy: str


@dataclass(frozen=True)
class LostHook:
    """A part of capture that is off, because the installed torch lacks a private name."""

    hook: str
    missing_name: str
    effect: str


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().rpartition("\n")[2]


def examine() -> list[Check]:
    torch = json.loads(_output(sys.executable, "-c", _ASK_TORCH) or "{}")
    build = f"CUDA {torch['cuda']}" if torch.get("cuda") else "CPU"
    nsys = find_nsys()
    nsys_version = nsys and _output(str(nsys), "--version")
    return [
        Check(
            "torch",
            f"{torch['version']}, {build} build" if torch else None,
            "Recording, with `pyprof run` or pyprof.init(). Reading traces needs no torch.",
            "Install it with `pip install torch`.",
        ),
        Check(
            "nsys",
            f"{nsys_version.rpartition(' ')[2]} at {nsys}" if nsys_version else None,
            "Reading .nsys-rep files, and attributing kernels inside CUDA graphs. Without it, "
            "`pyprof run` uses its embedded recorder.",
            INSTALL_HINT,
        ),
        Check(
            "GPU",
            ", ".join(torch.get("gpus", ())) or None,
            "Kernels, Tensor Core use and rooflines. Without one, all times are CPU times.",
            _gpu_remedy(bool(torch.get("cuda"))),
        ),
    ]


def lost_hooks() -> list[LostHook] | None:
    """None if capture's code could not be loaded."""
    answer = _output(sys.executable, "-c", _ASK_CAPTURE)
    return None if answer is None else [LostHook(*lost) for lost in json.loads(answer)]


def _gpu_remedy(has_cuda_build: bool) -> str:
    gpu = shutil.which("nvidia-smi") and _output("nvidia-smi", "-L")
    if not gpu:
        return "Record on a machine with an NVIDIA GPU and its driver; traces can be read anywhere."
    if has_cuda_build:
        return "torch cannot use the GPU. Check CUDA_VISIBLE_DEVICES and the version of the driver."
    return "The driver lists a GPU, but torch cannot use it. Install a CUDA build of torch."
