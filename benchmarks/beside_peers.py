"""Times kernstamp, torch and FBGEMM in turn on the CPU. docs/performance.md gives the method."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median, quantiles
from typing import Any

import kernstamp as ks
import torch
from lib import dlrm as shape
from lib import fbgemm_peer, torch_peer

Work = Callable[[], torch.Tensor]
Times = dict[str, list[float]]

BAGS = 4_096
BAG_SIZE = 40
CACHE_ROWS = 2_000
DRAM_ROWS = 4_000_000
PATTERN_ROWS = 16_381  # prime, so that a truncated index still reads a wrong row
TABLES = ("f32", "f16", "u8_rowwise", "u4_rowwise")
DIMS = (32, 64, 128)
OTHER_DIMS = (24, 100, 200)  # these have no specialisation

DLRM_CALLS = {1: 2_000, 32: 500, 2_048: 100}  # by batch


def race(works: Mapping[str, Work], redraw: Callable[[], object], calls: int) -> Times:
    """Seconds for each call. The works take turns, and each call gets new indices. An untimed call
    comes before each, or one that follows another on the same table would find warmer caches."""
    times: Times = {name: [] for name in works}
    for _ in range(calls):
        for name, work in works.items():
            redraw()
            work()
            redraw()
            began = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - began)
    return times


def ratio(times: Times, above: str, below: str) -> float:
    """The median over turns, so that a busy spell of the machine falls on both sides."""
    return median(a / b for a, b in zip(times[above], times[below], strict=True))


def verify(ours: Work, theirs: Work) -> None:
    """The tolerance allows for torch's f16 output."""
    torch.testing.assert_close(
        torch.as_tensor(ours()).float(), theirs().float(), rtol=2e-3, atol=1e-3
    )


def fill(table: torch.Tensor, pattern: torch.Tensor) -> torch.Tensor:
    """Repeats the pattern's rows."""
    for part in torch.split(table, len(pattern)):
        part.copy_(pattern[: len(part)])
    return table


def copy_table(table: str, dim: int, packed: torch.Tensor) -> torch.Tensor:
    """The same rows in a TableMemory."""
    return torch.from_numpy(ks.allocate_table(len(packed), dim, table)).copy_(packed)


@dataclass
class Cell:
    """One table in torch's layout, and a batch."""

    table: str
    dim: int
    rows: int
    bags: int = BAGS

    def __post_init__(self) -> None:
        self.values = torch.randn(min(self.rows, PATTERN_ROWS), self.dim)
        pattern = torch_peer.pack(self.table, self.values)
        self.packed = fill(pattern.new_empty(self.rows, pattern.shape[1]), pattern)
        self.offsets = torch.arange(self.bags + 1) * BAG_SIZE
        self.indices = torch.randint(self.rows, (self.bags * BAG_SIZE,))
        self.out = torch.empty(self.bags, self.dim)
        self.torch = partial(torch_peer.pool, self.table, self.packed, self.indices, self.offsets)

    def ours(self, table: str, packed: torch.Tensor, **options: Any) -> Work:
        """On NumPy's views of the same memory."""
        arrays = (packed.numpy(), self.indices.numpy(), self.offsets.numpy())
        return partial(ks.embedding_bag, *arrays, format=table, out=self.out.numpy(), **options)

    def nanoseconds(self, works: Mapping[str, Work], padding: float = 0) -> Times:
        """Each call's time for one look-up. A share `padding` of them name row 0."""

        def redraw() -> None:
            self.indices.random_(self.rows)
            if padding:
                self.indices.mul_(torch.rand(len(self.indices)) >= padding)

        times = race(works, redraw, 41 if self.rows == CACHE_ROWS else 15)
        return {name: [t * 1e9 / len(self.indices) for t in own] for name, own in times.items()}


def beside_peers(cell: Cell) -> tuple[str, dict[str, float]]:
    """Each peer shares its table with kernstamp, and the faster peer counts."""
    layout = fbgemm_peer.format_for(cell.table)
    theirs = fbgemm_peer.Tables([(layout, cell.dim, cell.rows)])
    fill(theirs.views[0], fbgemm_peer.pack(layout, cell.values))
    works: dict[str, Work] = {
        "on torch's": cell.ours(cell.table, cell.packed),
        "torch": cell.torch,
        "on FBGEMM's": cell.ours(layout, theirs.views[0]),
        "FBGEMM": theirs.prepare(cell.indices, cell.offsets),
    }
    if cell.rows == DRAM_ROWS:
        own = copy_table(cell.table, cell.dim, cell.packed)
        works["TableMemory"] = cell.ours(cell.table, own)
    for name, work in works.items():
        verify(work, works["FBGEMM" if "FBGEMM" in name else "torch"])
    times = cell.nanoseconds(works)
    peer = min("torch", "FBGEMM", key=lambda name: median(times[name]))
    ratios = {"speed-up": ratio(times, peer, f"on {peer}'s")}
    if "TableMemory" in times:
        ratios["with TableMemory"] = ratio(times, peer, "TableMemory")
    return show_times(times), ratios


