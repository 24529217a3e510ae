"""One rank of test_sharded.py. It prints a line once all of its checks have passed."""

import datetime
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import kernstamp as ks
import pytest
import torch
import torch.distributed as dist
from kernstamp.torch import ShardedEmbeddingBags, ShardedTable
from kernstamp.torch._exchange import Exchange
from kernstamp.torch._owner import Owner
from safetensors.torch import load_file, save_file

PATH, BACKEND = sys.argv[1:]
dist.init_process_group(BACKEND, timeout=datetime.timedelta(seconds=60))
RANK, RANKS = dist.get_rank(), dist.get_world_size()
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"
STORED = load_file(PATH)
torch.manual_seed(RANK)
Exchange.is_alone = False  # One rank would otherwise make no collective.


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
                pool = {"sum": rows.sum, "mean": rows.mean, "max": rows.amax}[spec.mode or "sum"]
                results[-1][bag] = pool(0)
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
    """The formula of docs/sharding.md. With one table, some ranks hold nothing."""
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
        ((torch.tensor([2**32, 1, 2]), *good[1:]), "position 0: index 4294967296 is outside"),
        ((torch.tensor([0, 2**32, 2]), *good[1:]), "position 1: index 4294967296 is outside"),
        ((torch.tensor([-(2**63), 1, 2]), *good[1:]), "table 0, bag 0, position 0"),
        ((good[0], torch.tensor([0, 2**32 + 1, 3]), None), "position 2 has 3"),
        ((good[0], torch.tensor([0, 4, 3]), None), "position 2 has 3"),
        ((good[0], torch.tensor([0, 3]), None), "2 for each sample"),
        ((good[0].float(), *good[1:]), "cannot hold torch.float32"),
        ((*good[:2], torch.ones(3, requires_grad=True)), "no gradient"),
    ):
        with pytest.raises(ks.Error, match=f"^rank {RANKS - 1}: .*{message}") as caught:
            call(module, *(bad if last else good))
        assert caught.value.numbers["rank"] == RANKS - 1
    failing = (
        mock.patch.object(Owner, "pool", side_effect=MemoryError) if last else mock.MagicMock()
    )
    with failing, pytest.raises(ks.Error, match="MemoryError"):
        call(module, *good)
    torch.testing.assert_close(call(module, *good), alone(specs, *good))
    return module, good


def own_copy(tensors, nanoseconds):
    """A file that only this rank opens, as if on its own machine."""
    save_file(tensors, path := f"rank{RANK}.safetensors")
    os.utime(path, ns=(nanoseconds, nanoseconds))
    return path


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def check_versions():
    """The table has 32 MiB, of which a sample holds an eighth."""
    table = torch.arange(2.0**23).view(-1, 8)
    last_row = (torch.tensor([len(table) - 1]), torch.tensor([0, 1]))
    before = bytes_read()
    ShardedEmbeddingBags(own_copy({"t": table}, 1), ["t"])
    assert bytes_read() - before < table.nbytes / RANKS + (5 << 20)
    copied = ShardedEmbeddingBags(own_copy({"t": table}, RANK % 2), ["t"])
    assert torch.equal(call(copied, *last_row), table[-1:])

    odd = RANK == RANKS - 1
    patched = table.index_fill(0, torch.tensor([200, 700_000]), -1)  # both between the samples
    for other, time in ((-table, 0), (patched, int(odd))):
        with pytest.raises(ks.Error, match=f"rank {RANKS - 1} opened another .* 't' differs"):
            ShardedEmbeddingBags(own_copy({"t": other if odd else table}, time), ["t"])


def check_table_files():
    """The same tables, in a file that says how each is packed and pooled."""
    packed, large = STORED["packed"], STORED["large"]
    padded = torch.nn.functional.pad(packed, (0, 5))
    saved = {
        "large": ks.Feature(large, mode="max", padding_idx=-1),
        "twin": ks.Feature(padded, format="u8_rowwise", dim=8),
        "packed": ks.Feature(padded, format="u8_rowwise", dim=8, mode="mean"),
        "half": ks.Feature(STORED["half"], mode="mean"),
        "pruned": ks.Feature(large, pruned=True),
        "apart": ks.Feature(packed, scale_bias=torch.ones(20, 2)),
    }
    ks.save_tables(path := f"described{RANK}.safetensors", saved)
    module = ShardedEmbeddingBags(path, ["large", "packed", ShardedTable("half", mode="sum")])
    specs = [tables("max")[number] for number in (0, 3, 4)]
    indices, offsets = batch(specs, 30)
    torch.testing.assert_close(call(module, indices, offsets), alone(specs, indices, offsets, None))
    for spec, message in (
        (ShardedTable("packed", format="u4_rowwise"), "'packed': format: .* has it as u8_rowwise"),
        ("pruned", "'pruned': it was saved with pruning"),
        ("apart", "'apart': .* u8 keeps them apart"),
    ):
        with pytest.raises(ks.Error, match=message):
            ShardedEmbeddingBags(path, [spec])


def check_state_dicts():
    def model(path, names, **options):
        return torch.nn.ModuleDict(
            {"bags": ShardedEmbeddingBags(path, names, **options), "top": torch.nn.Linear(2, 2)}
        )

    saved = model(PATH, names := ["large", "tiny"])
    save_file(saved.state_dict(), path := f"state{RANK}.safetensors")
    state = load_file(path)
    unsplit = model(PATH, names, max_bytes=1 << 30)
    unsplit.load_state_dict(state)
    assert torch.equal(unsplit.top.weight, saved.top.weight)
    unsplit.load_state_dict({key: value.bfloat16() for key, value in state.items()})

    changed = {**STORED, "large": STORED["large"].index_fill(0, torch.tensor(500), 1)}
    other = model(own_copy(changed, 0), names)
    with pytest.raises(ks.Error, match=r"bags\._extra_state: .* other rows in sharded table 0"):
        other.load_state_dict(state)
    with pytest.raises(ks.Error, match="another number of sharded tables"):
        model(PATH, ["large"]).load_state_dict(state)
    other.load_state_dict({key: value for key, value in state.items() if key.startswith("top")})
    return saved.bags, other.bags


def check_pickles(module, other):
    specs = [ShardedTable("large"), ShardedTable("tiny")]
    indices, offsets = batch(specs, 20)
    copy = pickle.loads(pickle.dumps(module))
    if RANKS > 1:
        dist.broadcast_object_list(first := [pickle.dumps(module)])
        with pytest.raises(ks.Error, match=r"^rank 1: this module holds the rows of rank 0 of"):
            call(module if RANK == 0 else pickle.loads(first[0]), indices, offsets)
        with pytest.raises(ks.Error, match="rank 1 called a module with other tables"):
            call(other if RANK == 1 else module, indices, offsets)
    torch.testing.assert_close(call(copy, indices, offsets), alone(specs, indices, offsets, None))


def check_a_death(module, good):
    dist.barrier()
    if RANK == 1:
        print("rank passed", flush=True)
        os._exit(0)  # with another status, torchrun would end the rest itself
    with pytest.raises(ks.Error, match="a rank has died"):
        call(module, *good)


check_results()
check_traffic()
check_table_files()
check_pickles(*check_state_dicts())
if RANKS > 1:
    check_versions()
survivor = check_errors()
if RANKS > 1:
    check_a_death(*survivor)
print("rank passed", flush=True)
os._exit(0)  # the group is broken, and cannot be closed in order
