"""What `pyprof time`, `memory`, `analysis` and `bottleneck` print."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from pyprof.analysis.answer import Answer, plain
from pyprof.analysis.layer_tree import as_tree, folded_names
from pyprof.report.answers import short_path
from pyprof.report.grid import Heading, grid, paragraph
from pyprof.report.units import duration, number, percent, size

_MOST_ROWS = 25
_TOP_ROWS = 15
_BOUNDS = {
    "compute": "Operators fill the time. See `pyprof top` and `pyprof roofline` on a `pyprof run`.",
    "input": "It waits for its DataLoader. Add workers, or make the data set cheaper.",
    "launch": "It runs many small operators. Use larger batches, or torch.compile.",
    "Python": "The time goes to Python outside torch. See the functions above.",
}


def _by_layer(rows: pd.DataFrame, columns: dict[str, str], show: Callable[[Any], str]) -> str:
    """A tree with repeated blocks folded, of the rows with the largest totals."""
    layers = rows.layer.astype(object).fillna("(no layer)")
    # Without the layers' classes, only blocks with sublayers can be told to be alike.
    folded = layers.map(folded_names({layer: layer for layer in layers}))
    sums = rows[list(columns)].astype(float).groupby(folded.to_numpy()).sum()
    tree = as_tree(sums.assign(time_ns=sums.sum(axis=1)), None)
    shown = tree[tree.index.isin(tree.time_ns.nlargest(_MOST_ROWS).index)]
    return grid(
        [Heading("layer", "text"), *map(Heading, (*columns.values(), "total"))],
        (
            [
                "  " * row["depth"] + str(name).rpartition(".")[2],
                *(show(row[c]) for c in (*columns, "time_ns")),
            ]
            for name, row in zip(shown.index, plain(shown), strict=True)
        ),
    )


def time_breakdown(times: Answer, measured: dict[str, Any]) -> str:
    facts = times.facts
    parts = ("forward", "backward", "optimizer", "remainder")
    total = [(part, facts[f"{part}_ns"]) for part in parts] + [("step", facts["step_ns"])]
    sums = grid(
        [Heading("", "text"), Heading("time"), Heading("share")],
        ([name, duration(time), percent(time / facts["step_ns"])] for name, time in total),
    )
    head = (
        f"One step at batch size {measured['batch_size']}, in {facts['clock'].upper()} time. "
        f"Unrecorded, a step takes {duration(measured['step_ms'] * 1e6)}."
    )
    layers = _by_layer(times.rows, {"forward_ns": "forward", "backward_ns": "backward"}, duration)
    return "\n\n".join([head, sums, layers])


def memory_breakdown(kept: Answer, measured: dict[str, Any]) -> str:
    facts, weights = (
        kept.facts,
        pd.DataFrame(measured["weights"], columns=["layer", "bytes", "gradient_bytes"]),
    )
    state = pd.DataFrame(facts["optimizer_by_layer"].items(), columns=["layer", "state"])
    parts = [weights, state, kept.rows.rename(columns={"bytes": "kept"})]
    columns = {
        "bytes": "weights",
        "gradient_bytes": "gradients",
        "state": "optimizer",
        "kept": "activations",
    }
    rows = pd.concat([part for part in parts if len(part)] or parts).reindex(
        columns=["layer", *columns]
    )
    totals = [(name, rows[column].sum()) for column, name in columns.items()]
    totals += [("buffers", facts["buffer_bytes"]), ("peak", facts["peak_bytes"])]
    head = (
        f"One step at batch size {measured['batch_size']}, on {facts['location']}. The peak also "
        "holds workspace, and not all of the rest at once."
    )
    sums = grid([Heading("", "text"), Heading("size")], ([n, size(amount)] for n, amount in totals))
    return "\n\n".join([paragraph(head), sums, _by_layer(rows, columns, size)])


def analysis_lines(state: dict[str, Any]) -> Iterator[str]:
    for name, part in state.items():
        if isinstance(part, dict) and "analysisError" in part:
            yield paragraph(part["analysisError"]["errorMessage"], f"{name}: ")
    if "runTimeMs" in (part := state["throughput"]):
        errors = part["fitError"]
        yield paragraph(
            f"{number(part['samplesPerSecond'])} samples/s, and at most "
            f"{number(part['predictedMaxSamplesPerSecond'])} with a larger batch. The largest batch "
            f"that fits {size(part['memoryLimitBytes'])} is {number(part['largestBatchSize'])}. "
            f"The fit is off by up to {percent(errors['runTime'])} in time and "
            f"{percent(errors['peakUsage'])} in memory.",
            "throughput: ",
        )
    if predictions := state["habitat"].get("predictions"):
        listed = ", ".join(
            f"{p['deviceName']} {duration((p['runtimeMs'] or 0) * 1e6)}" for p in predictions
        )
        yield paragraph(f"{listed}.", f"other GPUs ({predictions[0]['kind']}): ", "  ")
    if "totalConsumption" in (part := state["energy"]):
        lacking = "".join(f" Not counted: {c['reason']}." for c in part["missingComponents"])
        yield paragraph(f"{part['totalConsumption']:.3g} J a step.{lacking}", "energy: ")
    if "scaling" in (part := state["ddp"]):
        gains = ", ".join(f"{row['speedup']:.2f}x on {row['ngpus']}" for row in part["scaling"])
        buckets = f"{len(part['bucketSizes'])} buckets"
        yield paragraph(
            f"{buckets}; at {part['linkGBps']:g} GB/s, expect {gains} devices.", "ddp: "
        )


def python_functions(functions: list[dict[str, Any]]) -> str:
    headings = [*map(Heading, ("own time", "with callees", "calls"))]
    return grid(
        [*headings, Heading("function", "text"), Heading("defined at", "path")],
        (
            [
                *(duration(row["own_ns"]), duration(row["total_ns"]), number(row["calls"])),
                *(row["function"], short_path(row["place"])),
            ]
            for row in functions[:_TOP_ROWS]
        ),
    )


def operators(ops: pd.DataFrame, column: str) -> str:
    totals = (
        ops.groupby("op", observed=True)[column].agg(["sum", "size"]).nlargest(_TOP_ROWS, "sum")
    )
    return grid(
        [Heading("own time"), Heading("share"), Heading("calls"), Heading("operator", "text")],
        (
            [duration(time), percent(time / max(ops[column].sum(), 1)), number(calls), str(name)]
            for name, time, calls in totals.itertuples()
        ),
    )


def verdict(shares: dict[str, float]) -> str:
    bound = next(iter(shares))
    split = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return "\n".join(
        [
            paragraph(f"Verdict: {bound}-bound. {_BOUNDS[bound]}"),
            paragraph(f"Time: {split}. cProfile slows Python and launches, but not operators."),
        ]
    )
