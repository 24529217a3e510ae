import pytest
from kinds import CPU_KINDS, GPU_KINDS, kind_named


@pytest.fixture(params=CPU_KINDS + GPU_KINDS)
def kind(request):
    return kind_named(request.param)
