"""Groups of 1, 26 and 200 tables on a GPU, on the shapes for which FBGEMM's times are recorded."""

import functools
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import kernstamp as ks
import torch
from lib.bench import table_sets
from lib.bench.results import OURS, emit, emit_version
from lib.bench.table_sets import CODE_BITS, FLOATS, Bags, TableSet
from torch import Tensor

WARM_UPS, SAMPLES = 2, 11
BUSY_CYCLES = 4_000_000
TURNS = 4  # So many batches take turns, so that the cache does not hold the next one's rows.
IN_A_ROW = 16
QUEUED = ("dlrm", 32)  # The host's time is taken for this set and batch.
CHECKED_SAMPLES = 64
SECTOR_BYTES = 32  # A GPU reads no less of a row.


def finish(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def on_device(work: Callable[[int], object], device: str) -> list[float]:
    """Returns the seconds between events that wait behind a busy kernel, which hides the host."""

    def once(turn: int) -> float:
        if device == "cpu":
            began = time.perf_counter()
            work(turn)
            return time.perf_counter() - began
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        torch.cuda._sleep(BUSY_CYCLES)  # type: ignore[no-untyped-call]
        start.record()
        work(turn)
        stop.record()
        finish(device)
        return start.elapsed_time(stop) / 1e3

    return [once(turn) for turn in range(WARM_UPS + SAMPLES)][WARM_UPS:]


def on_host(group: ks.EmbeddingGroup, turns: Sequence[Bags], device: str) -> dict[str, list[float]]:
    """Returns the seconds for each call of a row, until the last has ended and has been queued."""
    row = [turns[call % TURNS] for call in range(IN_A_ROW)]
    ended, queued = [], []
    for _ in range(WARM_UPS + SAMPLES):
        finish(device)
        began = time.perf_counter()
        for indices, offsets in row:
            group(indices, offsets, wait=False)
        returned = time.perf_counter()
        finish(device)
        ended.append((time.perf_counter() - began) / IN_A_ROW)
        queued.append((returned - began) / IN_A_ROW)
    return {OURS: ended[WARM_UPS:], "queueing alone": queued[WARM_UPS:]}


@functools.cache
def copy_rate(device: str) -> float:
    """Returns the bytes that are read or written in a second."""
    size = 1 << (30 if device == "cuda" else 20)
    source, target = torch.empty(2, size, dtype=torch.uint8, device=device)
    return 2 * size / statistics.median(on_device(lambda _: target.copy_(source), device))


def verify(name: str, got: Tensor, tables: Sequence[Tensor], format: str, bags: Bags) -> None:
    """Checks the first sample, the last, and some at random."""
    between = torch.randperm(len(got), device=got.device)[:CHECKED_SAMPLES]
    samples = torch.cat([between.new_tensor([0, len(got) - 1]), between])
    exact = table_sets.exact_sums(tables, format, bags, samples)
    torch.testing.assert_close(
        got[samples].double(), exact, rtol=1e-4, atol=1e-4, msg=lambda why: f"{name}: {why}"
    )


class Suite:
    """Times the wanted cases of one set. Its formats share their bags."""

    def __init__(self, name: str, of: TableSet, wanted: str, where: str) -> None:
        self.name, self.of, self.wanted, self.where = name, of, wanted, where
        self.device = "cuda" if where == "gpu" else "cpu"
        self.drawn: dict[tuple[int, str], tuple[list[Bags], list[int]]] = {}

    def run(self) -> None:
        for format in (*FLOATS, *(CODE_BITS if len(self.of.tables) > 1 else ())):
            cells = itertools.product(self.of.batches, ("uniform", "zipf"))
            if wanted := [cell for cell in cells if any(self.cases(format, *cell))]:
                self.run_format(format, wanted)

    def cases(self, format: str, batch: int, skew: str) -> tuple[str | None, str | None]:
        """Names the cases of the device's time and of the host's, if they are wanted."""

        def named(group: str) -> str | None:
            name = f"embedding_bag/{self.where}/{group}/{self.name}/{format}/{batch}_{skew}"
            return name if re.search(self.wanted, f"{name}/") else None

        many = "many_float" if format in FLOATS else "many_quantised"
        if self.of.long_share:
            many = "many_long"
        return (
            named(many if len(self.of.tables) > 1 else "group_of_one"),
            named("many_queued") if (self.name, batch) == QUEUED else None,
        )

    def bags(self, batch: int, skew: str) -> tuple[list[Bags], list[int]]:
        """Returns the batches that take turns, and the distinct rows of the first."""
        if (batch, skew) not in self.drawn:
            torch.manual_seed(batch)  # A filter must not change a case's indices.
            turns = [table_sets.draw_bags(self.of, batch, skew, self.device) for _ in range(TURNS)]
            self.drawn[batch, skew] = turns, table_sets.distinct_rows(turns[0], batch)
        return self.drawn[batch, skew]

    def run_format(self, format: str, cells: Sequence[tuple[int, str]]) -> None:
        tables = table_sets.make_tables(self.of.tables, format, self.device)
        group = ks.EmbeddingGroup([ks.Feature(table, format=format) for table in tables])
        for batch, skew in cells:
            self.run_cell(group, tables, format, batch, skew)

    def run_cell(
        self, group: ks.EmbeddingGroup, tables: Sequence[Tensor], format: str, batch: int, skew: str
    ) -> None:
        turns, distinct = self.bags(batch, skew)
        if format in CODE_BITS:  # FBGEMM's quantised tables were timed with int32.
            turns = [Bags(indices.int(), offsets.int()) for indices, offsets in turns]
        device_case, host_case = self.cases(format, batch, skew)
        got = group(*turns[0])
        verify(str(device_case or host_case), got, tables, format, turns[0])
        if device_case:
            sizes = (max(SECTOR_BYTES, table.shape[1] * table.element_size()) for table in tables)
            rows = sum(count * size for count, size in zip(distinct, sizes, strict=True))
            moved = rows + sum(array.nbytes for array in (*turns[0], got))
            floor = moved / copy_rate(self.device)
            times = on_device(lambda turn: group(*turns[turn % TURNS], wait=False), self.device)
            emit(device_case, "call", {OURS: times}, floor=floor)
        if host_case:
            each = on_host(group, turns, self.device)
            emit(host_case, "call", each, variants=list(each)[1:])
        ks.synchronize()


@torch.no_grad()
def main(wanted: str, where: str, sets: Mapping[str, TableSet] = table_sets.SETS) -> None:
    """The tests run it on the CPU, with small sets."""
    emit_version("torch", torch.__version__)
    if where == "gpu":
        emit_version("GPU", torch.cuda.get_device_name())
    for name, each in sets.items():
        Suite(name, each, wanted, where).run()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
