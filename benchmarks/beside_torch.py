"""Times kernstamp and torch in turn, on one table. Run by tools/bench --torch."""

import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from lib import torch_peer
from lib.bridge import Bridge

BAG_SIZE = 40
SAMPLES = 15
PATTERN_ROWS = 16_381
TABLES = ("f32", "f16", "u8_rowwise", "u4_rowwise")
# Rows, bags and dims. Dim 100 has no specialisation.
GRIDS = {
    "cpu/cache": (2_000, 4_096, (32, 64, 128, 100)),
    "cpu/dram": (4_000_000, 4_096, (32, 64, 128, 100)),
    "gpu/65536_uniform": (10_000_000, 65_536, (32, 128)),
}


def microseconds(work: Callable[[], object], device: str) -> float:
    """On a GPU, between events queued behind a busy kernel."""
    if device == "cpu":
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1e6
    start, stop = (torch.Event(device, enable_timing=True) for _ in range(2))
    busy = torch.empty(1 << 14, device=device)
    for _ in range(8):
        busy = busy.sort().values
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) * 1e3


def race(bridge: Bridge, grid: str, table: str, dim: int) -> tuple[float, float]:
    """The median times of kernstamp and torch. Every call gets new indices."""
    rows, bags, _ = GRIDS[grid]
    device = "cuda" if grid.startswith("gpu") else "cpu"
    pattern = torch_peer.pack(table, torch.randn(PATTERN_ROWS, dim)).to(device)
    packed = pattern[torch.arange(rows, device=device) % PATTERN_ROWS]
    offsets = torch.arange(bags + 1, device=device) * BAG_SIZE
    indices = torch.randint(rows, (bags * BAG_SIZE,), device=device)
    ours = bridge.prepare(table, packed, indices, offsets, torch.empty(bags, dim, device=device))
    theirs: Callable[[], torch.Tensor] = partial(torch_peer.pool, table, packed, indices, offsets)
    torch.testing.assert_close(ours(), theirs().float(), rtol=2e-3, atol=1e-3)

    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(SAMPLES):
        for work, own in zip((ours, theirs), times, strict=True):
            indices.random_(rows)
            own.append(microseconds(work, device))
    return statistics.median(times[0]), statistics.median(times[1])


def main(build: Path, wanted: str) -> None:
    """Prints a line for each cell, and the geometric mean of each grid."""
    torch.set_num_threads(1)
    bridge = Bridge(build)
    print(f"torch {torch.__version__}; microseconds, and how many times faster kernstamp is")
    for grid, (_, _, dims) in GRIDS.items():
        if grid.startswith("gpu") and not torch.cuda.is_available():
            continue
        ratios = []
        for table, dim in itertools.product(TABLES, dims):
            name = f"embedding_bag/{grid}/{table}/{dim}/"
            if re.search(wanted, name):
                ours, theirs = race(bridge, grid, table, dim)
                ratios.append(theirs / ours)
                print(f"{name:<52}{ours:9.1f}  torch {theirs:9.1f}  {ratios[-1]:5.2f}x", flush=True)
        if ratios:
            print(f"{grid}: geometric mean {statistics.geometric_mean(ratios):.2f}x\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
