import pytest
from kinds import need_gpu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    torch = need_gpu() if request.param == "cuda" else pytest.importorskip("torch")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def one_rank(monkeypatch):
    """This process is a group of its own."""
    dist = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
