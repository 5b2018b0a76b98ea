import contextlib
import gc
import itertools
import types
import warnings

import pytest

import pyprof


@pytest.fixture
def recorded(tmp_path):
    """Record a block, with no warning from capture. Afterwards, its value has `trace` and `ops`."""
    numbers = itertools.count()

    @contextlib.contextmanager
    def record(**window):
        path, result = tmp_path / f"trace{next(numbers)}.json", types.SimpleNamespace()
        with warnings.catch_warnings():
            warnings.filterwarnings("always", "pyprof:")
            with warnings.catch_warnings(record=True) as caught, pyprof.record(path, **window):
                yield result
        assert [str(w.message) for w in caught if str(w.message).startswith("pyprof:")] == []
        result.trace = pyprof.load(path)
        result.ops = result.trace.ops

    # Each capture starts by scanning the heap, which is mostly pytest's and torch's own.
    gc.freeze()
    yield record
    pyprof.shutdown()
    gc.unfreeze()
