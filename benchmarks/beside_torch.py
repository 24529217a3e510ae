"""Embedding bags on a GPU, beside torch. Run by tools/bench --torch."""

import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import kernstamp as ks
import torch
from lib import torch_peer
from lib.dlrm import BAG_SIZES, DIM, ROWS

SAMPLES = 15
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


def on_host(calls: Sequence[Call], refresh: Call) -> float:
    """Microseconds for each of these calls, made in a row, until the GPU is idle again."""
    times = []
    for _ in range(SAMPLES):
        refresh()
        with torch._C.DisableTorchFunction():  # the default device is a mode, which slows each call
            torch.cuda.synchronize()
            began = time.perf_counter()
            for call in calls:
                call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) * 1e6 / len(calls))
    return statistics.median(times)


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    """With the last one."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def copy_rate() -> float:
    """Bytes read or written in a microsecond."""
    source, target = torch.empty(2, 1 << 30, dtype=torch.uint8)
    return 2 * source.nbytes / on_device(partial(target.copy_, source), lambda: None)


def dlrm(tables: Sequence[torch.Tensor], batch: int) -> None:
    """One call of a group, beside a loop of torch's calls with no concatenation."""
    offsets = offsets_of(torch.tensor(BAG_SIZES).repeat_interleave(batch))
    sets = torch.empty(16 if batch <= 512 else 2, sum(BAG_SIZES) * batch, dtype=torch.int64)
    columns = torch.split(sets, [size * batch for size in BAG_SIZES], dim=1)
    starts = [torch.arange(batch + 1) * size for size in BAG_SIZES]
    out = torch.empty(batch, DIM * len(ROWS))
    group = ks.EmbeddingGroup(tables)

    def refresh() -> None:
        for part, rows in zip(columns, ROWS, strict=True):
            part.random_(rows)

    def loop(parts: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [torch_pool(*each) for each in zip(parts, tables, starts, strict=True)]

    ours = [partial(group, indices, offsets, out=out, wait=False) for indices in sets]
    theirs = [partial(loop, [part[i] for part in columns]) for i in range(len(sets))]
    refresh()
    torch.testing.assert_close(ours[0](), torch.cat(theirs[0](), 1).float(), rtol=2e-3, atol=2e-3)
    distinct = sum(len(torch.unique(part[0])) for part in columns)
    floor = (distinct * DIM * 2 + sets[0].nbytes + out.nbytes) / copy_rate()
    figures = {
        "between events": [on_device(calls[0], refresh) for calls in (ours, theirs)],
        "one call": [on_host(calls[:1], refresh) for calls in (ours, theirs)],
        "in a row": [on_host(calls, refresh) for calls in (ours, theirs)],
    }
    shown = (f"{name} {a:.1f}, torch {b:.1f} ({b / a:.1f}x)" for name, (a, b) in figures.items())
    print(f"DLRM, batch {batch}: floor {floor:.1f};", "; ".join(shown))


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
    print(f"{bags} bags, {count} of {length}: {ours:.1f}, even {plain:.1f}, torch {theirs:.1f}")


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
        "u8_rowwise": partial(
            pool,
            codes.view(-1)[: rows * 136].view(rows, 136),
            indices,
            offsets,
            format="u8_rowwise",
        ),
        "u8_scale_first": partial(pool, codes, indices, offsets, format="u8_scale_first", dim=DIM),
        "pinned host table": partial(pool, pinned, small, offsets),
    }
    for name, call in calls.items():
        print(f"{name:<24}{on_device(call, partial(indices.random_, rows)):9.1f}")


def one_table(table: str, dim: int) -> None:
    """65,536 bags of 40 in 10 million rows, beside torch."""
    rows = 10_000_000
    packed = torch_peer.pack(table, torch.randn(16_381, dim, device="cpu")).cuda()
    packed = packed[torch.arange(rows) % len(packed)]
    indices, offsets = torch.randint(rows, (65_536 * 40,)), torch.arange(65_537) * 40
    calls = (
        partial(pool, packed, indices, offsets, format=table),
        partial(torch_peer.pool, table, packed, indices, offsets),
    )
    torch.testing.assert_close(calls[0](), calls[1]().float(), rtol=2e-3, atol=1e-3)
    ours, theirs = (on_device(call, partial(indices.random_, rows)) for call in calls)
    print(f"{table:<11}{dim:4}{ours:9.1f}, torch {theirs:9.1f} ({theirs / ours:.2f}x)")


def main(wanted: str) -> None:
    """Needs 60 GB of GPU memory. `wanted` matches some of: tables, dlrm, long, options."""
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; microseconds")
    parts = [part for part in ("tables", "dlrm", "long", "options") if re.search(wanted, part)]
    for name, dim in itertools.product(("f32", "f16", "u8_rowwise", "u4_rowwise"), (32, 128)):
        if "tables" in parts:
            one_table(name, dim)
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
    main(sys.argv[1])