def beside_own_sum(cell: Cell) -> tuple[str, dict[str, float]]:
    """Times as long as a plain sum. A tenth of the indices, at random, are the padding index."""
    weights = torch.randn(len(cell.indices))
    exact = partial(
        torch_peer.pool,
        "f32",
        torch_peer.unpack(cell.table, cell.packed),
        cell.indices,
        cell.offsets,
    )
    ours = partial(cell.ours, cell.table, cell.packed)
    pairs = {
        "sum": (ours(), exact),
        "max": (ours(mode="max"), partial(exact, mode="max")),
        "weights": (ours(weights=weights.numpy()), partial(exact, weights=weights)),
        "padding": (ours(padding_idx=0), partial(exact, padding=0)),
        "mean": (ours(mode="mean"), partial(exact, mode="mean")),
    }
    for pair in pairs.values():
        verify(*pair)
    times = cell.nanoseconds({name: work for name, (work, _) in pairs.items()}, padding=0.1)
    ratios = {name: ratio(times, name, "sum") for name in times if name != "sum"}
    return show_times({"sum": times["sum"]}), ratios


def beside_one_thread(cell: Cell) -> tuple[str, dict[str, float]]:
    """Two threads. Then again on one batch repeated, which no core has just written."""
    works = {
        name: cell.ours(cell.table, cell.packed, threads=n) for name, n in (("one", 1), ("two", 2))
    }
    verify(works["two"], cell.torch)
    times = cell.nanoseconds(works)
    repeated = ratio(race(works, lambda: None, 41), "one", "two")
    return show_times(times), {"speed-up": ratio(times, "one", "two"), "repeated": repeated}


def beside_a_small_batch(cell: Cell) -> tuple[str, dict[str, float]]:
    """The time for a look-up in a batch ten times as large."""
    times: Times = {}
    for own in (cell, Cell(cell.table, cell.dim, cell.rows, 10 * BAGS)):
        work = own.ours(own.table, own.packed)
        verify(work, own.torch)
        times |= own.nanoseconds({f"{own.bags} bags": work})
    small, large = map(median, times.values())
    return show_times(times), {"times as long": large / small}


def dlrm(table: str) -> Iterator[str]:
    """Both sides read FBGEMM's buffer. A third run reads copies of its tables."""
    rows = [min(count, DRAM_ROWS) for count in shape.ROWS]
    sizes = torch.tensor(shape.BAG_SIZES)
    tables = fbgemm_peer.Tables([(table, shape.DIM, count) for count in rows])
    pattern = fbgemm_peer.pack(table, torch.randn(PATTERN_ROWS, shape.DIM))
    views = [fill(view, pattern) for view in tables.views]
    on_theirs, on_copies = (
        ks.EmbeddingGroup(ks.Feature(own.numpy(), format=table) for own in each)
        for each in (views, [copy_table(table, shape.DIM, view) for view in views])
    )
    for batch, calls in DLRM_CALLS.items():
        offsets = torch.cat([sizes[:1] * 0, sizes.repeat_interleave(batch).cumsum(0)])
        limits = torch.tensor(rows).repeat_interleave(sizes * batch)
        indices = torch.empty_like(limits)

        def redraw(indices: torch.Tensor = indices, limits: torch.Tensor = limits) -> None:
            indices.random_().remainder_(limits)

        redraw()
        out = torch.empty(batch, len(rows) * shape.DIM).numpy()
        works: dict[str, Work] = {
            "ours": partial(on_theirs, indices.numpy(), offsets.numpy(), out=out),
            "FBGEMM": tables.prepare(indices, offsets),
            "TableMemory": partial(on_copies, indices.numpy(), offsets.numpy(), out=out),
        }
        verify(works["ours"], works["FBGEMM"])
        verify(works["TableMemory"], works["FBGEMM"])
        ours, theirs, copied = (
            quantiles(own, n=100) for own in race(works, redraw, calls).values()
        )
        yield f"batch {batch:<5}" + "".join(
            f"  p{p}: {ours[p - 1] * 1e6:8.1f} us, FBGEMM {theirs[p - 1] * 1e6:8.1f},"
            f" {theirs[p - 1] / ours[p - 1]:.2f}x,"
            f" with TableMemory {theirs[p - 1] / copied[p - 1]:.2f}x"
            for p in (50, 99)
        )


def show(figures: Mapping[str, float], unit: str) -> str:
    """On one line."""
    return ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items()) + f" {unit}"


def show_times(times: Times) -> str:
    """The medians."""
    return show({name: median(own) for name, own in times.items()}, "ns")


GRIDS = {
    "cache": (beside_peers, CACHE_ROWS, DIMS),
    "dram": (beside_peers, DRAM_ROWS, DIMS),
    "any_dim_cache": (beside_peers, CACHE_ROWS, OTHER_DIMS),
    "any_dim_dram": (beside_peers, DRAM_ROWS, OTHER_DIMS),
    "modes": (beside_own_sum, CACHE_ROWS, DIMS),
    "threads": (beside_one_thread, CACHE_ROWS, DIMS),
    "growth": (beside_a_small_batch, DRAM_ROWS, (64,)),
}


def main(wanted: str) -> None:
    """Prints a line for each cell, and the geometric means of each grid."""
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, FBGEMM {fbgemm_peer.VERSION}")
    for grid, (measure, rows, dims) in GRIDS.items():
        found = []
        for table, dim in itertools.product(TABLES, dims):
            if re.search(wanted, f"embedding_bag/cpu/{grid}/{table}/{dim}/"):
                times, ratios = measure(Cell(table, dim, rows))
                found.append(ratios)
                print(f"{f'{grid}/{table}/{dim}':<30}{times}; {show(ratios, 'x')}", flush=True)
        if found:
            means = {name: geometric_mean(one[name] for one in found) for name in found[0]}
            print(f"{grid}, geometric mean: {show(means, 'x')}\n")
    for table in ("u8_scale_first", "u4_scale_first"):
        if re.search(wanted, f"embedding_bag/cpu/dlrm/{table}/"):
            for line in dlrm(table):
                print(f"dlrm/{table}/{line}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
