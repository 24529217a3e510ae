"""Where the tables go, and how they are read."""

import random

import kernstamp as ks
import pytest
from lib import dlrm

torch = pytest.importorskip("torch")
from kernstamp.torch import _placement as placement  # noqa: E402
from kernstamp.torch._checkpoint import Checkpoint  # noqa: E402


@pytest.mark.parametrize("seed", range(20))
def test_every_row_is_held_once_and_no_rank_holds_too_much(seed):
    draw = random.Random(seed)
    ranks = draw.choice([1, 2, 3, 8, 64])
    tables = [
        placement.Demand(
            int(10 ** draw.uniform(-1, 10)) // 100, draw.choice([20, 512]), draw.randrange(9)
        )
        for _ in range(draw.randrange(1, 40))
    ]
    shards = placement.place(tables, ranks, None)
    for number, table in enumerate(tables):
        end = 0
        for first, rows in sorted((s.first_row, s.rows) for s in shards if s.table == number):
            assert (first, rows > 0) == (end, True)
            end += rows
        assert end == table.rows
    for rank in range(ranks):
        held = sum(s.rows * tables[s.table].row_bytes for s in shards if s.rank == rank)
        assert held <= 1.25 * sum(table.size for table in tables) / ranks + 512


def test_tables_stay_whole_where_they_fit_and_busy_ones_are_kept_apart():
    tables = [placement.Demand(10, 4, load) for load in (9, 1, 9, 1)]
    ranks = {shard.table: shard.rank for shard in placement.place(tables, 2, 1000)}
    assert (ranks[0] != ranks[2], ranks[1] != ranks[3]) == (True, True)
    large = [
        placement.Demand(rows, 512, bag)
        for rows, bag in zip(dlrm.ROWS, dlrm.BAG_SIZES, strict=True)
    ]
    assert len(placement.place(large, 8, 80 << 30)) == 26
    assert len(placement.place(large, 8, 16 << 30)) < 26 + 2 * 5
    with pytest.raises(ks.Error, match="2 ranks of 79 cannot hold"):
        placement.place(tables, 2, 79)


def test_rows_are_read_as_the_safetensors_library_wrote_them(tmp_path):
    save = pytest.importorskip("safetensors.torch").save_file
    tensors = {"a": torch.randn(9, 3), "b": torch.randn(7, 5).bfloat16(), "v": torch.zeros(3)}
    save(tensors, path := tmp_path / "t.safetensors", {"by": "a test"})
    file = Checkpoint(path)
    for name in "ab":
        assert torch.equal(
            file.read(file.find(name), 2, 4, torch.device("cpu")), tensors[name][2:6]
        )
    for name, message in {"v": "must be a matrix", "c": "unknown tensor 'c'"}.items():
        with pytest.raises(ks.Error, match=message):
            file.find(name)
    whole = path.read_bytes()
    for data, message in (
        (whole[:-1], "cut short"),
        (whole[:20], "not a safetensors"),
        (b"", "not a"),
    ):
        path.write_bytes(data)
        with pytest.raises(ks.Error, match=message):
            Checkpoint(path).find("b")
