"""The hooks that capture had to do without, as rows of the diagnostics table."""

import pytest

from tests.support.exports import oddities, values


def load_with(export, *lost_by_process):
    for pid, lost in enumerate(lost_by_process, 1):
        for time in (1, 2):  # a process may describe itself more than once
            export.marker(time, None, "process", pid=pid, attrs={"lost_hooks": lost})
        export.launch(10, pid=pid)
    return export.load()


def lost_hooks(trace):
    rows = trace.diagnostics[trace.diagnostics.kind == "hook_unavailable"]
    return dict(zip(values(rows.subject), rows["count"], strict=True))


def test_each_hook_is_counted_once_for_each_process_that_lost_it(export):
    loaders = {"loaders": "_BaseDataLoaderIter"}
    trace = load_with(export, {**loaders, "backward": "torch._C._ImperativeEngine"}, loaders, {})
    assert lost_hooks(trace) == {
        "backward: torch._C._ImperativeEngine": 1,
        "loaders: _BaseDataLoaderIter": 2,
    }
    assert "pyprof doctor" in " ".join(trace.diagnostics.message)
    assert "unreadable_marker" not in oddities(trace)


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ("text", {}),
        (7, {}),
        ([["hook", "name"]], {}),
        ({"a": None, "b": {"c": "d"}, "hook": "name"}, {"hook: name": 1}),
    ],
)
def test_what_is_malformed_is_left_out_and_counted(export, lost, expected):
    trace = load_with(export, lost)
    assert lost_hooks(trace) == expected
    assert oddities(trace)["unreadable_marker"] == 1
    assert len(trace.kernels) == 1


def test_names_are_cut_short_and_lose_their_control_characters(export):
    trace = load_with(export, {"\x1b[2J\n\ud800": "x" * 5000})
    assert lost_hooks(trace) == {"?[2J??: " + "x" * 200: 1}


def test_a_flood_of_hooks_is_cut_off(export):
    trace = load_with(export, {str(number): "x" for number in range(1000)})
    assert len(lost_hooks(trace)) == 100
    assert "unreadable_marker" in oddities(trace)
