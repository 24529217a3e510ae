"""Decides which rank holds which rows. Every rank works out the same answer."""

from collections.abc import Sequence
from typing import NamedTuple

from .._errors import Error

MAX_SHARD_ROWS = 2**31 - 1  # indices travel as int32
_SLACK = 1.25


class Shard(NamedTuple):
    """Names some rows of a table, which is counted from 0 in the order given."""

    rank: int
    table: int
    first_row: int
    rows: int


class Demand(NamedTuple):
    """`load` is what a sample asks of the table, in any unit."""

    rows: int
    row_bytes: int
    load: float

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes


def place(tables: Sequence[Demand], ranks: int, max_bytes: int | None) -> list[Shard]:
    """Lists shards by rank and table. A table stays whole unless no rank has room for it."""
    total = sum(table.size for table in tables)
    if max_bytes is None:
        max_bytes = int(_SLACK * total / ranks) + max(table.row_bytes for table in tables)
    all_load = sum(table.load for table in tables)

    def share(table: Demand) -> float:
        return table.size / (total or 1) + table.load / (all_load or 1)

    room, burden = [max_bytes] * ranks, [0.0] * ranks
    shards = []
    # The largest go first, while there is still room to keep them whole.
    for number, table in sorted(enumerate(tables), key=lambda item: (-item[1].size, -item[1].load)):
        fitting = [min(own // table.row_bytes, MAX_SHARD_ROWS) for own in room]
        if sum(fitting) < table.rows:
            raise Error(
                f"max_bytes: the tables have {total} bytes, which {ranks} ranks of {max_bytes} "
                "cannot hold"
            )
        first = 0
        for rank, rows in _pieces(table.rows, fitting, burden):
            shards.append(Shard(rank, number, first, rows))
            first += rows
            room[rank] -= rows * table.row_bytes
            burden[rank] += share(table) * rows / table.rows
    return sorted(shards)


def _pieces(rows: int, fitting: Sequence[int], burden: Sequence[float]) -> list[tuple[int, int]]:
    """Picks few ranks, since each piece adds a vector to every sample's traffic."""
    if rows == 0:
        return []
    if roomy := [rank for rank, own in enumerate(fitting) if own >= rows]:
        return [(min(roomy, key=burden.__getitem__), rows)]
    chosen: list[int] = []
    for rank in sorted(range(len(fitting)), key=lambda rank: -fitting[rank]):
        if sum(fitting[each] for each in chosen) < rows:
            chosen.append(rank)
    pieces = []
    for left, rank in zip(range(len(chosen), 0, -1), reversed(chosen), strict=True):
        pieces.append((rank, own := min(fitting[rank], -(-rows // left))))  # as even as room allows
        rows -= own
    return pieces
