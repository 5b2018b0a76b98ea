"""Runs a script once under cProfile, and saves the profile however the script ends."""

from __future__ import annotations

import cProfile
import os
import runpy
import sys

# Imported now, so that seconds of importing do not bury the script's own functions.
import torch._dynamo  # noqa: F401

from pyprof.live.child.failures import without_our_frames


def main() -> None:
    _, output, *sys.argv = sys.argv
    script = os.path.abspath(sys.argv[0])
    sys.path[0] = os.path.dirname(script)
    profile = cProfile.Profile()
    try:
        with profile:
            runpy.run_path(script, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        sys.stderr.writelines(without_our_frames(error).format())
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
    finally:
        profile.dump_stats(output)


if __name__ == "__main__":
    main()
