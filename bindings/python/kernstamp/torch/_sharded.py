"""Spreads embedding tables over the ranks of a process group. Pickles name this module."""

import contextlib
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._errors import Error, flag, integer
from .._table_file.header import checked_path, within
from . import _sharded_state, _versions
from ._batches import DTYPES
from ._exchange import Exchange, differing_rank
from ._owner import Owner
from ._placement import Demand, Shard, place
from ._routing import Router, Table
from ._safetensors import TensorFiles
from ._sharded_call import Shards, look_up
from ._sharded_rows import Span
from ._sharded_state import STATE_KEY, TrainedShard
from ._sharded_tables import Described, ShardedTable, describe_new, describe_stored, draw, listed

_SENDING = 16  # about how many bytes a rank can look up in the time that it takes to send one


class ShardedEmbeddingBags(torch.nn.Module):
    """Each rank holds its own shards of `tables`, and pools them for all ranks.

    `path` is a safetensors file, or the JSON index of several. With None, the tables are new ones
    that follow from `seed`. Making a module, each call and each backward pass are collective: every
    rank of `group` must take part. `max_bytes` is the most that a rank may hold, by default a
    quarter more than an even share. `device` is by default the CPU, or under NCCL the current GPU.
    With `trainable`, each table is a parameter, whose gradient is the mean over ranks.
    """

    shards: tuple[Shard, ...]
    dims: tuple[int, ...]
    # A pickle may lack these.
    _fingerprints: tuple[int, ...] = ()  # of each table's format, shape and bytes
    _identity = 0  # of all that the ranks of one call must agree on
    _description: str | None = None  # of tables that train
    _numbers: Sequence[int] = ()  # It has the parameter of each of this rank's shards.

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        tables: Iterable[ShardedTable | str],
        *,
        max_bytes: int | None = None,
        group: "dist.ProcessGroup | None" = None,
        device: torch.device | str | None = None,
        trainable: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        exchange = Exchange(group, None if device is None else torch.device(device))
        self._exchange, device = exchange, exchange.device
        with contextlib.ExitStack() as closing:
            with exchange.together():
                specs, seed = listed(tables), integer("seed", seed, 0, 2**64 - 1)
                if path is None:
                    described = describe_new(specs)
                else:
                    files = closing.enter_context(TensorFiles(checked_path(path)))
                    stored = [files.find(spec.name) for spec in specs]
                    described = [*map(describe_stored, specs, stored)]
                trainable = flag("trainable", trainable)
                origins = _origins(specs, described, trainable)
                # A table that is only served has a copy for each feature, which spreads the load.
                firsts = origins if trainable else range(len(specs))
                self._place(specs, described, firsts, max_bytes)
                drawn = [(seed, specs[own].std) for own in origins] if path is None else None
                names = [spec.name for spec in specs]
                kinds = [(each.table, each.format) for each in described]
                layout = _digest(names, kinds, self.shards, trainable, drawn)
            if odd := differing_rank(exchange.gather([layout])):
                raise Error(
                    f"rank {odd} was given other tables than rank 0, or another max_bytes, "
                    "trainable or seed"
                )
            if path is not None:
                _versions.compare_samples(exchange, names, stored)
            own = [s for s in self.shards if s.rank == exchange.rank and firsts[s.table] == s.table]
            with exchange.together():
                rows = [
                    draw(specs[origins[s.table]], described[origins[s.table]], s, seed, device)
                    if path is None
                    else files.read(stored[s.table], s.first_row, s.rows, device)
                    for s in own
                ]
            checksums: Sequence[object]
            if drawn is None:
                held = zip(own, rows, strict=True)
                checksums = _versions.agreed_checksums(exchange, files, names, stored, held)
            else:
                checksums = [*zip(names, drawn, kinds, strict=True)]
        rows = [_without_gaps(each, described[s.table]) for s, each in zip(own, rows, strict=True)]
        self._identity = _digest(layout, checksums)
        if trainable:
            self._add_parameters(described, firsts, dict(zip(own, rows, strict=True)))
            self._description = _sharded_state.describe(names, firsts, described)
        else:
            self._rows = rows
            self._fingerprints = tuple(
                _digest(each.format, each.table.rows, each.columns, checksum)
                for each, checksum in zip(described, checksums, strict=True)
            )

    @property
    def bytes_sent(self) -> int:
        """Counts what this rank sent to the others in the last call, and in its backward pass."""
        return self._exchange.bytes_sent

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, input: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Pools this rank's batch, which may be empty, as a group would. The result is float32."""
        shards: Any = self._modules.values()
        parameters = [shard._parameters["weight"] for shard in shards]
        rows = [parameters[number] for number in self._numbers] if parameters else self._rows
        fixed = (self._exchange, self._router, self._owner, self._identity)
        own = Shards(*fixed, rows, parameters, self._numbers)
        return look_up(own, input, offsets, per_sample_weights)

    def get_extra_state(self) -> Tensor | str:
        """It describes tables that train. Of the others it has fingerprints, in place of rows."""
        return self._description or _sharded_state.encoded(
            self._fingerprints, self._exchange.device
        )

    def set_extra_state(self, state: Any) -> None:
        """Raises Error for the state of other tables."""
        if self._description:
            _sharded_state.check_description(state, self._description)
        else:
            _sharded_state.check_fingerprints(state, self._fingerprints)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A state without the key says nothing of the tables, and loads."""
        key = prefix + STATE_KEY
        with within(key):
            super()._load_from_state_dict({key: self.get_extra_state(), **state}, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of release a92e77e has the tables in its router, and the formats in a list."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_owner" not in state:
            self._prepare(vars(self._router)["_tables"], vars(self).pop("_settings")[0])

    def _place(
        self,
        specs: Sequence[ShardedTable],
        described: Sequence[Described],
        firsts: Sequence[int],
        max_bytes: int | None,
    ) -> None:
        """The features of one table have the same shards."""
        features: dict[int, list[int]] = {}
        for number, first in enumerate(firsts):
            features.setdefault(first, []).append(number)
        demands = []
        for first, own in features.items():
            table, size = described[first].table, described[first].row_bytes
            load = sum(specs[n].lookups * size + _SENDING * 4 * table.dim for n in own)
            demands.append(Demand(table.rows, size, load))
        limit = None if max_bytes is None else integer("max_bytes", max_bytes, 1)
        placed, users = place(demands, self._exchange.ranks, limit), [*features.values()]
        self.shards = tuple(sorted(s._replace(table=n) for s in placed for n in users[s.table]))
        self.dims = tuple(each.table.dim for each in described)
        formats = [described[s.table].format for s in self.shards if s.rank == self._exchange.rank]
        self._prepare([each.table for each in described], formats)

    def _prepare(self, tables: Sequence[Table], own_formats: Sequence[str]) -> None:
        exchange = self._exchange
        self._router = Router(tables, self.shards, exchange.ranks, exchange.device)
        own = [shard for shard in self.shards if shard.rank == exchange.rank]
        self._owner = Owner(tables, own, own_formats)

    def _add_parameters(
        self, described: Sequence[Described], firsts: Sequence[int], held: dict[Shard, Tensor]
    ) -> None:
        """Every rank has each table's parameter, if only with no rows, so their keys agree."""
        exchange, by_table = self._exchange, {shard.table: shard for shard in held}
        numbers = {first: number for number, first in enumerate(dict.fromkeys(firsts))}
        for first in numbers:
            table, dtype = described[first].table, DTYPES[described[first].format]
            if shard := by_table.get(first):
                rows = held[shard]
            else:
                rows = torch.empty((0, table.dim), dtype=dtype, device=exchange.device)
            span = Span(shard.first_row if shard else 0, table.rows, exchange)
            self.add_module(str(first), TrainedShard(rows, span))
        self._numbers = [numbers[firsts[s.table]] for s in self.shards if s.rank == exchange.rank]


def _origins(
    specs: Sequence[ShardedTable], described: Sequence[Described], trainable: bool
) -> list[int]:
    """Finds the first feature of each one's table."""
    for spec, each in zip(specs, described, strict=True):
        if trainable and each.format not in DTYPES:
            raise Error(
                f"table {spec.name!r}: it is packed as {each.format}, and only floats can be "
                "trained. Serve it from a module of its own"
            )
    firsts: dict[object, int] = {}
    return [firsts.setdefault(each.source, number) for number, each in enumerate(described)]


def _without_gaps(rows: Tensor, described: Described) -> Tensor:
    """The rows of a table file may end in padding."""
    used = _native.row_bytes(described.format, described.table.dim) // rows.element_size()
    return rows[:, :used]


def _digest(*values: object) -> int:
    return zlib.crc32(repr(values).encode())
