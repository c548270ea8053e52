import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The float64 references crawl when BLAS threads compete with other tests for the cores."""
    with threadpool_limits(1):
        yield
