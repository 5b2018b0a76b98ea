"""`pyprof run` on each way to train, with both recorders.

To add a style, give it a function in programs/train.py and a row in STYLES.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import pyprof
from tests.cuda import answer_key
from tests.cuda.answer_key import Product, resnet18, transformer
from tests.cuda.programs import sizes

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Style:
    products: list[Product]
    dtype: str
    ranks: int = 1


STYLES = {
    "float32": Style(transformer(), "float32"),
    "bfloat16": Style(transformer(), "bfloat16"),
    "scaler": Style(transformer(), "float16"),
    "checkpoint": Style(transformer(checkpointed=True), "bfloat16"),
    "resnet": Style(resnet18(), "float32"),
    "ddp": Style(transformer(), "bfloat16", ranks=2),
}
# Only the embedded recorder hears from the allocator, so only its peak can be exact.
RECORDERS = {"nsys": [], "embedded": ["--memory"]}


@dataclass(frozen=True)
class Job:
    style: Style
    folder: Path
    trace: pyprof.Trace


@pytest.fixture(scope="module")
def recorded(device, tmp_path_factory):
    """Runs each style once for each recorder, however many tests ask."""
    jobs = {}

    def record(name, recorder):
        style = STYLES[name]
        if style.ranks > device.gpus:
            pytest.skip(f"needs {style.ranks} GPUs")
        if (name, recorder) not in jobs:
            folder = tmp_path_factory.mktemp(f"{name}-{recorder}")
            program = [answer_key.PROGRAMS / "train.py", name]
            if style.ranks > 1:
                launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
                program = ["-m", *launcher, f"--nproc-per-node={style.ranks}", *program]
            options = ["--recorder", recorder, *RECORDERS[recorder], "-o", "out"]
            device.succeed("pyprof", "run", *options, *program, cwd=folder)
            jobs[name, recorder] = Job(style, folder, pyprof.load(folder / "out"))
        return jobs[name, recorder]

    return record


@pytest.fixture(params=[(name, how) for name in STYLES for how in RECORDERS], ids="-".join)
def job(request, recorded):
    return recorded(*request.param)


def test_each_matmul_matches_its_grid(device, job):
    if not device.is_simulated:
        pytest.skip("a GPU's grids say nothing of FLOPs")
    style = job.style
    answer_key.assert_each_matmul_matches_its_grid(job.trace.kernels, style.products, style.ranks)


def test_flops_follow_from_the_layers(job):
    style = job.style
    answer_key.assert_flops_follow_from_the_layers(job.trace.kernels, style.products, style.ranks)


def test_matmuls_have_the_dtype_that_they_compute_in(job):
    matmuls = job.trace.kernels.query("category == 'gemm'")
    dtypes = {dtype for text in matmuls.input_dtypes for dtype in json.loads(text)}
    assert dtypes == {job.style.dtype}


def test_backward_is_launched_by_another_thread(job):
    """Which sets CUDA apart from the CPU, and is what the labels above had to cross."""
    matmuls = job.trace.kernels.query("category == 'gemm'")
    threads = {phase: set(own.tid) for phase, own in matmuls.groupby("phase", observed=True)}
    assert threads["forward"].isdisjoint(threads["backward"])


def test_each_step_of_each_rank_has_its_update(job):
    every = [(rank, step) for rank in range(job.style.ranks) for step in range(sizes.STEPS)]
    assert sorted(zip(job.trace.steps["rank"], job.trace.steps.step, strict=True)) == every
    kernels = job.trace.kernels
    updates = kernels[kernels.kernel_name.str.contains("FusedAdam|PointwiseOpScalarList")]
    assert set(updates.phase) == {"optimizer"}
    assert set(zip(updates["rank"], updates.step, strict=True)) == set(every)


@pytest.mark.parametrize("name", STYLES)
def test_the_embedded_recorders_peak_is_the_allocators(recorded, name):
    job = recorded(name, "embedded")
    for rank in range(job.style.ranks):
        facts = pyprof.load(job.folder / "out", ranks=rank).memory_at_peak().attrs
        theirs = int((job.folder / f"peak-{rank}.txt").read_text())
        assert (facts["location"], facts["peak_bytes"]) == (f"cuda:{rank}", theirs)


@pytest.mark.parametrize("recorder", RECORDERS)
def test_ddp_reduces_gradients_in_each_backward_pass(recorded, recorder):
    kernels = recorded("ddp", recorder).trace.kernels
    reductions = kernels[kernels.kernel_name.str.contains("AllReduce") & kernels.step.notna()]
    found = reductions[["rank", "step", "phase", "category"]].itertuples(index=False, name=None)
    assert set(found) == {
        (rank, step, "backward", "communication")
        for rank in range(2)
        for step in range(sizes.STEPS)
    }
