"""A rank's memory, traffic and time, on DLRM's tables capped at a million rows.

torchrun --standalone --nproc-per-node 2 benchmarks/sharded.py FILE

Rank 0 first writes FILE, of 3.6 GB, if it is not there. tools/ must be on PYTHONPATH.
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from kernstamp.torch import ShardedEmbeddingBags, ShardedTable
from lib.dlrm import BAG_SIZES, DIM, ROWS

BATCH, CALLS = 2_048, 9
CAPPED = [min(rows, 1_000_000) for rows in ROWS]
WRITE = f"""import sys, torch, safetensors.torch
tables = {{str(n): torch.full((rows, {DIM}), n + 1.0) for n, rows in enumerate({CAPPED})}}
safetensors.torch.save_file(tables, sys.argv[1])"""


def kernel_count(file: str, key: str) -> int:
    """From /proc/self."""
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


def loopback_bytes() -> int:
    """All that this machine has sent to itself, with the protocols' headers."""
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


def main(path: Path) -> None:
    """Prints a line on each rank."""
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if rank == 0 and not path.exists():  # in another process, to leave this one's peak alone
        subprocess.run([sys.executable, "-c", WRITE, path], check=True)
    dist.barrier()
    interpreter = kernel_count("status", "VmRSS") * 1024
    tables = [ShardedTable(str(n), lookups=size) for n, size in enumerate(BAG_SIZES)]
    module = ShardedEmbeddingBags(path, tables)
    loaded = kernel_count("status", "VmHWM") * 1024 - interpreter
    held = sum(shard.rows for shard in module.shards if shard.rank == rank) * DIM * 4

    sizes = torch.tensor(BAG_SIZES)
    offsets = torch.cat([sizes[:1] * 0, sizes.repeat_interleave(BATCH).cumsum(0)])
    limits = torch.tensor(CAPPED).repeat_interleave(sizes * BATCH)
    expected = (sizes * torch.arange(1.0, len(sizes) + 1)).repeat_interleave(DIM)
    dist.barrier()
    seconds, wire = [], loopback_bytes()
    for _ in range(CALLS):
        indices = torch.empty_like(limits).random_() % limits
        dist.barrier()
        began = time.perf_counter()
        out = module(indices, offsets)
        seconds.append(time.perf_counter() - began)
        if not torch.equal(out, expected.expand_as(out)):
            sys.exit("the result is wrong")
        del out
    dist.barrier()
    wire = loopback_bytes() - wire
    peak = kernel_count("status", "VmHWM") * 1024 - interpreter
    print(
        f"rank {rank} of {ranks}, {len(module.shards)} shards: holds {held / 1e6:.0f} MB; beyond "
        f"the interpreter's {interpreter / 1e6:.0f} MB, its peak is {loaded / held:.3f}x that once "
        f"loaded and {peak / held:.3f}x in calls; it sends {module.bytes_sent / BATCH:.0f} bytes a "
        f"sample, and the mean on the wire is {wire / CALLS / BATCH / ranks:.0f}; a call takes "
        f"{statistics.median(seconds) * 1e3:.0f} ms\n",
        end="",
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
