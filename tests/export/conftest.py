import pytest
from databases import DIALECTS, database


@pytest.fixture(scope="package", params=DIALECTS)
def db(request):
    with database(request.param) as opened:
        yield opened
