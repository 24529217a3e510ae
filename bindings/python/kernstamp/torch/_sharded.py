"""Spreads embedding tables over the ranks of a process group."""

import contextlib
import itertools
import math
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._errors import Error, integer, one_of, shown
from .._table_file.header import StoredTable
from . import _kernels, _versions
from ._checkpoint import Checkpoint, Stored
from ._exchange import Exchange
from ._placement import Demand, Shard, place
from ._routing import Routed, Router, Table

_SENDING = 16  # about how many bytes a rank can look up in the time that it takes to send one
_FAILED = -1  # in place of a module's identity, which is never negative
_STATE_KEY = "_extra_state"  # torch's name for it


@dataclass(frozen=True)
class ShardedTable:
    """Names a matrix in a safetensors checkpoint, and says how it is pooled.

    A file from `kernstamp.save_tables` has the format, and the mode and padding that are left out.
    """

    name: str
    _: KW_ONLY
    mode: str | None = None  # "sum", unless the file says otherwise
    padding_idx: int | None = None
    format: str | None = None  # needed for uint8 that the file does not describe
    lookups: float = 1  # in a typical sample, to balance the ranks' work


class ShardedEmbeddingBags(torch.nn.Module):
    """Each rank reads its own shards of `tables` from `path`, and pools them for all ranks.

    `path` is a safetensors file, or the JSON index of several. Making one, and each call, is
    collective: every rank of `group` must take part. `max_bytes` is the most that a rank may hold,
    by default a quarter more than an even share. `device` is by default the CPU, or under NCCL the
    current GPU.
    """

    shards: tuple[Shard, ...]
    dims: tuple[int, ...]
    # A pickle may lack these two.
    _fingerprints: tuple[int, ...] = ()  # of each table's format, shape and bytes
    _identity = 0  # of all that the ranks of one call must agree on

    def __init__(
        self,
        path: str | os.PathLike[str],
        tables: Iterable[ShardedTable | str],
        *,
        max_bytes: int | None = None,
        group: "dist.ProcessGroup | None" = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        exchange = Exchange(group, None if device is None else torch.device(device))
        self._exchange = exchange
        with contextlib.ExitStack() as closing:
            with exchange.together():
                specs = _specs(tables)
                checkpoint = closing.enter_context(Checkpoint(Path(path)))
                stored = [checkpoint.find(spec.name) for spec in specs]
                formats, layout = self._place(specs, stored, max_bytes)
            if odd := _differing_rank(exchange.gather([layout])):
                raise Error(f"rank {odd} was given other tables or another max_bytes than rank 0")
            names = [spec.name for spec in specs]
            _versions.compare_samples(exchange, names, stored)
            own = [shard for shard in self.shards if shard.rank == exchange.rank]
            with exchange.together():
                self._rows = [
                    checkpoint.read(stored[s.table], s.first_row, s.rows, exchange.device)
                    for s in own
                ]
            held = zip(own, self._rows, strict=True)
            checksums = _versions.agreed_checksums(exchange, checkpoint, names, stored, held)
        for number, shard in enumerate(own):
            if table := stored[shard.table].table:  # Its rows may end in padding.
                rows, used = self._rows[number], _native.row_bytes(table.format, table.dim)
                self._rows[number] = rows[:, : used // rows.element_size()]
        self._fingerprints = tuple(
            _digest(format, table.rows, table.columns, checksum)
            for format, table, checksum in zip(formats, stored, checksums, strict=True)
        )
        self._identity = _digest(layout, checksums)

    @property
    def bytes_sent(self) -> int:
        """Counts what this rank sent to the others in the last call."""
        return self._exchange.bytes_sent

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, input: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Pools this rank's batch, which may be empty, as a group would. The result is float32."""
        exchange = self._exchange.current()
        exchange.bytes_sent = 0
        failure, samples = None, 0
        requests = [torch.empty(0, dtype=torch.int32, device=exchange.device)] * exchange.ranks
        try:
            self._check_rank(exchange)
            routed = self._router.route(input, offsets, per_sample_weights)
            requests, samples = self._requests(routed), routed.lengths.shape[1]
        except Exception as error:
            failure = error
        sent = [len(request) for request in requests]
        head = [
            self._identity if failure is None else _FAILED,
            samples,
            per_sample_weights is not None,
        ]
        heard = exchange.swap_numbers([[*head, size] for size in sent])
        identities = [identity for identity, *_ in heard]
        if _FAILED in identities:
            exchange.raise_together(failure)
        if odd := _differing_rank(identities):
            raise Error(f"rank {odd} called a module with other tables than rank 0 did")

        asked = exchange.swap(torch.cat(requests), sent, [size for *_, size in heard])
        # Each answer ends with whether its rank failed, which then needs no collective of its own.
        sizes = [theirs * self._widths[exchange.rank] + 1 for _, theirs, *_ in heard]
        answers = torch.empty(sum(sizes), dtype=torch.float32, device=exchange.device)
        parts = torch.split(answers, sizes)
        try:
            for part, request, (_, theirs, weighted, _) in zip(parts, asked, heard, strict=True):
                if len(part) > 1:
                    part[:-1] = self._pool(request, theirs, bool(weighted)).view(-1)
        except Exception as error:
            failure = error
        answers[[end - 1 for end in itertools.accumulate(sizes)]] = float(failure is not None)
        answered = exchange.swap(answers, sizes, [samples * width + 1 for width in self._widths])
        if torch.stack([answer[-1] for answer in answered]).any():
            exchange.raise_together(failure)

        by_shard: list[Tensor] = []
        for answer, width, own in zip(answered, self._widths, self._dims_by_rank, strict=True):
            by_shard += torch.split(answer[:-1].view(samples, width), own, dim=1) if own else ()
        return self._router.combine(routed.lengths, by_shard)

    def get_extra_state(self) -> Tensor:
        """The state dict has a fingerprint of each table, in place of its rows."""
        # Numbers below 256 survive a cast of the whole state dict to any float.
        rows = [list(each.to_bytes(4, "little")) for each in self._fingerprints]
        return torch.tensor(rows, dtype=torch.int64, device=self._exchange.device)

    def set_extra_state(self, state: Any) -> None:
        """Raises Error for the state of other tables, since it cannot bring their rows."""
        own = self.get_extra_state()
        if not isinstance(state, Tensor) or state.shape != own.shape:
            raise Error("it was saved with another number of sharded tables")
        for number, (theirs, ours) in enumerate(zip(state.tolist(), own.tolist(), strict=True)):
            if theirs != ours:
                raise Error(f"it was saved with other rows in sharded table {number}")

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A state without the key says nothing of the tables, and loads."""
        key = prefix + _STATE_KEY
        try:
            super()._load_from_state_dict({key: self.get_extra_state(), **state}, prefix, *rest)
        except Error as error:
            raise Error(
                f"{key}: {error}. Make this module from the checkpoint that has those tables, or "
                "delete the key to keep these"
            ) from None

    def _check_rank(self, now: Exchange) -> None:
        if now is not (made := self._exchange):
            raise Error(
                f"this module holds the rows of rank {made.rank} of {made.ranks}, but was called "
                f"on rank {now.rank} of {now.ranks}; make it on every rank, from the checkpoint"
            )

    def _place(
        self, specs: Sequence[ShardedTable], stored: Sequence[Stored], max_bytes: int | None
    ) -> tuple[Sequence[str], int]:
        """Returns the tables' formats, and a digest of the layout that the ranks must agree on."""
        formats, tables = zip(*map(_described, specs, stored), strict=True)
        demands = [
            Demand(own.rows, own.row_bytes, spec.lookups * own.row_bytes + _SENDING * 4 * table.dim)
            for spec, own, table in zip(specs, stored, tables, strict=True)
        ]
        limit = None if max_bytes is None else integer("max_bytes", max_bytes, 1)
        rank, ranks, device = self._exchange.rank, self._exchange.ranks, self._exchange.device
        self.shards = tuple(place(demands, ranks, limit))
        self.dims = tuple(table.dim for table in tables)
        self._router = Router(tables, self.shards, device)
        self._dims_by_rank = [
            [self.dims[s.table] for s in self.shards if s.rank == r] for r in range(ranks)
        ]
        self._widths = [sum(dims) for dims in self._dims_by_rank]

        own = [shard for shard in self.shards if shard.rank == rank]
        modes = ["max" if tables[shard.table].mode == "max" else "sum" for shard in own]
        self._settings = ([formats[shard.table] for shard in own], modes, [-1] * len(own))
        return formats, _digest([spec.name for spec in specs], formats, tables, self.shards)

    def _requests(self, routed: Routed) -> list[Tensor]:
        """Gives each rank its shards' lengths, their rows and the weights' bits, in int32."""
        lengths = torch.split(routed.lengths, [len(dims) for dims in self._dims_by_rank])
        entries = torch.stack([own.sum() for own in lengths]).tolist()
        columns = [[own.view(-1) for own in lengths], torch.split(routed.rows, entries)]
        if routed.weights is not None:
            columns.append(torch.split(routed.weights.view(torch.int32), entries))
        return [torch.cat(parts) for parts in zip(*columns, strict=True)]

    def _pool(self, request: Tensor, samples: int, weighted: bool) -> Tensor:
        bags = len(self._rows) * samples
        offsets = torch.nn.functional.pad(request[:bags].cumsum(0), (1, 0))
        entries = (len(request) - bags) // (1 + weighted)
        weights = request[bags + entries :].view(torch.float32) if weighted else None
        rows = request[bags : bags + entries]
        return _kernels.embedding_bags(
            self._rows, rows, offsets, weights, *self._settings, torch.float32, True
        )


def _specs(given: Iterable[ShardedTable | str]) -> list[ShardedTable]:
    listed = [] if isinstance(given, str) else list(given)
    specs = [ShardedTable(each) if isinstance(each, str) else each for each in listed]
    if not specs or not all(isinstance(each, ShardedTable) for each in specs):
        raise Error(f"tables: it is {shown(given)}, but must list ShardedTables or names")
    return specs


def _digest(*values: object) -> int:
    return zlib.crc32(repr(values).encode())


def _differing_rank(heard: Sequence[object]) -> int | None:
    """Finds the first rank that said something else than rank 0."""
    return next((rank for rank, theirs in enumerate(heard) if theirs != heard[0]), None)


def _completed(spec: ShardedTable, saved: StoredTable) -> ShardedTable:
    """Takes from a table file what the caller left out."""
    if spec.format not in (None, saved.format):
        raise Error(f"format: it is {shown(spec.format)}, but the file has it as {saved.format}")
    if saved.pruned or saved.pruning_map is not None:
        raise Error("it was saved with pruning, which sharded bags lack")
    if saved.scale_bias is not None:
        raise Error(f"sharded bags need each scale in its row, and {saved.format} keeps them apart")
    return replace(
        spec,
        format=saved.format,
        mode=saved.mode if spec.mode is None else spec.mode,
        padding_idx=saved.padding_idx if spec.padding_idx is None else spec.padding_idx,
    )


def _described(spec: ShardedTable, stored: Stored) -> tuple[str, Table]:
    try:
        spec = _completed(spec, stored.table) if stored.table else spec
        own: Sequence[str] = (
            [_kernels.FLOATS[stored.dtype]]
            if stored.dtype in _kernels.FLOATS
            else _kernels.one_tensor_formats()
        )
        format = one_of("format", spec.format or (own[0] if len(own) == 1 else None), own)
        no_rows = torch.empty((0, stored.columns), dtype=stored.dtype)
        dim = stored.table.dim if stored.table else _kernels.dim_of(no_rows, format)
        padding = -1
        if spec.padding_idx is not None:
            padding = (
                integer("padding_idx", spec.padding_idx, -stored.rows, stored.rows - 1)
                % stored.rows
            )
        if not (isinstance(spec.lookups, int | float) and 0 <= spec.lookups < math.inf):
            raise Error(f"lookups: it is {shown(spec.lookups)}, but must be a number from 0 up")
        mode = one_of("mode", "sum" if spec.mode is None else spec.mode, _kernels.MODES)
        return format, Table(stored.rows, dim, mode, padding)
    except Error as error:
        raise Error(f"table {spec.name!r}: {error}") from None
