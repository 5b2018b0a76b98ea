"""Steps, from each kind of evidence."""

import pytest

from pyprof.errors import UsageError
from tests.support.exports import values


def update(export, start, optimizer=0):
    attrs = {"action": "step", "optimizer": optimizer}
    export.marker(start, start + 10, "optimizer", "SGD", attrs=attrs)


def model_call(export, start):
    export.marker(start, start + 20, "module", "Net")
    export.launch(start + 5)


def test_set_up_comes_before_step_zero_and_evaluation_after_training(export):
    export.launch(5)
    for start in (100, 200):
        model_call(export, start)
        update(export, start + 50)
    for start in (300, 400):
        model_call(export, start)
    trace = export.load()
    assert values(trace.kernels.step) == [None, 0, 1, 2, 3]
    assert values(trace.steps.kind) == ["training"] * 2 + ["inference"] * 2


@pytest.mark.parametrize(
    ("order", "steps"),
    [
        ("AAAB", "0000"),
        ("ABAB", "0011"),
        ("AABAAB", "000111"),
        ("AB", "00"),
        ("AABB", "0123"),
        ("AAA", "012"),
    ],
)
def test_optimizers_that_take_turns_share_a_step(export, order, steps):
    for position, optimizer in enumerate(order):
        model_call(export, 100 * position)
        update(export, 100 * position + 50, "AB".index(optimizer))
    assert values(export.load().kernels.step) == list(map(int, steps))


def test_optimizers_with_one_role_are_one_optimizer(export):
    for position in range(3):
        model_call(export, 100 * position)
        attrs = {"action": "step", "optimizer": position, "role": 0}
        export.marker(100 * position + 50, 100 * position + 60, "optimizer", "SGD", attrs=attrs)
    assert values(export.load().kernels.step) == [0, 1, 2]


@pytest.mark.parametrize(
    ("contents", "kind", "edges"),
    [
        ({"updates": [0], "backward": True}, "training", [(100, 160), (300, 420), (420, 520)]),
        ({"models": ["Net"]}, "inference", [(100, 200), (400, 500), (500, 520)]),
    ],
)
def test_a_graphs_replays_are_steps_and_its_capture_is_in_none(export, contents, kind, edges):
    export.marker(200, 300, "window", attrs={"graph": True})
    for start in (100, 210):
        export.marker(start, start + 20, "module", "Net")
        if kind == "training":
            update(export, start + 50)
    for start in (400, 500):
        export.marker(start, start + 20, "replay", "replay", attrs=contents)
        export.launch(start + 5)
    trace = export.load()
    assert list(zip(trace.steps.start_ns, trace.steps.end_ns, strict=True)) == edges
    assert (set(trace.steps.kind), values(trace.kernels.step)) == ({kind}, [1, 2])


@pytest.mark.parametrize("wrong", [None, "text", -1, 2**70, [[]], {"a": 1}])
def test_malformed_counts_and_replays_are_passed_over(export, wrong):
    export.marker(0, 300, "window")
    names = ("source", "steps", "closing", "model", "replaces", "updates", "backward", "models")
    export.marker(10, 20, "replay", "replay", attrs=dict.fromkeys(names, wrong))
    export.marker(290, None, "edge", "end", attrs=dict.fromkeys(names, wrong))
    for start in (100, 200):
        model_call(export, start)
        update(export, start + 50)
    assert values(export.load().kernels.step) == [0, 1]


def test_without_an_optimizer_backward_calls_end_steps(export):
    for start in (0, 100):
        model_call(export, start)
        export.marker(start + 30, start + 60, "backward", seq=1)
    trace = export.load()
    assert values(trace.kernels.step) == [0, 1]
    assert set(trace.steps.source) == {"backward calls"}


def test_an_inference_step_includes_the_wait_for_its_batch(export):
    for start in (0, 100):
        export.marker(start, start + 30, "data")
        model_call(export, start + 40)
    export.marker(200, 201, "data")
    assert values(export.load().steps.start_ns) == [0, 100]


def test_a_range_that_the_user_names(export):
    for number in range(3):
        export.range(100 * number, 100 * number + 50, f"Batch {number}")
        export.launch(100 * number + 10)
    export.launch(280)
    assert values(export.load(step_range="Batch *").kernels.step) == [0, 1, 2, None]
    with pytest.raises(UsageError, match="Batch 0"):
        export.load(step_range="iteration")


@pytest.mark.parametrize(
    ("calls", "kinds"), [("TTEETT", "ttiitt"), ("ETTT", "ittt"), ("ETETET", "ttt")]
)
def test_evaluation_between_epochs_is_not_part_of_a_training_step(export, calls, kinds):
    for position, call in enumerate(calls):
        start = 100 * position
        export.marker(start, start + 5, "data")
        model_call(export, start + 10)
        export.marker(start + 12, start + 18, "op", "linear", seq=position if call == "T" else None)
        if call == "T":
            update(export, start + 50)
    trace = export.load()
    assert "".join(kind[0] for kind in trace.steps.kind) == kinds
    assert values(trace.kernels.step) == [n * len(kinds) // len(calls) for n in range(len(calls))]
