"""A rank's memory, traffic and time, on DLRM's tables capped at a million rows.

torchrun --standalone --nproc-per-node 2 benchmarks/sharded.py FOLDER

It trains new tables, saves and loads them, and exports them into FOLDER, which takes 7.3 GB.
With `--serve` it serves that export instead. tools/ must be on PYTHONPATH.
"""

import argparse
import contextlib
import importlib
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import kernstamp as ks
import kernstamp.torch as kt
import torch
import torch.distributed as dist
from lib.dlrm import BAG_SIZES, DIM, ROWS
from torch import Tensor

BATCH, CALLS = 2_048, 9
CAPPED = [min(rows, 1_000_000) for rows in ROWS]
SIZES = torch.tensor(BAG_SIZES)
OFFSETS = torch.cat([SIZES[:1] * 0, SIZES.repeat_interleave(BATCH).cumsum(0)])


def resident(key: str = "VmRSS") -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def loopback_bytes() -> int:
    """All that this machine has sent to itself, with the protocols' headers."""
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def say(text: str) -> None:
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {text}\n", end="", flush=True)


class Meter:
    """Memory counts from what the interpreter has, with the modules that torch imports late."""

    def __init__(self) -> None:
        for name in ("torch._dynamo", "torch.distributed.checkpoint.state_dict"):
            importlib.import_module(name)
        self.interpreter, self.held = resident(), 0
        say(f"the interpreter has {self.interpreter / 1e6:.0f} MB")

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        dist.barrier()
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
        began, before = time.perf_counter(), resident()
        yield
        seconds, peak = time.perf_counter() - began, resident("VmHWM")
        if self.held:
            say(
                f"{name} takes {seconds:.1f} s, and adds {(peak - before) / 1e6:.0f} MB. The peak "
                f"is {(peak - self.interpreter) / self.held:.3f}x its {self.held / 1e6:.0f} MB"
            )


def draw() -> Tensor:
    limits = torch.tensor(CAPPED).repeat_interleave(SIZES * BATCH)
    return torch.empty_like(limits).random_() % limits


def make_calls(bags: kt.ShardedEmbeddingBags, optimizer: torch.optim.Optimizer | None) -> None:
    gradient = torch.randn(BATCH, sum(bags.dims)) if optimizer else None
    dist.barrier()
    seconds, wire = [], loopback_bytes()
    for _ in range(CALLS):
        indices = draw()
        dist.barrier()
        began = time.perf_counter()
        if optimizer:
            bags(indices, OFFSETS).backward(gradient)
            optimizer.step()
            optimizer.zero_grad()
        else:
            bags(indices, OFFSETS)
        seconds.append(time.perf_counter() - began)
    dist.barrier()
    wire = (loopback_bytes() - wire) // (CALLS * BATCH * dist.get_world_size())
    say(
        f"of {len(bags.shards)} shards, it sends {bags.bytes_sent / BATCH:.0f} bytes a sample, and "
        f"the mean on the wire is {wire}. A call takes {statistics.median(seconds) * 1e3:.0f} ms"
    )


def verify(bags: kt.ShardedEmbeddingBags, path: Path) -> None:
    """One process pools the same batch in the exported file."""
    indices = draw()
    wanted = ks.EmbeddingGroup(ks.load_tables(path).values())(indices.numpy(), OFFSETS.numpy())
    with torch.no_grad():
        if not torch.allclose(bags(indices, OFFSETS), torch.from_numpy(wanted), atol=1e-3):
            sys.exit("the result is wrong")


def tables_of() -> list[kt.ShardedTable]:
    pairs = enumerate(zip(CAPPED, BAG_SIZES, strict=True))
    return [kt.ShardedTable(str(n), rows=own, dim=DIM, lookups=size) for n, (own, size) in pairs]


def held_rows(bags: kt.ShardedEmbeddingBags) -> int:
    return sum(shard.rows for shard in bags.shards if shard.rank == dist.get_rank())


def train(folder: Path) -> None:
    """Row-wise Adagrad has the least state of those that have any."""
    meter = Meter()
    with meter.phase("drawing"):
        bags = kt.ShardedEmbeddingBags(None, tables_of(), trainable=True)
        optimizer = kt.optim.RowwiseAdagrad(bags.parameters())
        meter.held = held_rows(bags) * (DIM + 1) * 4
    with meter.phase("training"):
        make_calls(bags, optimizer)
    with meter.phase("saving"):
        kt.save_checkpoint(folder, bags, optimizer)
    with meter.phase("loading"):
        kt.load_checkpoint(folder, bags, optimizer)
    with meter.phase("exporting"):
        if dist.get_rank() == 0:
            kt.export_tables(folder, folder / "tables.safetensors")
    dist.barrier()
    verify(bags, folder / "tables.safetensors")


def serve(folder: Path) -> None:
    meter = Meter()
    with meter.phase("reading"):
        bags = kt.ShardedEmbeddingBags(folder / "tables.safetensors", tables_of())
        meter.held = held_rows(bags) * DIM * 4
    with meter.phase("serving"):
        make_calls(bags, None)
    verify(bags, folder / "tables.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--serve", action="store_true")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    (serve if options.serve else train)(options.folder)
    dist.destroy_process_group()
