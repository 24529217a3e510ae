"""Divides a rank's batch among the shards' owners, and puts their answers together.

Neighbouring whole tables of one rank are one piece of the batch, which is sent as it is. Only the
entries of a split table are sorted. An owner's kernel checks each index as it pools.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import Error, shown
from .._layouts import Bags
from . import _operators
from ._exchange import side_by_side
from ._one_by_one import count_samples
from ._placement import Shard
from ._split_tables import MAX_ENTRIES, SplitEntries, narrowed, sort_by_shard


class Table(NamedTuple):
    """Every rank knows this of each table. `padding` is -1 for none."""

    rows: int
    dim: int
    mode: str
    padding: int


class _Piece(NamedTuple):
    """It is the whole tables from `first` to `end`, or one shard of the table `first`."""

    rank: int
    first: int
    end: int
    part: int | None  # A split table's shards are counted in the order of their rows.
    answer: int  # It is the first column in its rank's answer.
    winners: int  # A split max's winners begin at this column of the answer.


class Routed(NamedTuple):
    """It has what a rank must remember of its batch, to read the answers."""

    samples: int
    starts: list[int]  # It has each table's first entry, and the end.
    split: dict[int, SplitEntries]  # by table
    entries: list[int]  # It counts those that each rank was sent.
    winning: dict[int, Tensor]  # For a split max, it has the shard that gave each element.


class Router:
    def __init__(
        self, tables: Sequence[Table], shards: Sequence[Shard], ranks: int, device: torch.device
    ) -> None:
        self._tables, self.device = tables, device
        self._columns = [0, *itertools.accumulate(table.dim for table in tables)]
        self._has_max = any(table.mode == "max" for table in tables)
        self._rowless = [number for number, table in enumerate(tables) if not table.rows]
        first_rows: dict[int, list[int]] = {}
        for shard in sorted(shards, key=lambda shard: shard.first_row):
            if shard.rows < tables[shard.table].rows:
                first_rows.setdefault(shard.table, []).append(shard.first_row)
        self._first_rows = {n: torch.tensor(own, device=device) for n, own in first_rows.items()}

        self.widths = [0] * ranks  # of each rank's answer
        for shard in shards:
            self.widths[shard.rank] += tables[shard.table].dim
        self.widths_with_winners = list(self.widths)
        self._by_rank: list[list[_Piece]] = [[] for _ in range(ranks)]
        columns = [0] * ranks
        for rank, table, first_row, _ in shards:
            own = self._by_rank[rank]
            part = first_rows[table].index(first_row) if table in first_rows else None
            if part is None and own and own[-1].part is None and own[-1].end == table:
                own[-1] = own[-1]._replace(end=table + 1)
            else:
                at = (columns[rank], self.widths_with_winners[rank])
                own.append(_Piece(rank, table, table + 1, part, *at))
            columns[rank] += tables[table].dim
            if part is not None and tables[table].mode == "max":
                self.widths_with_winners[rank] += tables[table].dim
        self._by_table: dict[int, list[_Piece]] = {number: [] for number in self._rowless}
        for piece in sorted(itertools.chain(*self._by_rank), key=lambda piece: piece.part or 0):
            self._by_table.setdefault(piece.first, []).append(piece)
        self._by_table = dict(sorted(self._by_table.items()))

    @property
    def is_one_piece(self) -> bool:
        """Then one rank has all the tables, whole."""
        return not (self._rowless or self._first_rows) and len(self._by_table) == 1

    def keep(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> tuple[Routed, Bags]:
        """A rank that is alone pools its one piece in place, and its kernel checks the offsets."""
        self._check_arrays(indices, offsets, weights)
        tables, entries = len(self._tables), indices.numel()
        samples, rest = divmod(offsets.numel() - 1, tables)
        if rest or samples < 0:
            count_samples(offsets, entries, tables)
        bags = Bags(indices, offsets, None if weights is None else weights.detach().float())
        return Routed(samples, [0] * tables + [entries], {}, [entries], {}), bags

    def route(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None
    ) -> tuple[Routed, Tensor, list[int]]:
        """Also returns all ranks' requests, and their sizes.

        A request has its shards' lengths, their rows and the weights' bits, in int32.
        """
        self._check_arrays(indices, offsets, weights)
        lengths, starts = self._lengths(offsets, len(indices))
        samples = len(lengths) // len(self._tables)
        routed = Routed(samples, starts, {}, [], {})
        if any(starts[number] < starts[number + 1] for number in self._rowless):
            self.check_indices(indices, offsets)
        bits = None if weights is None else weights.detach().float().view(torch.int32)
        rows, split_rows = narrowed(indices), {}
        for number, firsts in self._first_rows.items():
            own = lengths[number * samples : (number + 1) * samples]
            routed.split[number], split_rows[number] = sort_by_shard(
                indices, _run(starts, number), own, firsts, self._tables[number].padding
            )

        parts: list[Tensor] = []
        sizes = []
        for pieces in self._by_rank:
            own_lengths, own_rows, own_bits = [], [], []
            for piece in pieces:
                if piece.part is None:
                    own_lengths.append(lengths[piece.first * samples : piece.end * samples])
                    own_rows.append(rows[starts[piece.first] : starts[piece.end]])
                else:
                    split = routed.split[piece.first]
                    own_lengths.append(split.lengths[piece.part])
                    own_rows.append(split_rows[piece.first][_run(split.starts, piece.part)])
                if bits is not None:
                    own_bits.append(bits[_positions(routed, piece)])
            request = own_lengths + own_rows + own_bits
            parts += request
            sizes.append(sum(each.numel() for each in request))
            routed.entries.append(sum(each.numel() for each in own_rows))
        return routed, torch.cat(parts) if parts else rows[:0], sizes

    def check_indices(self, indices: Tensor, offsets: Tensor) -> None:
        """Raises Error for the first bad index, in the terms of this rank's own batch."""
        lengths, starts = self._lengths(offsets, len(indices))
        for number, table in enumerate(self._tables):
            own = indices[_run(starts, number)].long()
            if (bad := (own < 0) | (own >= table.rows)).any():
                at = starts[number] + int(bad.nonzero()[0])
                bag, value = int((lengths.cumsum(0) <= at).sum()), int(indices[at])
                raise Error(
                    f"indices: table {number}, bag {bag}, position {at}: index {value} is outside "
                    f"the table's {table.rows} rows",
                    "index_out_of_range",
                    {"feature": number, "bag": bag, "position": at, "value": value}.items(),
                )

    def combine(self, routed: Routed, answers: Sequence[Tensor], learns: bool) -> Tensor:
        """Each rank's answer is [samples, its width]. If the call `learns`, it has the winners."""
        blocks = []
        for number, pieces in self._by_table.items():
            table = self._tables[number]
            own = [self._block(answers, piece, piece.answer) for piece in pieces]
            if not own:
                blocks.append(answers[0].new_zeros(routed.samples, table.dim))
            elif number not in routed.split:
                blocks += own
            elif table.mode == "max":
                split = routed.split[number]
                blocks.append(split.largest(own))
                if learns:
                    winners = [self._block(answers, piece, piece.winners) for piece in pieces]
                    routed.winning[number] = split.first_winner(own, winners, blocks[-1])
            else:
                total = sum(own[2:], own[0] + own[1])
                is_mean = table.mode == "mean"
                blocks.append(total.div_(routed.split[number].counts()) if is_mean else total)
        return side_by_side(blocks)

    def divide(self, routed: Routed, gradient: Tensor) -> list[list[Tensor]]:
        """Gives each rank the blocks of the gradient of its answer."""

        def block(piece: _Piece) -> Tensor:
            own = gradient[:, self._columns[piece.first] : self._columns[piece.end]]
            if piece.part is None:
                return own
            if (mode := self._tables[piece.first].mode) == "max":
                return torch.where(routed.winning[piece.first] == piece.part, own, 0)
            return own / routed.split[piece.first].counts() if mode == "mean" else own

        return [[block(piece) for piece in pieces] for pieces in self._by_rank]

    def weights_gradient(self, routed: Routed, answers: Sequence[Tensor]) -> Tensor:
        """Each rank's answer has a number for each entry that it was sent."""
        out = answers[0].new_zeros(routed.starts[-1])
        for pieces, answer in zip(self._by_rank, answers, strict=True):
            taken = 0
            for at in (_positions(routed, piece) for piece in pieces):
                count = at.stop - at.start if isinstance(at, slice) else len(at)
                out[at] = answer[0, taken : taken + count]
                taken += count
        return out

    def _block(self, answers: Sequence[Tensor], piece: _Piece, first: int) -> Tensor:
        width = self._columns[piece.end] - self._columns[piece.first]
        return answers[piece.rank][:, first : first + width]

    def _lengths(self, offsets: Tensor, entries: int) -> tuple[Tensor, list[int]]:
        """Also returns each table's first entry, and the end. On a GPU it waits once."""
        tables = len(self._tables)
        samples, rest = divmod(len(offsets) - 1, tables)
        if not rest and samples > 0:
            wide = offsets.long()
            lengths = wide.diff()
            *starts, least, most = torch.cat(
                [wide[::samples], *lengths.aminmax(dim=0, keepdim=True)]
            ).tolist()
            if starts[0] == 0 and starts[-1] == entries and least >= 0 and most <= entries:
                return lengths.int(), starts
        count_samples(offsets, entries, tables)  # It raises, unless there are no samples.
        return offsets[:0].int(), [0] * (tables + 1)

    def _check_arrays(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> None:
        for name, given in (("indices", indices), ("offsets", offsets), ("weights", weights)):
            if given is None and name == "weights":
                continue
            if not (isinstance(given, Tensor) and given.dim() == 1 and given.device == self.device):
                raise Error(
                    f"{name}: it must be a 1-D tensor on {self.device}, and is {shown(given)}"
                )
            if not (
                given.is_floating_point()
                if name == "weights"
                else given.dtype in (torch.int32, torch.int64)
            ):
                raise Error(f"{name}: it cannot hold {given.dtype}")
        if len(indices) > MAX_ENTRIES:
            raise Error(f"indices: a rank may bring {MAX_ENTRIES} of them", "length_too_large")
        if weights is None:
            return
        _operators.refuse_tangents([weights])
        if len(weights) != len(indices):
            raise Error(f"weights: there are {len(weights)} for {len(indices)} indices")
        if self._has_max:
            raise Error("weights: a table with mode 'max' takes none")
        if weights.dtype is torch.float64 and (weights.float().isinf() & weights.isfinite()).any():
            raise Error("per_sample_weights: it has an element that float32 cannot hold")


def _run(starts: Sequence[int], number: int) -> slice:
    return slice(starts[number], starts[number + 1])


def _positions(routed: Routed, piece: _Piece) -> slice | Tensor:
    """Finds a piece's entries in the batch."""
    if piece.part is None:
        return slice(routed.starts[piece.first], routed.starts[piece.end])
    split = routed.split[piece.first]
    return split.order[_run(split.starts, piece.part)]
