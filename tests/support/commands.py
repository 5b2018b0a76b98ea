"""Running the installed commands as a user would."""

import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def run(program, *arguments, env=None, **options):
    """``program`` is a name in the environment's bin folder, such as pyprof or python."""
    return subprocess.run(
        [str(BIN / program), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
        **options,
    )


def succeed(program, *arguments, **options):
    done = run(program, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done
