"""How much does communication cost, and which rank holds the others up?"""

from __future__ import annotations

from dataclasses import asdict

import pandas as pd

from pyprof.analysis.base.answer import Answer
from pyprof.analysis.base.collectives import COLLECTIVES, communication_by_worker, find_straggler
from pyprof.analysis.base.gaps import GAPS
from pyprof.analysis.base.run import Run

AGGREGATES = (COLLECTIVES, GAPS)


def ranks(run: Run) -> Answer:
    run.prepare(*AGGREGATES)
    rows, straggler = communication_by_worker(run), find_straggler(run)
    facts = {**run.scope, "straggler": straggler and asdict(straggler)}
    notes = [*run.notes, *_notes(rows, run.get(COLLECTIVES))]
    return Answer(rows.reset_index(drop=True), facts, notes)


def _notes(rows: pd.DataFrame, sent: pd.DataFrame) -> list[str]:
    if sent.empty:
        return ["The trace has no communication."]
    notes = []
    if len(rows) == 1:
        notes.append(
            "Finding a straggler takes every rank's trace. Pass them all, or their folder."
        )
    elif rows.waited_for_ns.isna().all():
        notes.append("The ranks' collectives could not be matched. Record the same steps on all.")
    if sent["size"].isna().all():
        notes.append("Bandwidth needs the collectives' sizes. `pyprof run` records them.")
    return notes
