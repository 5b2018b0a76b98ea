import pytest

from tests.support.environment import require_nsys


@pytest.fixture(params=["nsys", "embedded"])
def env(request):
    """Without nsys to be found, the embedded recorder takes over by itself."""
    return {"PYPROF_NSYS": str(require_nsys()) if request.param == "nsys" else "/no/nsys"}
