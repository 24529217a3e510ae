"""Runs sharded_rank.py on local processes."""

from pathlib import Path

import kernstamp as ks
import pytest
from kinds import need_gpu

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("gloo", 4), ("nccl", 1)])
def test_each_rank_gets_its_own_result_and_every_error(python, tmp_path, backend, ranks):
    if backend == "nccl":
        need_gpu()
    torch.manual_seed(0)
    tables = {
        "large": torch.randn(900, 12) - 2,  # below the zeros of an empty bag
        "tiny": torch.randn(3, 5),
        "none": torch.zeros(0, 4),
        "packed": ks.quantize(torch.randn(20, 8), "u8_rowwise"),
        "half": torch.randn(11, 6).bfloat16(),
    }
    save_file(tables, tmp_path / "t.safetensors")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("sharded_rank.py")
    child = python(
        *torchrun,
        f"--nproc-per-node={ranks}",
        script,
        "t.safetensors",
        backend,
        GLOO_SOCKET_IFNAME="lo",
    )
    try:
        out, errors = child.communicate(timeout=240)
    finally:
        child.terminate()
    assert (child.returncode, out.count("rank passed")) == (0, ranks), errors
