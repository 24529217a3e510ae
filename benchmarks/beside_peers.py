"""Times kernstamp, torch and FBGEMM in turn. docs/performance/bags-cpu.md gives the method."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import quantiles
from typing import Any

import kernstamp as ks
import torch
from kernstamp import _machine
from lib import dlrm as shape
from lib import fbgemm_peer, torch_peer
from lib.bench import floors
from lib.bench.results import OURS, emit, emit_version

Work = Callable[[], torch.Tensor]
Times = dict[str, list[float]]

BAGS = 4_096
BAG_SIZE = 40
CACHE_ROWS = 2_000
DRAM_ROWS = 4_000_000
SHORT_BAGS = 2_000
SHORT_ROWS = 500
SHORT_SIZES = (1, 2, 5)
PATTERN_ROWS = 16_381  # prime, so that a truncated index still reads a wrong row
TABLES = ("f32", "f16", "u8_rowwise", "u4_rowwise")
DIMS = (32, 64, 128)
OTHER_DIMS = (24, 100, 200)  # these have no specialisation

ON_THEIRS = "on FBGEMM's table"
ON_COPY = "on a TableMemory"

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
    return torch.from_numpy(ks.allocate_table(len(packed), dim, table, gaps=True)).copy_(packed)


@dataclass
class Cell:
    """One table in torch's layout, and a batch."""

    table: str
    dim: int
    rows: int
    bags: int = BAGS
    bag_size: int = BAG_SIZE

    def __post_init__(self) -> None:
        self.values = torch.randn(min(self.rows, PATTERN_ROWS), self.dim)
        pattern = torch_peer.pack(self.table, self.values)
        self.packed = fill(pattern.new_empty(self.rows, pattern.shape[1]), pattern)
        self.offsets = torch.arange(self.bags + 1) * self.bag_size
        self.indices = torch.randint(self.rows, (self.bags * self.bag_size,))
        self.out = torch.empty(self.bags, self.dim)
        self.torch = partial(torch_peer.pool, self.table, self.packed, self.indices, self.offsets)

    def ours(self, table: str, packed: torch.Tensor, **options: Any) -> Work:
        """On NumPy's views of the same memory."""
        arrays = (packed.numpy(), self.indices.numpy(), self.offsets.numpy())
        return partial(ks.embedding_bag, *arrays, format=table, out=self.out.numpy(), **options)

    def on_tensors(self, table: str, packed: torch.Tensor) -> Work:
        """As the peers are called: on torch's tensors, and allocating the result."""
        return partial(ks.embedding_bag, packed, self.indices, self.offsets, format=table)

    def seconds(self, works: Mapping[str, Work], padding: float = 0) -> Times:
        """Each call's time for one look-up. A share `padding` of them name row 0."""

        def redraw() -> None:
            self.indices.random_(self.rows)
            if padding:
                self.indices.mul_(torch.rand(len(self.indices)) >= padding)

        times = race(works, redraw, 15 if self.rows == DRAM_ROWS else 41)
        return {name: [t / len(self.indices) for t in own] for name, own in times.items()}


def beside_peers(name: str, cell: Cell) -> None:
    """Each peer shares its table with kernstamp, and the faster peer counts."""
    layout = fbgemm_peer.format_for(cell.table)
    theirs = fbgemm_peer.Tables([(layout, cell.dim, cell.rows)])
    fill(theirs.views[0], fbgemm_peer.pack(layout, cell.values))
    works: dict[str, Work] = {
        OURS: cell.on_tensors(cell.table, cell.packed),
        "torch": cell.torch,
        ON_THEIRS: cell.on_tensors(layout, theirs.views[0]),
        "FBGEMM": theirs.prepare(cell.indices, cell.offsets),
    }
    if cell.rows == DRAM_ROWS:
        works[ON_COPY] = cell.on_tensors(cell.table, copy_table(cell.table, cell.dim, cell.packed))
    for who, work in works.items():
        verify(work, works["FBGEMM" if "FBGEMM" in who else "torch"])
    floor = floors.read_seconds(cell.packed[0].nbytes, cell.packed.nbytes)
    times, against = cell.seconds(works), {"FBGEMM": ON_THEIRS}
    emit(name, "row", times, variants=(ON_THEIRS, ON_COPY), against=against, floor=floor)


