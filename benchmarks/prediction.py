"""How well a step is predicted at twice the largest batch probed: python -m benchmarks.prediction"""

import os

from benchmarks.traces import ROOT
from pyprof.analysis.memory import memory
from pyprof.live.measurement import measure
from pyprof.live.probing import TASKS, batch_model

ENTRIES = {"GPT": "examples/entry_point.py", "ResNet": "tests/models/resnet_entry.py"}


def main():
    os.chdir(ROOT)
    for name, file in ENTRIES.items():
        model = batch_model(ROOT / file, measure(ROOT / file, TASKS))
        size = 2 * model.probes[-1]["batch_size"]
        measured = measure(ROOT / file, TASKS, size)
        time = model.time_ms.at(size) / measured.facts["step_ms"] - 1
        peak = (
            model.peak_line(size).at(size) / memory(measured.traces["memory"]).facts["peak_bytes"]
        )
        print(
            f"{name} at batch size {size}: time {time:+.1%} (target 15%), peak {peak - 1:+.1%} (5%)"
        )


if __name__ == "__main__":
    main()
