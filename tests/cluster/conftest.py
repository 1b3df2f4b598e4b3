import dask
import pytest
from clusters import local_client


@pytest.fixture(scope="session")
def client():
    with local_client(3) as client:
        yield client


@pytest.fixture
def rows_stay():
    """Treats a small table as one too large to copy to each worker."""
    with dask.config.set({"aranya.copy-limit": 0}):
        yield
