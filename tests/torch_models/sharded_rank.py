"""One rank of test_sharded.py. It prints a line once all of its checks have passed."""

import datetime
import os
import sys
from unittest import mock

import kernstamp as ks
import pytest
import torch
import torch.distributed as dist
from kernstamp.torch import ShardedEmbeddingBags, ShardedTable
from safetensors.torch import load_file

PATH, BACKEND = sys.argv[1:]
dist.init_process_group(BACKEND, timeout=datetime.timedelta(seconds=60))
RANK, RANKS = dist.get_rank(), dist.get_world_size()
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"
STORED = load_file(PATH)
torch.manual_seed(RANK)


def tables(mode):
    return [
        ShardedTable("large", mode=mode, padding_idx=-1),
        ShardedTable("tiny", mode=mode, padding_idx=0, lookups=9),
        ShardedTable("none"),
        ShardedTable("packed", mode="mean", format="u8_rowwise"),
        ShardedTable("half"),
    ]


def batch(specs, samples):
    rows = torch.tensor([len(STORED[spec.name]) for spec in specs]).repeat_interleave(samples)
    lengths = torch.randint(5, rows.shape) * (rows > 0)
    limits = rows.repeat_interleave(lengths)
    indices = torch.where(
        torch.rand(limits.shape) < 0.2, limits - 1, torch.randint(1 << 30, limits.shape) % limits
    )
    return indices, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def alone(specs, indices, offsets, weights):
    """In this process and in float64, by torch."""
    samples, results = (len(offsets) - 1) // len(specs), []
    for number, spec in enumerate(specs):
        table = STORED[spec.name]
        table = (ks.dequantize(table, spec.format) if spec.format else table).double()
        own = offsets[number * samples : (number + 1) * samples + 1]
        results.append(table.new_zeros(samples, table.shape[1]))
        for bag in range(samples):
            kept = torch.arange(own[bag], own[bag + 1])
            if spec.padding_idx is not None:
                kept = kept[indices[kept] != spec.padding_idx % len(table)]
            rows = table[indices[kept]] * (1 if weights is None else weights[kept, None])
            if len(kept):
                results[-1][bag] = {"sum": rows.sum, "mean": rows.mean, "max": rows.amax}[
                    spec.mode
                ](0)
    return torch.cat(results, 1).float()


def call(module, *tensors):
    return module(*(each if each is None else each.to(DEVICE) for each in tensors)).cpu()


def check_results():
    for mode in ("sum", "mean", "max"):
        module = ShardedEmbeddingBags(PATH, specs := tables(mode))
        assert sum(shard.table == 0 for shard in module.shards) == RANKS
        for samples in (40, 7 * RANK, 3 * (RANK == 0), 0):
            indices, offsets = batch(specs, samples)
            weights = (
                torch.randn(len(indices)) if mode != "max" and (RANK + samples) % 2 == 0 else None
            )
            if RANK == 1:
                indices, offsets = indices.int(), offsets.int()
            torch.testing.assert_close(
                call(module, indices, offsets, weights), alone(specs, indices, offsets, weights)
            )


def check_traffic():
    """The formula of docs/torch.md. With one table, some ranks hold nothing."""
    for specs in ([ShardedTable("half")], [ShardedTable("half")] * 30):
        module = ShardedEmbeddingBags(PATH, specs, max_bytes=1 << 30)
        indices, offsets = (
            torch.randint(11, (len(specs) * 8 * 3,)),
            torch.arange(len(specs) * 8 + 1) * 3,
        )
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy:
            torch.testing.assert_close(
                call(module, indices, offsets), alone(specs, indices, offsets, None)
            )
        sent = sum(
            (sum(c.args[3]) - c.args[3][RANK]) * c.args[1].element_size() for c in spy.mock_calls
        )
        own = sum(shard.rank == RANK for shard in module.shards)
        expected = 8 * 4 * ((len(specs) - own) * (1 + 3) + (RANKS - 1) * own * 6) + 36 * (RANKS - 1)
        assert (spy.call_count, sent, module.bytes_sent) == (3, expected, expected)


def check_errors():
    last = RANK == RANKS - 1
    with pytest.raises(ks.Error, match=f"rank {RANKS - 1}: FileNotFoundError"):
        ShardedEmbeddingBags(PATH + "x" * last, ["half"])
    with pytest.raises(ks.Error, match="table 'packed': format"):
        ShardedEmbeddingBags(PATH, ["packed"])
    if RANKS > 1:
        with pytest.raises(ks.Error, match=f"rank {RANKS - 1} was given other tables"):
            ShardedEmbeddingBags(PATH, ["half" if last else "tiny"])

    module = ShardedEmbeddingBags(PATH, specs := [ShardedTable("large"), ShardedTable("tiny")])
    good = (torch.tensor([0, 1, 2]), torch.tensor([0, 1, 3]), None)
    for bad, message in (
        ((torch.tensor([0, 1, 3]), *good[1:]), "table 1, bag 1, position 2: index 3 is outside"),
        ((torch.tensor([-1, 1, 2]), *good[1:]), "index -1 is outside"),
        ((good[0], torch.tensor([0, 4, 3]), None), "position 2 has 3"),
        ((good[0], torch.tensor([0, 3]), None), "2 for each sample"),
        ((good[0].float(), *good[1:]), "cannot hold torch.float32"),
        ((*good[:2], torch.ones(3, requires_grad=True)), "no gradient"),
    ):
        with pytest.raises(ks.Error, match=f"^rank {RANKS - 1}: .*{message}") as caught:
            call(module, *(bad if last else good))
        assert caught.value.numbers["rank"] == RANKS - 1
    failing = (
        mock.patch.object(module, "_pool", side_effect=MemoryError) if last else mock.MagicMock()
    )
    with failing, pytest.raises(ks.Error, match="MemoryError"):
        call(module, *good)
    torch.testing.assert_close(call(module, *good), alone(specs, *good))
    return module, good


def check_a_death(module, good):
    dist.barrier()
    if RANK == 1:
        print("rank passed", flush=True)
        os._exit(0)  # with another status, torchrun would end the rest itself
    with pytest.raises(ks.Error, match="a rank has died"):
        call(module, *good)


check_results()
check_traffic()
survivor = check_errors()
if RANKS > 1:
    check_a_death(*survivor)
print("rank passed", flush=True)
os._exit(0)  # the group is broken, and cannot be closed in order
