"""Serves a rank's shards: it joins all ranks' requests into one batch, and pools that."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import Error
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from . import _kernels
from ._batches import how_for
from ._placement import Shard
from ._routing import Table
from ._split_tables import MAX_ENTRIES


class Request(NamedTuple):
    """The router of one rank made `data`."""

    data: Tensor
    samples: int
    has_weights: bool


class Joined(NamedTuple):
    """Its samples are those of rank 0, then those of rank 1, and so on."""

    bags: Bags
    counts: list[list[int]]  # It has each rank's entries for each shard.


class Owner:
    """It knows how this rank's shards are pooled, and not their memory."""

    def __init__(
        self, tables: Sequence[Table], shards: Sequence[Shard], formats: Sequence[str]
    ) -> None:
        self._formats, self._modes, self._paddings = tuple(formats), [], []
        self._split_maxima: dict[int, slice] = {}  # It has their columns.
        column = 0
        for number, shard in enumerate(shards):
            table = tables[shard.table]
            # The sender drops a split table's padding, and knows the count for its mean.
            is_split = shard.rows < table.rows
            self._modes.append("sum" if is_split and table.mode == "mean" else table.mode)
            self._paddings.append(None if is_split or table.padding < 0 else table.padding)
            if is_split and table.mode == "max":
                self._split_maxima[number] = slice(column, column + table.dim)
            column += table.dim
        self._summary = repr((self._formats, self._modes, self._paddings))

    def join(self, requests: Sequence[Request], learns: bool) -> Joined:
        """A rank that brought no weights gets ones, if another did."""
        shards, is_weighted = len(self._modes), any(each.has_weights for each in requests)
        lengths, rows, weights = [], [], []
        for data, samples, has_weights in requests:
            bags = shards * samples
            entries = (len(data) - bags) // (1 + has_weights)
            lengths.append(data[:bags].view(shards, samples))
            rows.append(data[bags : bags + entries])
            if has_weights:
                weights.append(data[bags + entries :].view(torch.float32))
            elif is_weighted:
                weights.append(torch.ones(entries, dtype=torch.float32, device=data.device))
        fits = sum(each.numel() for each in rows) <= MAX_ENTRIES
        if learns and not fits:
            message = f"indices: a rank that trains may be sent {MAX_ENTRIES} of them in a call"
            raise Error(message, "length_too_large")
        counts = torch.stack([own.sum(1) for own in lengths]).tolist()
        ends = torch.cat(lengths, 1).view(-1).cumsum(0, dtype=torch.int32 if fits else torch.int64)
        offsets = torch.nn.functional.pad(ends, (1, 0))
        joined_weights = _by_shard(weights, counts) if is_weighted else None
        return Joined(Bags(_by_shard(rows, counts), offsets, joined_weights), counts)

    def pool(self, rows: Sequence[Tensor], bags: Bags) -> Tensor:
        """Returns float32 [all ranks' samples, the shards' dims], and raises for a bad index."""
        settings = (self._formats, self._modes, self._paddings, self._summary)
        return _kernels.pool_tables(rows, *settings, bags[:3], torch.float32, True)

    def layout(self, parameters: Sequence[Tensor], numbers: Sequence[int], trains: bytes) -> Layout:
        """`numbers` has each shard's parameter. Those that have no rows here count steps too."""
        known: Any = vars(self).get("_layout")
        if known is None or known[0] != trains:
            shapes = tuple(
                Shape(each.shape[0], each.shape[1], _kernels.FLOATS[each.dtype], not own)
                for each, own in zip(parameters, trains, strict=True)
            )
            features = [*map(Pooling, numbers, self._modes, self._paddings)] or [Pooling(0, "sum")]
            device = parameters[0].get_device()
            known = self._layout = trains, cached_layout(device, shapes, tuple(features))
        layout: Layout = known[1]
        return layout

    def find_winners(
        self, layout: Layout, parameters: Sequence[Tensor], bags: Bags, pooled: Tensor
    ) -> tuple[Tensor | None, list[Tensor]]:
        """Also returns those of each split max as float32 bits, counted within their bags."""
        if not layout.has_max:  # Any max is frozen, so no winner matters.
            return None, [torch.zeros_like(pooled[:, own]) for own in self._split_maxima.values()]
        stored = layout.stored(parameters)
        winners = layout.native.find_winners(how_for(pooled), bags.for_extension(), stored)
        firsts = bags.offsets[:-1].view(len(self._modes), len(pooled), 1)
        return winners, [
            (winners.view(pooled.shape)[:, columns] - firsts[number]).view(torch.float32)
            for number, columns in self._split_maxima.items()
        ]

    def __getstate__(self) -> dict[str, Any]:
        """A plan cannot be pickled."""
        return {key: own for key, own in vars(self).items() if key != "_layout"}


def by_rank(values: Tensor, counts: list[list[int]]) -> list[list[Tensor]]:
    """Gives each rank its entries' values, as a row for each shard."""
    if not counts:  # A rank that is alone kept its batch, and joined nothing.
        return [[values[None]]]
    sizes = [*itertools.chain(*zip(*counts, strict=True))]
    runs = torch.split(values[None], sizes, 1) if sizes else []
    return [[*runs[rank :: len(counts)]] for rank in range(len(counts))]


def _by_shard(values: Sequence[Tensor], counts: list[list[int]]) -> Tensor:
    """Reorders the ranks' entries, so that those of a shard follow one another."""
    if not counts[0]:  # This rank has no shard.
        return values[0]
    runs = map(torch.split, values, counts)
    return torch.cat([*itertools.chain(*zip(*runs, strict=True))])
