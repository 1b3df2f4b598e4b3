import pytest
from clusters import local_client


@pytest.fixture(scope="session")
def client():
    with local_client(3) as client:
        yield client
