"""With capture on, a program gives the same values, devices and exceptions as without."""

import pytest
import torch

from pyprof.markers import Kind
from pyprof.nvtx_patch import session
from tests.capture.memory_sink import MemorySink, capturing
from tests.capture.scenarios import SCENARIOS

pytestmark = pytest.mark.filterwarnings("ignore")


def outcome(scenario):
    torch.manual_seed(0)
    return comparable(scenario())


def comparable(value):
    if isinstance(value, torch.Tensor):
        return value.tolist(), value.dtype, value.device, value.requires_grad
    if isinstance(value, (list, tuple)):
        return [comparable(item) for item in value]
    return value


def case(scenario):
    is_slow = scenario.__name__.startswith(("compile_", "export"))
    is_slow &= scenario.__name__ not in ("compile_whole_graph", "compile_with_a_graph_break")
    return pytest.param(scenario, id=scenario.__name__, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("scenario", [case(scenario) for scenario in SCENARIOS])
def test_same_outcome(scenario):
    expected = outcome(scenario)
    # The two profilers compete for the GPU, which the user is told.
    with capturing(expected_warnings=int(scenario.__name__ == "the_users_own_profiler")) as sink:
        actual = outcome(scenario)
    assert actual == expected
    assert sink.of(Kind.OP)


def test_init_inside_a_device_block():
    sink = MemorySink()
    with torch.device("meta"):
        session.start(sink)
        inside = torch.ones(1)
    after = torch.zeros(1)
    assert (inside.device.type, after.device.type) == ("meta", "cpu")
    assert sink.names(Kind.OP) == ["ones", "zeros"]


def test_init_after_set_default_device():
    torch.set_default_device("meta")
    try:
        with capturing() as sink:
            inside = torch.ones(1)
            torch.set_default_device(None)
            after = torch.zeros(1)
    finally:
        torch.set_default_device(None)
    assert (inside.device.type, after.device.type) == ("meta", "cpu")
    assert sink.names(Kind.OP) == ["ones", "zeros"]


def test_init_inside_the_users_profiler():
    with torch.profiler.profile() as profile, capturing() as sink:
        torch.ones(1, requires_grad=True).sin().backward()
    assert "SinBackward0" in {event.name for event in profile.events()} & {*sink.names(Kind.NODE)}


def test_the_fused_inference_kernel_is_marked():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with capturing() as sink, torch.no_grad():
        layer(torch.ones(2, 3, 8))
    assert sink.op("_transformer_encoder_layer_fwd").layer == "TransformerEncoderLayer"
