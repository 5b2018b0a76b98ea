import pytest

from tests.cuda.device import require_device

pytest.register_assert_rewrite("tests.cuda.answer_key")


@pytest.fixture(scope="session")
def device():
    return require_device()
