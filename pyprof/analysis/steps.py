"""How long does each step take, and on what?"""

from __future__ import annotations

from pyprof.analysis.answer import Answer
from pyprof.analysis.run import Run


def steps(run: Run) -> Answer:
    time = run.measured_steps.time_ns
    facts = {**run.scope, "median_ns": time.median(), "deviation_ns": time.std()}
    return Answer(run.steps.drop(columns="worker"), facts, run.notes)
