"""Rules about several ranks."""

from __future__ import annotations

from pyprof.analysis.advice.finding import NOTABLE_SHARE, Finding, main_place, milliseconds
from pyprof.analysis.base.collectives import COLLECTIVES, find_straggler
from pyprof.analysis.base.gaps import GAPS
from pyprof.analysis.base.run import Run
from pyprof.analysis.base.totals import WORK

AGGREGATES = (WORK, GAPS, COLLECTIVES)


def straggler(run: Run) -> Finding | None:
    found = find_straggler(run)
    if found is None:
        return None
    return Finding(
        "straggler",
        f"Rank {found.rank} holds up the others",
        min(found.waited_for_ns, run.step_ns),
        f"It arrives last at {found.last_share:.0%} of the collectives, and the others wait "
        f"{milliseconds(found.waited_for_ns)} a step. Its extra time is {found.cause}.",
        found.place,
        "Move work that only this rank does out of the loop, and give all ranks batches of like size.",
    )


def exposed_communication(run: Run) -> Finding | None:
    """Waiting for a straggler looks like communication, and is left to that rule."""
    by_worker = run.measured_steps.groupby("worker").communication_ns.mean()
    exposed = by_worker.min() if find_straggler(run) else by_worker.mean()
    if not exposed or exposed < NOTABLE_SHARE * run.step_ns:
        return None
    return Finding(
        "communication",
        "Overlap communication with compute",
        min(exposed, run.measured_steps.compute_ns.mean()),
        f"For {milliseconds(exposed)} a step, {exposed / run.step_ns:.0%} of it, only collectives run.",
        main_place(run.work[run.work.is_communication]),
        "Use async_op=True or FSDP's prefetching, no_sync() while accumulating gradients, and "
        "bfloat16 on the wire.",
    )
