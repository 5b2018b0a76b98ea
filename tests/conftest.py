"""Fixtures for the two things that a checkout may lack: nsys and the real GPU traces."""

import pytest
from hypothesis import settings

from tests.support import environment
from tests.support.exports import Export

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    return environment.require_shared()


@pytest.fixture(scope="session")
def traces(shared):
    return shared / "traces"


@pytest.fixture(scope="session")
def nsys():
    return environment.require_nsys()


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path / "trace.sqlite")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
