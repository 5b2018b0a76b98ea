"""Operators in other Python threads, outside any module."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.stacks.tables import cells

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="older torch.profiler may record the starting thread alone"
)


def work(size):
    torch.ones(size).sin()
    return threading.get_native_id()


def sines(ops):
    found = ops[ops.op == "sin"]
    return list(zip(found.tid, cells(found.input_shapes), strict=True))


def test_a_thread_that_overrides_run_is_marked(recorded):
    class Worker(threading.Thread):
        def run(self):
            work(3)

    with recorded() as run:
        worker = Worker()
        worker.start()
        worker.join()
    assert sines(run.ops) == [(worker.native_id, [[3]])]


def test_a_pool_from_before_the_window_is_marked_and_keeps_no_mode(recorded):
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(work, 2).result()
        with recorded() as run:
            pool.submit(work, 3).result()
            # The task's marking ends after its result is set.
            pool.submit(int).result()
        assert pool.submit(torch._C._len_torch_function_stack).result() == 0
    assert sines(run.ops) == [(thread, [[3]])]
