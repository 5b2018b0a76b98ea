"""The main job with real kernels."""

import pytest

import pyprof
from tests.support.environment import ROOT, record

pytestmark = pytest.mark.gpu


def test_the_example_is_attributed(nsys, tmp_path):
    path, _ = record(ROOT / "examples/train_gpt.py", tmp_path / "report", trace="cuda,nvtx")
    kernels = pyprof.load(path).kernels
    assert kernels[kernels.op.notna()].duration_ns.sum() > 0.99 * kernels.duration_ns.sum()
    head = kernels[(kernels.layer == "GPT.head") & (kernels.step == 3)]
    forward = 2 * (16 * 64) * 128 * 512
    by_phase = head.groupby("phase", observed=True).flops.sum().to_dict()
    assert by_phase == {"forward": forward, "backward": 2 * forward}
