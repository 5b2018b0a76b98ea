"""What bounds a script: Python, its input, launching, or compute."""

from __future__ import annotations

from pyprof.analysis.idle import DATA, LAUNCH, PYTHON, idle
from pyprof.analysis.run import Run


def what_bounds(run: Run | None, running_ns: float) -> dict[str, float]:
    """Shares of the time, largest first. ``running_ns`` is the whole script's, without imports."""
    if run is None:
        return {"Python": 1.0}
    causes = idle(run).facts["causes"]
    waiting = causes.get(DATA, 0)
    launching = causes.get(LAUNCH, 0) + causes.get(PYTHON, 0)
    times = {
        "compute": run.step_ns - sum(causes.values()),
        "input": waiting,
        "launch": launching,
        "Python": sum(causes.values()) - waiting - launching,
    }
    if not run.has_steps:  # the trace then covers only from the first operator to the last
        times["Python"] += max(running_ns - run.step_ns, 0)
    total = max(sum(times.values()), 1)
    return {name: times[name] / total for name in sorted(times, key=lambda name: -times[name])}
