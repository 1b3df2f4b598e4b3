import pytest

from aranya import _core


@pytest.fixture(params=sorted({"baseline", _core.instruction_set()}))
def instruction_set(request):
    before = _core.instruction_set()
    assert _core.use_instruction_set(request.param)
    yield
    _core.use_instruction_set(before)
