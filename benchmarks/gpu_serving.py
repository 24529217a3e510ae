"""Embedding bags on a GPU, in the shapes of a serving system. Run by tools/bench --serving."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from lib.dlrm import BAG_SIZES, DIM, ROWS

import kernstamp as ks

SAMPLES = 15
COPY_RATE = 3.02e6  # bytes a microsecond, of an H100
BUSY_CYCLES = 3_000_000

Call = Callable[[], object]
pool = partial(ks.embedding_bag, wait=False)
torch_pool = partial(torch.nn.functional.embedding_bag, mode="sum", include_last_offset=True)


def on_device(call: Call, refresh: Call) -> float:
    """Microseconds between events that are queued behind a busy kernel."""
    times = []
    for _ in range(SAMPLES):
        refresh()
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        torch.cuda._sleep(BUSY_CYCLES)  # type: ignore[no-untyped-call]
        start.record()
        call()
        stop.record()
        ks.synchronize()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1e3)
    return statistics.median(times)


def on_host(call: Call, refresh: Call) -> float:
    """Microseconds from the call until the GPU is idle again."""
    times = []
    for _ in range(SAMPLES):
        refresh()
        with torch._C.DisableTorchFunction():  # the default device is a mode, which slows each call
            torch.cuda.synchronize()
            began = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) * 1e6)
    return statistics.median(times)


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    """With the last one."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def dlrm(tables: Sequence[torch.Tensor], batch: int) -> None:
    """One call of a group, beside a loop of torch's calls with no concatenation."""
    offsets = offsets_of(torch.tensor(BAG_SIZES).repeat_interleave(batch))
    indices = torch.empty(sum(BAG_SIZES) * batch, dtype=torch.int64)
    parts = indices.split([size * batch for size in BAG_SIZES])  # type: ignore[no-untyped-call]
    starts = [torch.arange(batch + 1) * size for size in BAG_SIZES]
    out = torch.empty(batch, DIM * len(ROWS))

    def refresh() -> None:
        for part, rows in zip(parts, ROWS, strict=True):
            part.random_(rows)

    def theirs() -> list[torch.Tensor]:
        return [torch_pool(*each) for each in zip(parts, tables, starts, strict=True)]

    refresh()
    distinct = sum(len(part.unique()) for part in parts)
    floor = (distinct * DIM * 2 + indices.nbytes + out.nbytes) / COPY_RATE
    fixed = ks.EmbeddingGroup(map(lambda t, n: ks.Feature(t, bag_size=n), tables, BAG_SIZES))
    calls = {
        "offsets": partial(ks.EmbeddingGroup(tables), indices, offsets, out=out, wait=False),
        "bag_size": partial(fixed, indices, out=out, wait=False),
    }
    for name, call in calls.items():
        out.zero_()
        torch.testing.assert_close(call(), torch.cat(theirs(), 1).float(), rtol=2e-3, atol=2e-3)
        ours, loop = on_device(call, refresh), on_device(theirs, refresh)
        host, loop_host = on_host(call, refresh), on_host(theirs, refresh)
        print(
            f"DLRM, batch {batch:>6}, {name:<8}{ours:9.1f}, torch {loop:9.1f} ({loop / ours:4.1f}x);"
            f" host {host:9.1f}, torch {loop_host:9.1f} ({loop_host / host:4.1f}x);"
            f" {ours / floor:.2f}x the floor of {floor:.1f}"
        )


def long_bags(table: torch.Tensor, bags: int, count: int, length: int) -> None:
    """Bags of 40 with a few long ones among them, beside the same entries in bags of 40."""
    lengths = torch.full((bags,), 40)
    lengths[torch.randperm(bags)[:count]] = length
    indices = torch.randint(len(table), (int(lengths.sum()),))
    skewed, even = offsets_of(lengths), torch.arange(0, len(indices) + 1, 40)
    last = int(lengths.argmax())
    exact = table[indices[skewed[last] : skewed[last + 1]]].double().sum(0)
    torch.testing.assert_close(pool(table, indices, skewed)[last].double(), exact, rtol=0, atol=0.1)
    ours, plain, theirs = (
        on_device(call, partial(indices.random_, len(table)))
        for call in (
            partial(pool, table, indices, skewed),
            partial(pool, table, indices, even),
            partial(torch_pool, indices, table, skewed),
        )
    )
    print(f"{bags:>6} bags, {count:>4} of {length:>7}{ours:9.1f}, even {plain:7.1f}, torch {theirs:9.1f}")


def options(table: torch.Tensor) -> None:
    """What each option costs at 65,536 bags of 40. The tests verify them."""
    rows, entries = len(table), 65_536 * 40
    indices, offsets = torch.randint(rows, (entries,)), torch.arange(0, entries + 1, 40)
    weights, map_ = torch.rand(entries), torch.randperm(rows, dtype=torch.int32)
    bags = partial(pool, table, indices, offsets)
    codes = torch.zeros(rows, 144, dtype=torch.uint8)  # FBGEMM's stride on a GPU
    pinned = torch.zeros(1_000_000, DIM, dtype=torch.float16, device="cpu", pin_memory=True)
    small = indices % len(pinned)
    many = torch.randint(rows, (10 * entries,))
    calls: dict[str, Call] = {
        "sum": bags,
        "mean": partial(bags, mode="mean"),
        "max": partial(bags, mode="max"),
        "weights": partial(bags, weights=weights),
        "pruning map": partial(bags, pruning_map=map_),
        "f16 output": partial(bags, output="f16"),
        "bag_size": partial(pool, table, indices, bag_size=40),
        "ten times the bags": partial(pool, table, many, bag_size=40),
        "unpooled, f16 output": partial(pool, table, indices, mode="unpooled", output="f16"),
        "torch's embedding": partial(torch.nn.functional.embedding, indices, table),
        "u8_rowwise": partial(pool, codes.view(-1)[: rows * 136].view(rows, 136), indices, offsets, format="u8_rowwise"),
        "u8_scale_first": partial(pool, codes, indices, offsets, format="u8_scale_first", dim=DIM),
        "pinned host table": partial(pool, pinned, small, offsets),
    }
    for name, call in calls.items():
        print(f"{name:<24}{on_device(call, partial(indices.random_, rows)):9.1f}")


def main(parts: Sequence[str]) -> None:
    """Needs 55 GB of GPU memory."""
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; f16 at dim {DIM}; microseconds")
    tables = [torch.empty(rows, DIM, dtype=torch.float16).normal_() for rows in ROWS]
    table = tables[0][:10_000_000]
    for batch in (1, 512, 65_536) if "dlrm" in parts else ():
        dlrm(tables, batch)
    shapes = ((4, 1_000), (4, 100_000), (1, 1_000_000), (2_048, 1_000))
    for bags, (count, length) in itertools.product((2_048, 65_536), shapes):
        if "long" in parts:
            long_bags(table, bags, count, length)
    if "options" in parts:
        options(table)


if __name__ == "__main__":
    main(sys.argv[1:] or ["dlrm", "long", "options"])
