"""Describes the tables of sharded bags, from a file or from their shapes, and draws new rows."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._errors import Error, integer, one_of, shown
from .._table_file.header import StoredTable, is_text, within
from . import _kernels
from ._batches import DTYPES
from ._pages import advise_huge_pages
from ._placement import Shard
from ._routing import Table
from ._safetensors import Stored

_BLOCK = 1 << 18  # About so many elements have a generator of their own.
_MAX_DIM = 1 << 20


@dataclass(frozen=True)
class ShardedTable:
    """Names a matrix in a safetensors file or gives a new one's shape, and says how it is pooled.

    A file from `kernstamp.save_tables` has the format, and the mode and padding that are left out.
    """

    name: str
    _: KW_ONLY
    mode: str | None = None  # "sum", unless the file says otherwise
    padding_idx: int | None = None
    format: str | None = None  # needed for uint8 that the file does not describe
    lookups: float = 1  # in a typical sample, to balance the ranks' work
    rows: int | None = None
    dim: int | None = None
    std: float = 1  # of a new table's normal values


class Described(NamedTuple):
    table: Table
    format: str
    columns: int  # as it is stored
    row_bytes: int
    source: object  # It is equal for the features of one table.


def listed(given: Iterable[ShardedTable | str]) -> list[ShardedTable]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    specs = [ShardedTable(each) if isinstance(each, str) else each for each in items]
    if not specs or not all(isinstance(each, ShardedTable) for each in specs):
        raise Error(f"tables: it is {shown(given)}, but must list ShardedTables or names")
    for spec in specs:
        if not is_text(spec.name):
            raise Error(f"tables: the name {shown(spec.name)} is not Unicode text")
    return specs


def describe_stored(spec: ShardedTable, stored: Stored) -> Described:
    with within(f"table {spec.name!r}"):
        spec = _completed(spec, stored.table) if stored.table else spec
        own: Sequence[str] = (
            [_kernels.FLOATS[stored.dtype]]
            if stored.dtype in _kernels.FLOATS
            else _kernels.one_tensor_formats()
        )
        format = one_of("format", spec.format or (own[0] if len(own) == 1 else None), own)
        no_rows = torch.empty((0, stored.columns), dtype=stored.dtype)
        dim = stored.table.dim if stored.table else _kernels.dim_of(no_rows, format)
        for name, given, found in (("rows", spec.rows, stored.rows), ("dim", spec.dim, dim)):
            if given not in (None, found):
                raise Error(f"{name}: it is {shown(given)}, but the file has {found}")
        source = (stored.file.path, stored.start, dim) if stored.rows else spec.name
        table = _pooled(spec, stored.rows, dim)
        return Described(table, format, stored.columns, stored.row_bytes, source)


def describe_new(specs: Sequence[ShardedTable]) -> list[Described]:
    """A name that comes again is another feature of the same table, and needs no shape."""
    firsts: dict[str, ShardedTable] = {}
    described = []
    for spec in specs:
        first = firsts.setdefault(spec.name, spec)
        with within(f"table {spec.name!r}"):
            if first.rows is None or first.dim is None:
                raise Error("with no file, it needs rows and dim")
            rows, dim = integer("rows", first.rows, 0), integer("dim", first.dim, 1, _MAX_DIM)
            format = one_of("format", first.format or "f32", [*DTYPES])
            for name, known in (("rows", rows), ("dim", dim), ("format", format)):
                if (given := getattr(spec, name)) not in (None, known):
                    raise Error(f"{name}: it is given as {known}, and again as {shown(given)}")
            if _amount("std", spec.std) != first.std and spec.std != 1:
                raise Error(f"std: it is given as {first.std}, and again as {spec.std}")
            table, row_bytes = _pooled(spec, rows, dim), dim * DTYPES[format].itemsize
            described.append(Described(table, format, dim, row_bytes, spec.name))
    return described


def draw(
    spec: ShardedTable, described: Described, shard: Shard, seed: int, device: torch.device
) -> Tensor:
    """A row's values follow from the seed, the table's name and the row's number alone."""
    table, first, end = described.table, shard.first_row, shard.first_row + shard.rows
    rows = torch.empty((shard.rows, table.dim), dtype=DTYPES[described.format], device=device)
    advise_huge_pages(rows)
    name = int.from_bytes(hashlib.sha256(spec.name.encode()).digest(), "little")
    step = max(1, _BLOCK // table.dim)
    for start in range(first - first % step, end, step):
        sequence = np.random.SeedSequence(name << 64 | seed, spawn_key=(start // step,))
        shape = (min(step, end - start), table.dim)
        block = np.random.Generator(np.random.PCG64(sequence)).standard_normal(shape, np.float32)
        kept = torch.from_numpy(block[max(0, first - start) :]).mul_(float(spec.std))
        rows[max(0, start - first) :][: len(kept)] = kept
    if first <= table.padding < end:
        rows[table.padding - first] = 0
    return rows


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


def _pooled(spec: ShardedTable, rows: int, dim: int) -> Table:
    padding = -1
    if spec.padding_idx is not None:
        padding = integer("padding_idx", spec.padding_idx, -rows, rows - 1) % rows
    _amount("lookups", spec.lookups)
    mode = one_of("mode", "sum" if spec.mode is None else spec.mode, _kernels.MODES)
    return Table(rows, dim, mode, padding)


def _amount(name: str, given: object) -> float:
    if not (isinstance(given, Real) and 0 <= float(given) < math.inf):
        raise Error(f"{name}: it is {shown(given)}, but must be a number from 0 up")
    return float(given)
