"""Embedding bags on a GPU, beside torch."""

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
from lib.bench.results import OURS, emit, emit_version
from lib.dlrm import BAG_SIZES, DIM, ROWS

PREFIX = "embedding_bag/gpu"
SAMPLES = 15
BUSY_CYCLES = 3_000_000

Call = Callable[[], object]
pool = partial(ks.embedding_bag, wait=False)
torch_pool = partial(torch.nn.functional.embedding_bag, mode="sum", include_last_offset=True)


def on_device(call: Call, refresh: Call) -> list[float]:
    """Seconds between events that are queued behind a busy kernel."""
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
        times.append(start.elapsed_time(stop) / 1e3)
    return times


def on_host(calls: Sequence[Call], refresh: Call) -> list[float]:
    """Seconds for each of these calls, made in a row, until the GPU is idle again."""
    times = []
    for _ in range(SAMPLES):
        refresh()
        with torch._C.DisableTorchFunction():  # the default device is a mode, which slows each call
            torch.cuda.synchronize()
            began = time.perf_counter()
            for call in calls:
                call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) / len(calls))
    return times


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    """With the last one."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def copy_rate() -> float:
    """Bytes read or written in a second."""
    source, target = torch.empty(2, 1 << 30, dtype=torch.uint8)
    return (
        2
        * int(source.nbytes)
        / statistics.median(on_device(partial(target.copy_, source), lambda: None))
    )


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
        "dlrm": [on_device(calls[0], refresh) for calls in (ours, theirs)],
        "dlrm_one_call": [on_host(calls[:1], refresh) for calls in (ours, theirs)],
        "dlrm_in_a_row": [on_host(calls, refresh) for calls in (ours, theirs)],
    }
    for name, (own, peer) in figures.items():
        emit(f"{PREFIX}/{name}/batch{batch}", "call", {OURS: own, "torch": peer}, floor=floor)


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
    times = {OURS: ours, "even bags": plain, "torch": theirs}
    emit(f"{PREFIX}/long/{bags}/{count}_of_{length}", "call", times, variants=["even bags"])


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
        "unpooled to f16": partial(pool, table, indices, mode="unpooled", output="f16"),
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
        times = {OURS: on_device(call, partial(indices.random_, rows))}
        if name == "unpooled to f16":
            theirs = partial(torch.nn.functional.embedding, indices, table)
            times["torch"] = on_device(theirs, partial(indices.random_, rows))
        emit(f"{PREFIX}/options/{name}", "call", times)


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
    emit(f"{PREFIX}/tables/{table}/{dim}", "call", {OURS: ours, "torch": theirs})


def main(wanted: str) -> None:
    """Needs 60 GB of GPU memory. `wanted` picks whole groups."""
    torch.set_default_device("cuda")
    emit_version("torch", torch.__version__)
    parts = [
        p for p in ("tables", "dlrm", "long", "options") if re.search(wanted, f"{PREFIX}/{p}/")
    ]
    if not parts:
        return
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
