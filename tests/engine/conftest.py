import pytest

from aranya import _core

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]  # each needs those before it


@pytest.fixture(params=INSTRUCTION_SETS[: INSTRUCTION_SETS.index(_core.instruction_set()) + 1])
def instruction_set(request):
    before = _core.instruction_set()
    assert _core.use_instruction_set(request.param)
    yield
    _core.use_instruction_set(before)
