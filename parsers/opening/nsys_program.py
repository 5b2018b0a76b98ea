"""Finding nsys, for the commands that record with it. Only this package imports the readers."""

from pyprof.parsers.readers.nsys.program import INSTALL_HINT, find_nsys, run_nsys

__all__ = ["INSTALL_HINT", "find_nsys", "run_nsys"]
