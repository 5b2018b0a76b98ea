import gc

import pytest

import pyprof


@pytest.fixture(autouse=True)
def _no_capture_outlives_its_test():
    # Each capture starts by scanning the heap, which is mostly pytest's and torch's own.
    gc.freeze()
    yield
    pyprof.shutdown()
    gc.unfreeze()
