"""Save small nsys recordings of the examples, scrubbed so that they can be committed."""

import argparse
import gzip
import re
import sys
import tempfile
from pathlib import Path

import pytest

import pyprof
from tests.cuda.device import BIN, require_device
from tests.support.environment import ROOT
from tests.support.scrubbing import scrub

FIXTURES = ROOT / "tests/fixtures/gpu"
EXAMPLES = {
    "eager": ["train_gpt.py"],
    "compiled": ["faster_gpt.py", "compiled"],
    "graph": ["faster_gpt.py", "graph"],
}
WINDOW = ["--skip", "6", "--steps", "2"]


def record(device, example, folder):
    """Returns the new file. Raises FileExistsError if this GPU's is there already."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        script, *arguments = EXAMPLES[example]
        program = [ROOT / "examples" / script, *arguments]
        # The usual cache has the user's name in its path, and a warm one gives another trace.
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "torchinductor")}
        options = ["--recorder", "nsys", *WINDOW, "-o", "out"]
        device.succeed("pyprof", "run", *options, *program, env=cache, cwd=scratch)
        (report,) = scratch.glob("out/*.nsys-rep")
        device.succeed(
            "nsys", "export", "--type", "sqlite", "-o", "all.sqlite", report, cwd=scratch
        )
        scrub(scratch / "all.sqlite", scratch / "scrubbed.sqlite", _neutral_names(scratch))

        trace = pyprof.load(scratch / "scrubbed.sqlite")
        if trace.kernels.empty:
            raise RuntimeError(f"nsys recorded no kernel of {script}; run `pyprof doctor`")
        # The simulated device calls itself an A100.
        gpu = "simulated" if device.is_simulated else trace.devices.name.iloc[0]
        words = re.findall(r"[a-z0-9]+", gpu.lower().removeprefix("nvidia"))
        fixture = folder / f"{'-'.join(words)}-{example}.sqlite.gz"
        packed = gzip.compress((scratch / "scrubbed.sqlite").read_bytes(), mtime=0)
    folder.mkdir(parents=True, exist_ok=True)
    with fixture.open("xb") as file:
        file.write(packed)
    return fixture


def _neutral_names(scratch):
    folders = {
        Path.home(): "/home/user",
        (BIN / "python").resolve().parents[1]: "/python",
        BIN.parent: "/venv",
        ROOT: "/pyprof",
        scratch: "/scratch",
    }
    return folders | {folder.resolve(): name for folder, name in folders.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FIXTURES, help="default: %(default)s")
    parser.add_argument("--only", choices=EXAMPLES, help="record this example alone")
    options = parser.parse_args(arguments)
    device = require_device()
    if device.is_simulated and options.folder.resolve().is_relative_to(FIXTURES.parent):
        sys.exit(
            "There is no GPU, and a simulated recording is no fixture. To try this on the "
            "simulated device, name another folder: make record-fixtures FOLDER=/tmp/fixtures"
        )
    for example in [options.only] if options.only else EXAMPLES:
        try:
            fixture = record(device, example, options.folder)
            print(f"{fixture}: {fixture.stat().st_size // 1024} KiB")
        except FileExistsError as error:
            print(f"{error.filename}: kept as it is; delete it to record it again")


if __name__ == "__main__":
    try:
        main()
    except (pytest.skip.Exception, pytest.fail.Exception) as lack:
        sys.exit(f"Cannot record: {lack}")
