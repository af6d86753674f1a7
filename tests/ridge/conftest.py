import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """BLAS threads wait for each other by spinning, which is ruinous when tests share the cores."""
    with threadpool_limits(1):
        yield
