"""Capture: the part of pyprof that runs inside the training process and writes markers."""

from pyprof.nvtx_patch.session import init, record, shutdown, step, wrap

__all__ = ["init", "record", "shutdown", "step", "wrap"]
