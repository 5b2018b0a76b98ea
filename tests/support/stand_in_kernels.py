"""Turning a CPU recording's stand-in marks into launches and kernels, as CUDA would have them."""

import json

from tests.support.exports import GEMM, Export

AUTOGRAD_TID_OFFSET = 1_000_000


def add_kernels(path):
    """Returns each kernel's truth in launch order. Backward moves to a thread of its own."""
    export = Export(path, schema="")
    db = export.db
    messages = "NVTX_EVENTS join StringIds on id = textId"
    calls = f"""select start, end, globalTid from {messages} where value like '%"k":"backward"%'"""
    for start, end, thread in db.execute(f"{calls} order by start").fetchall():
        db.execute(
            "update NVTX_EVENTS set globalTid = globalTid + ? "
            "where globalTid = ? and start > ? and start < ?",
            (AUTOGRAD_TID_OFFSET, thread, start, end),
        )
    marks = f"""select start, globalTid, value from {messages} where value like '{{"size"%'"""
    truths = []
    for start, thread, text in db.execute(f"{marks} order by start").fetchall():
        export.launch(start, GEMM, 1000, tid=thread & 0xFFFFFF, pid=thread >> 24 & 0xFFFFFF)
        truths.append(json.loads(text))
    export.save()
    return truths
