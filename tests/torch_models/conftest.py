import pytest
from kinds import need_gpu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    torch = need_gpu() if request.param == "cuda" else pytest.importorskip("torch")
    torch.manual_seed(0)
    return request.param
