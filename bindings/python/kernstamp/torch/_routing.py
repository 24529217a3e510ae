"""Checks a rank's own batch, sorts it by shard, and puts the shards' answers together."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import Error, shown
from . import _operators
from ._one_by_one import count_samples
from ._placement import Shard

MAX_ENTRIES = 2**31 - 1  # lengths travel as int32


class Table(NamedTuple):
    """Every rank knows this of each table. `padding` is -1 for none."""

    rows: int
    dim: int
    mode: str
    padding: int


class Routed(NamedTuple):
    """Bags are shard-major, and padding is gone."""

    lengths: Tensor  # [shards, samples]
    rows: Tensor  # counted within each shard
    weights: Tensor | None


class Router:
    """No step loops over the tables, but for the last."""

    def __init__(
        self, tables: Sequence[Table], shards: Sequence[Shard], device: torch.device
    ) -> None:
        self._tables, self._shards, self.device = tables, shards, device

        def tensor(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.int64, device=device)

        # The tables' rows are numbered end to end.
        bases = [0, *itertools.accumulate(table.rows for table in tables)]
        starts = sorted((bases[s.table] + s.first_row, number) for number, s in enumerate(shards))
        self._bases = tensor(bases)
        self._starts, self._shard_at = (tensor([each[i] for each in starts]) for i in (0, 1))
        self._limits = tensor([table.rows for table in tables])
        self._paddings = tensor([table.padding for table in tables])
        self._columns = [0, *itertools.accumulate(table.dim for table in tables)]

    def route(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Routed:
        """Raises Error for bad input, so that no other rank is ever sent any."""
        samples = self._check(indices, offsets, weights)
        bags = torch.repeat_interleave(offsets.long().diff(), output_size=len(indices))
        tables = bags // max(samples, 1)
        if (bad := (indices < 0) | (indices >= self._limits[tables])).any():
            at = int(bad.nonzero()[0])
            table, bag, value = int(tables[at]), int(bags[at]), int(indices[at])
            raise Error(
                f"indices: table {table}, bag {bag}, position {at}: index {value} is outside the "
                f"table's {self._tables[table].rows} rows",
                "index_out_of_range",
                {"feature": table, "bag": bag, "position": at, "value": value}.items(),
            )
        if (
            weights is not None
            and weights.dtype is torch.float64
            and (weights.float().isinf() & weights.isfinite()).any()
        ):
            raise Error("per_sample_weights: it has an element that float32 cannot hold")
        numbered = self._bases[tables] + indices
        found = torch.searchsorted(self._starts, numbered, right=True) - 1
        unsent = len(self._shards) * samples  # padding sorts last, and is cut off
        keys = self._shard_at[found] * samples + bags - tables * samples
        keys.masked_fill_(indices == self._paddings[tables], unsent)
        lengths = torch.bincount(keys, minlength=unsent + 1)
        order = keys.argsort(stable=True)[: len(keys) - int(lengths[-1])]
        return Routed(
            lengths[:-1].view(len(self._shards), samples).int(),
            (numbered - self._starts[found]).int()[order],
            None if weights is None else weights.detach().float()[order],
        )

    def combine(self, lengths: Tensor, answers: Sequence[Tensor]) -> Tensor:
        """`answers` has each shard's sums or maxima, [samples, dim]."""
        out = torch.empty(
            (lengths.shape[1], self._columns[-1]), dtype=torch.float32, device=self.device
        )
        pieces: list[list[int]] = [[] for _ in self._tables]
        for number, shard in enumerate(self._shards):
            pieces[shard.table].append(number)
        for table, own, (first, end) in zip(
            self._tables, pieces, itertools.pairwise(self._columns), strict=True
        ):
            pooled = out[:, first:end]
            if not own:
                pooled.zero_()
                continue
            pooled.copy_(answers[own[0]])
            count = lengths[own[0], :, None]
            for number in own[1:]:
                more, answer = lengths[number, :, None], answers[number]
                if table.mode == "max":  # an empty bag's zeros are no candidates
                    larger = torch.where(count == 0, answer, torch.maximum(pooled, answer))
                    pooled.copy_(torch.where(more == 0, pooled, larger))
                else:
                    pooled += answer
                count = count + more
            if table.mode == "mean":
                pooled /= count.clamp(min=1)
        return out

    def _check(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> int:
        """Returns the number of samples."""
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
        if weights is not None:
            _operators.refuse_tangents([weights])
            if weights.requires_grad and torch.is_grad_enabled():
                raise Error("weights: they require grad, and sharded bags have no gradient")
            if len(weights) != len(indices):
                raise Error(f"weights: there are {len(weights)} for {len(indices)} indices")
            if any(table.mode == "max" for table in self._tables):
                raise Error("weights: a table with mode 'max' takes none")
        return count_samples(offsets, len(indices), len(self._tables))
