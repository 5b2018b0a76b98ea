"""The program that nsys starts. It starts the job as the user would have, and says how it ended.

nsys gives its target pipes for output and our private TMPDIR, and turns a signal into an exit code.
This file runs by its path, with the standard library alone.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading


def _end_job_with_pyprof(channel: int) -> None:
    """SIGKILL cannot be passed on, and must not leave a job that nobody knows of on the GPUs."""
    os.read(channel, 1)
    os.killpg(0, signal.SIGTERM)


def _supervise(handover_path: str) -> int:
    with open(handover_path, encoding="utf-8") as file:
        handover = json.load(file)
    channel = handover["channel"]
    os.set_inheritable(channel, False)
    for number, descriptor in enumerate(handover["streams"]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.pop("TMPDIR", None)
    if handover["tmpdir"] is not None:
        os.environ["TMPDIR"] = handover["tmpdir"]
    # What is sent to the job's group must not end this process. A handler is not inherited.
    for number in handover["signals"]:
        signal.signal(number, signal.SIG_IGN if number in handover["ignored"] else lambda *_: None)
    try:
        job = subprocess.Popen(handover["command"], close_fds=False)
    except OSError as error:
        os.write(channel, f"failed {error.errno}\n".encode())
        return 1
    os.write(channel, f"started {job.pid}\n".encode())
    threading.Thread(target=_end_job_with_pyprof, args=(channel,), daemon=True).start()
    os.write(channel, f"ended {job.wait()}\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1]))
