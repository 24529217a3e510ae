"""Sets of embedding tables, batches of bags for them, and their sums as torch computes them."""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lib import dlrm

FLOATS = {"f32": torch.float32, "f16": torch.float16}
CODE_BITS = {"u8_scale_first": 8, "u4_scale_first": 4}
_HEADER_BYTES = 4  # A quantised row begins with an f16 scale and an f16 bias.
_ZIPF_EXPONENT = 1.05


class Table(NamedTuple):
    rows: int
    dim: int
    bag_size: int


class TableSet(NamedTuple):
    """A fifth of ragged bags are empty, and the others have up to twice their table's bag size."""

    tables: Sequence[Table]
    batches: Sequence[int]
    ragged: bool = False
    long_share: float = 0  # These bags have 1,000 to 3,000 entries. No peer is recorded with any.


class Bags(NamedTuple):
    """They are feature-major, and the offsets include the last."""

    indices: Tensor
    offsets: Tensor


def _ranking_tables() -> list[Table]:
    """The recorded times are for these draws, in this order."""
    rng = random.Random(1)
    dims, sizes = (4, 8, 16, 24, 32, 48, 64, 96, 128, 256), (1, 1, 1, 2, 5, 10, 20, 50)
    return [
        Table(int(10 ** rng.uniform(2, 6)), rng.choice(dims), rng.choice(sizes)) for _ in range(200)
    ]


SETS = {
    "dlrm": TableSet(
        [
            Table(min(rows, 4_000_000), dlrm.DIM, size)
            for rows, size in zip(dlrm.ROWS, dlrm.BAG_SIZES, strict=True)
        ],
        (32, 512, 2_048, 65_536),
    ),
    "ranking": TableSet(_ranking_tables(), (32, 512, 4_096), ragged=True),
    "ranking_long": TableSet(_ranking_tables(), (32, 512, 4_096), ragged=True, long_share=4e-4),
    "one128": TableSet([Table(10_000_000, 128, 40)], (2_048, 65_536)),
    "one32": TableSet([Table(10_000_000, 32, 40)], (2_048, 65_536)),
}


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def make_tables(tables: Sequence[Table], format: str, device: str) -> list[Tensor]:
    """They have random values, and lie in memory as FBGEMM's do.

    Float tables follow one another with no gap, so one of f16 may be aligned to only 8 bytes.
    """
    if format in FLOATS:
        sizes = [table.rows * table.dim for table in tables]
        whole = torch.empty(sum(sizes), dtype=FLOATS[format], device=device)
        parts = zip(torch.split(whole, sizes), tables, strict=True)
        return [part.uniform_(-1, 1).view(table.rows, table.dim) for part, table in parts]
    made = []
    for table in tables:
        used = _HEADER_BYTES + _round_up(table.dim, 8) * CODE_BITS[format] // 8
        rows = torch.empty(table.rows, _round_up(used, 16), dtype=torch.uint8, device=device)
        headers = torch.rand(table.rows, 2, device=device) / 100
        rows.random_(256)[:, :_HEADER_BYTES] = headers.half().view(torch.uint8)
        made.append(rows[:, :used])
    return made


@functools.cache
def _zipf(rows: int, device: str) -> tuple[Tensor, Tensor]:
    """Returns the share of draws up to each rank, and the row that has each rank."""
    ranks = torch.arange(1, rows + 1, dtype=torch.float64, device=device)
    totals = ranks.pow(-_ZIPF_EXPONENT).cumsum(0)
    generator = torch.Generator(device).manual_seed(rows)
    return totals / totals[-1], torch.randperm(rows, generator=generator, device=device)


def draw(skew: str, rows: int, count: int, device: str) -> Tensor:
    """`skew` is "uniform" or "zipf"."""
    if skew == "uniform":
        return torch.randint(rows, (count,), device=device)
    shares, row_of_rank = _zipf(rows, device)
    drawn = torch.rand(count, dtype=torch.float64, device=device)
    return row_of_rank[torch.searchsorted(shares, drawn).clamp(max=rows - 1)]


def draw_bags(of: TableSet, batch: int, skew: str, device: str) -> Bags:
    """Draws the lengths too."""
    sizes = torch.tensor([table.bag_size for table in of.tables], device=device)
    lengths = sizes[:, None].repeat(1, batch)
    if of.ragged:
        share, chance = torch.rand(2, *lengths.shape, device=device)
        lengths = (2 * share * lengths).ceil().long() * (chance > 0.2)
    if of.long_share:
        is_long = torch.rand(lengths.shape, device=device) < of.long_share
        lengths = torch.where(is_long, torch.randint_like(lengths, 1_000, 3_001), lengths)
    counts = zip(of.tables, lengths.sum(1).tolist(), strict=True)
    indices = torch.cat([draw(skew, table.rows, count, device) for table, count in counts])
    return Bags(indices, torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0)]))


def distinct_rows(bags: Bags, batch: int) -> list[int]:
    """Counts them for each table."""
    counts = bags.offsets[::batch].diff().tolist()
    return [len(torch.unique(part)) for part in torch.split(bags.indices, counts)]


def _values(rows: Tensor, format: str) -> Tensor:
    if format in FLOATS:
        return rows.double()
    header = rows[..., :_HEADER_BYTES].contiguous().view(torch.float16).double()
    codes = rows[..., _HEADER_BYTES:]
    if CODE_BITS[format] == 4:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    return codes.double() * header[..., :1] + header[..., 1:]


def exact_sums(tables: Sequence[Tensor], format: str, bags: Bags, samples: Tensor) -> Tensor:
    """Returns these samples' rows of a group's result, in float64."""
    starts = bags.offsets[:-1].view(len(tables), -1)[:, samples]
    lengths = bags.offsets.diff().view(len(tables), -1)[:, samples]
    steps = torch.arange(int(lengths.max()), device=samples.device)
    in_bag = steps < lengths[..., None]
    ids = bags.indices[(starts[..., None] + steps) * in_bag].long() * in_bag
    parts = zip(tables, ids, in_bag[..., None], strict=True)
    return torch.cat([(_values(table[own], format) * used).sum(1) for table, own, used in parts], 1)
