"""Sorts the entries of a table that is split by rows, and joins its shards' maxima."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_ENTRIES = 2**31 - 1  # lengths travel as int32


class SplitEntries(NamedTuple):
    """It has a table's entries by shard, with no padding."""

    lengths: Tensor  # [shards, samples]
    order: Tensor  # Each entry had this position in the batch.
    starts: list[int]  # It has each shard's first entry, and the end.

    def counts(self) -> Tensor:
        """A mean divides by the whole bag's count."""
        return self.lengths.sum(0).clamp_(min=1)[:, None]

    def largest(self, maxima: Sequence[Tensor]) -> Tensor:
        """An empty bag's zeros are no candidates."""
        is_empty = (self.lengths == 0)[:, :, None]
        candidates = torch.stack(list(maxima)).masked_fill_(is_empty, -torch.inf)
        return candidates.amax(0).masked_fill_(is_empty.all(0), 0)

    def first_winner(
        self, maxima: Sequence[Tensor], winners: Sequence[Tensor], largest: Tensor
    ) -> Tensor:
        """Of the shards that tie, the one whose entry is first in the bag wins, as in one process.

        A shard's winners are int32 bits, and count among its own entries of the bag.
        """
        if not len(self.order):
            return torch.zeros_like(largest, dtype=torch.int64)
        lengths, candidates = self.lengths[:, :, None], torch.stack(list(maxima))
        firsts = lengths.flatten().cumsum(0).view(lengths.shape) - lengths
        entries = firsts + torch.stack(list(winners)).view(torch.int32)
        positions = self.order[entries.clamp_(0, len(self.order) - 1)]
        ties = ((candidates == largest) | candidates.isnan()) & (lengths > 0)
        return positions.masked_fill_(~ties, MAX_ENTRIES).argmin(0)


def sort_by_shard(
    indices: Tensor, entries: slice, lengths: Tensor, first_rows: Tensor, padding: int
) -> tuple[SplitEntries, Tensor]:
    """Also returns the rows, counted within each shard. A bad index stays outside its shard."""
    own, shards, samples = indices[entries].long(), len(first_rows), len(lengths)
    found = torch.bucketize(own.contiguous(), first_rows[1:], right=True, out_int32=True)
    rows = narrowed(own - first_rows[found])
    if padding >= 0:
        found.masked_fill_(own == padding, shards)  # It sorts last, and is cut off.
    bags = torch.repeat_interleave(lengths.long(), output_size=len(own))
    counts = torch.bincount(bags.add_(found, alpha=samples), minlength=shards * samples)
    counts = counts[: shards * samples].view(shards, samples)
    ends = counts.sum(1).cumsum(0).tolist()
    order = found.argsort(stable=True)[: ends[-1]]
    return SplitEntries(counts.int(), order + entries.start, [0, *ends]), rows[order]


def narrowed(rows: Tensor) -> Tensor:
    """A row that int32 cannot hold becomes one that no shard has."""
    return rows if rows.dtype is torch.int32 else rows.clamp(-1, MAX_ENTRIES).int()
