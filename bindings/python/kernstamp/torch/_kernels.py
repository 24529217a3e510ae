"""Runs look-ups on plain tensors, below torch's dispatcher."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays import streams
from .._arrays.tensors import TORCH
from .._errors import Error, one_of
from .._group import EmbeddingGroup, Feature
from . import _plans

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
FORMATS = tuple(name for name in _native.FORMATS if name not in _native.TWO_ARRAY_FORMATS)
MODES = ("sum", "mean", "max")

_NARROW = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32)


def dim_of(table: Tensor, format: str) -> int:
    one_of("format", format, FORMATS)
    if table.dim() != 2:
        raise Error(f"table: its shape is {tuple(table.shape)}, but it must be 2-D")
    return _native.dim_of(format, int(table.shape[1]) * table.element_size())


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    format: str,
    mode: str,
    padding_idx: int | None,
    include_last_offset: bool,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """Implements torch.ops.kernstamp.embedding_bag."""
    one_of("mode", mode, MODES)
    bounds = offsets if include_last_offset else _closed(offsets, indices.numel())
    feature = (table, format, mode, padding_idx, None, None, None, False, None)
    pool = partial(_native.embedding_bag, feature, None)
    return _run(pool, table, indices, bounds, weights, dtype, wait)


def embedding_bags(
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    formats: Sequence[str],
    modes: Sequence[str],
    padding_idx: Sequence[int],
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """Implements torch.ops.kernstamp.embedding_bags."""
    group = _group_for(tables, formats, modes, padding_idx)
    bags_of(offsets, len(tables))
    pool = partial(group._native.pool, tables[0])
    return _run(pool, tables[0], indices, offsets, weights, dtype, wait)


def with_last(offsets: Tensor, entries: int) -> Tensor:
    """Appends the end of the last bag, which a narrow dtype might not hold."""
    if offsets.ndim != 1:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but it must be 1-D")
    wide = offsets.long() if offsets.dtype in _NARROW else offsets
    return torch.cat([wide, wide.new_full((1,), entries)])


def bags_of(offsets: Any, tables: int) -> Any:
    """Counts the bags of each table. While compiling, the count is a symbol."""
    if offsets.ndim != 1 or offsets.shape[0] == 0:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but must be (bags + 1,)")
    return (offsets.shape[0] - 1) // tables


def check_lists(tables: Sequence[Tensor], *settings: Sequence[object]) -> None:
    if not tables or any(len(each) != len(tables) for each in settings):
        raise Error("tables: give one or more, and a format, a mode and a padding_idx for each")


def _group_for(
    tables: Sequence[Tensor], formats: Sequence[str], modes: Sequence[str], paddings: Sequence[int]
) -> EmbeddingGroup:
    key = (TORCH.layouts(tuple(tables)), *formats, *modes, *paddings)
    capturing = bool(tables) and tables[0].is_cuda and torch.cuda.is_current_stream_capturing()
    if (found := _plans.find(key, capturing)) is not None:
        return found
    check_lists(tables, formats, modes, paddings)
    # Any other table is copied, and the copy would miss later changes.
    in_place = all(TORCH.has_rows(each, tables[0].get_device()) for each in tables)
    group = EmbeddingGroup(
        Feature(
            _plans.borrowed(table) if in_place else table.detach(),
            format=one_of("format", format, FORMATS),
            mode=one_of("mode", mode, MODES),
            padding_idx=None if padding == -1 else padding,
        )
        for table, format, mode, padding in zip(tables, formats, modes, paddings, strict=True)
    )
    if in_place:
        _plans.keep(key, group, tables)
    return group


def _closed(offsets: Tensor, entries: int) -> object:
    """Does what `with_last` does. On the CPU the extension is quicker at it."""
    closed = _native.with_last_offset(offsets, entries) if offsets.is_cpu else None
    if closed is not None:
        return closed
    TORCH.require_storage("offsets", offsets)
    return with_last(offsets, entries)


def _run(
    pool: Callable[..., Any],
    table: Tensor,
    indices: Tensor,
    offsets: object,
    weights: Tensor | None,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """Every GPU call is queued alike, so that one which waits also warms up for a capture."""
    if dtype not in FLOATS:
        raise Error(f"dtype: it is {dtype}, but must be float32, float16 or bfloat16")
    on_gpu = table.is_cuda
    threads = 1 if on_gpu else min(torch.get_num_threads(), _native.MAX_THREADS)
    bags = (indices, offsets, None, weights, None, None, FLOATS[dtype], "fail", threads)
    # It has no out, only queues, and is in an operator.
    result: Tensor = pool(bags, None, False, True)
    if wait and on_gpu and not torch.cuda.is_current_stream_capturing():
        device = table.get_device()
        streams.get(device, TORCH.current_stream(device), waits=False).synchronize()
    return result
