"""What bounds a script: Python, its input, launching, or compute."""

from __future__ import annotations

from pyprof.analysis.idle import DATA, LAUNCH, PYTHON, idle
from pyprof.analysis.run import Run

# On the CPU, an operator this short spends its time being called rather than computing.
_DISPATCH_NS = 50_000


def what_bounds(run: Run | None, running_ns: float) -> dict[str, float]:
    """Shares of the time, largest first. ``running_ns`` is the whole script's, without imports."""
    if run is None:
        return {"Python": 1.0}
    causes = idle(run).facts["causes"]
    waiting = causes.get(DATA, 0)
    launching = causes.get(LAUNCH, 0) + causes.get(PYTHON, 0)
    is_tiny = (run.measured.time_ns < _DISPATCH_NS) & (run.measured.phase != "data")
    dispatching = 0 if run.on_gpu else run.per_step(run.measured.time_ns[is_tiny].sum())
    times = {
        "compute": max(run.step_ns - sum(causes.values()) - dispatching, 0),
        "input": waiting,
        "launch": launching + dispatching,
        "Python": sum(causes.values()) - waiting - launching,
    }
    if not run.has_steps:  # the trace then covers only from the first operator to the last
        times["Python"] += max(running_ns - run.step_ns, 0)
    total = max(sum(times.values()), 1)
    return {name: times[name] / total for name in sorted(times, key=lambda name: -times[name])}