def beside_own_sum(name: str, cell: Cell) -> None:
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
        OURS: (ours(), exact),
        "max": (ours(mode="max"), partial(exact, mode="max")),
        "weights": (ours(weights=weights.numpy()), partial(exact, weights=weights)),
        "padding": (ours(padding_idx=0), partial(exact, padding=0)),
        "mean": (ours(mode="mean"), partial(exact, mode="mean")),
    }
    for pair in pairs.values():
        verify(*pair)
    times = cell.seconds({who: work for who, (work, _) in pairs.items()}, padding=0.1)
    emit(name, "row", times, variants=list(pairs)[1:])


def beside_any_size(name: str, cell: Cell) -> None:
    """Short bags, beside the any-size kernel of the CPU's best target, and beside torch."""
    target = _machine.info()["cpu"]["target"]
    any_size = f"embedding_bag.{cell.table}.i64.dany.{target}.p16t16"
    for size in SHORT_SIZES:
        own = Cell(cell.table, cell.dim, cell.rows, SHORT_BAGS, size)
        ours = partial(own.ours, own.table, own.packed)
        works: dict[str, Work] = {
            OURS: ours(),
            "any size": ours(kernel=any_size),
            "torch": own.torch,
        }
        verify(works[OURS], own.torch)
        verify(works["any size"], own.torch)
        emit(f"{name}/bags_of_{size}", "row", own.seconds(works), variants=["any size"])


def beside_one_thread(name: str, cell: Cell) -> None:
    """Two threads."""
    works = {OURS: cell.ours(cell.table, cell.packed)}
    works["two threads"] = cell.ours(cell.table, cell.packed, threads=2)
    verify(works["two threads"], cell.torch)
    emit(name, "row", cell.seconds(works), variants=["two threads"])


def beside_a_small_batch(name: str, cell: Cell) -> None:
    """The time for a look-up in a batch ten times as large."""
    times: Times = {}
    larger = "ten times the bags"
    for who, own in ((OURS, cell), (larger, Cell(cell.table, cell.dim, cell.rows, 10 * BAGS))):
        work = own.ours(own.table, own.packed)
        verify(work, own.torch)
        times |= own.seconds({who: work})
    emit(name, "row", times, variants=[larger])


def dlrm(name: str, table: str) -> None:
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
            OURS: partial(on_theirs, indices.numpy(), offsets.numpy(), out=out),
            "FBGEMM": tables.prepare(indices, offsets),
            ON_COPY: partial(on_copies, indices.numpy(), offsets.numpy(), out=out),
        }
        verify(works[OURS], works["FBGEMM"])
        verify(works[ON_COPY], works["FBGEMM"])
        times = race(works, redraw, calls)
        floor = floors.read_seconds(len(indices) * views[0][0].nbytes, sum(v.nbytes for v in views))
        emit(f"{name}/batch{batch}", "call", times, variants=[ON_COPY], floor=floor)
        slowest = {who: [quantiles(own, n=100)[-1]] * 2 for who, own in times.items()}
        emit(
            f"{name.replace('dlrm', 'dlrm_p99')}/batch{batch}", "call", slowest, variants=[ON_COPY]
        )


GRIDS = {
    "cache": (beside_peers, CACHE_ROWS, DIMS),
    "dram": (beside_peers, DRAM_ROWS, DIMS),
    "any_dim_cache": (beside_peers, CACHE_ROWS, OTHER_DIMS),
    "any_dim_dram": (beside_peers, DRAM_ROWS, OTHER_DIMS),
    "short": (beside_any_size, SHORT_ROWS, (16, *DIMS, 256)),
    "modes": (beside_own_sum, CACHE_ROWS, DIMS),
    "threads": (beside_one_thread, CACHE_ROWS, DIMS),
    "growth": (beside_a_small_batch, DRAM_ROWS, (64,)),
}


def main(wanted: str) -> None:
    """Runs the cases whose names match."""
    torch.set_num_threads(1)
    emit_version("torch", torch.__version__)
    emit_version("FBGEMM", fbgemm_peer.VERSION)
    for grid, (measure, rows, dims) in GRIDS.items():
        for table, dim in itertools.product(TABLES, dims):
            if re.search(wanted, f"{(name := f'embedding_bag/cpu/{grid}/{table}/{dim}')}/"):
                measure(name, Cell(table, dim, rows))
    for table in ("u8_scale_first", "u4_scale_first"):
        if re.search(wanted, f"{(name := f'embedding_bag/cpu/dlrm/{table}')}/"):
            dlrm(name, table)


if __name__ == "__main__":
    main(sys.argv[1])
