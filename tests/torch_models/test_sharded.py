"""Runs sharded_rank.py and sharded_training_rank.py on local processes."""

from pathlib import Path

import kernstamp as ks
import pytest
from kinds import need_gpu

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
import kernstamp.torch as kt  # noqa: E402

HERE = Path(__file__).parent
WORLDS = [("gloo", 2), ("gloo", 4), ("nccl", 1)]


@pytest.fixture
def torchrun(python):
    def run(ranks, *words):
        options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        child = python("-m", "torch.distributed.run", *options, *words, GLOO_SOCKET_IFNAME="lo")
        try:
            out, errors = child.communicate(timeout=240)
        finally:
            child.terminate()
        assert child.returncode == 0, errors
        return out

    return run


@pytest.mark.parametrize(("backend", "ranks"), WORLDS)
def test_each_rank_gets_its_own_result_and_every_error(torchrun, tmp_path, backend, ranks):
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
    out = torchrun(ranks, HERE / "sharded_rank.py", "t.safetensors", backend)
    assert out.count("rank passed") == ranks


@pytest.mark.parametrize(("backend", "ranks"), WORLDS)
def test_ranks_train_as_one_process_does_and_resume(torchrun, tmp_path, backend, ranks):
    if backend == "nccl":
        need_gpu()
    assert torchrun(ranks, HERE / "sharded_training_rank.py", backend).count("rank passed") == ranks
    # Of two ranks, one was killed while it saved into this folder.
    kt.export_tables(tmp_path / "kept", tmp_path / "kept.safetensors")
    kept = ks.load_tables(tmp_path / "kept.safetensors")
    for name, wanted in torch.load(tmp_path / "kept.pt").items():
        assert kept[name].table.tolist() == wanted.tolist()


def test_the_example_learns_over_gloo_and_resumes_on_fewer_ranks(torchrun, tmp_path):
    script = HERE.parents[1] / "examples/sharded/learn.py"
    first, second = (torchrun(ranks, script).split() for ranks in (2, 1))
    assert (first[1], second[1]) == ("100:", "200:")
    assert float(second[-1]) < float(first[-1]) < 0.5  # Guessing gives 0.69.
    assert ks.load_tables(tmp_path / "tables.safetensors")["items"].format == "u8_rowwise"
