"""Runs look-ups on plain tensors, below torch's dispatcher."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays.tensors import PLAIN, TORCH
from .._errors import Error, one_of
from .._group import EmbeddingGroup, Feature
from . import _plans
from ._models import named

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
MODES = ("sum", "mean", "max")

_NARROW = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32)


def one_tensor_formats() -> list[str]:
    """Loading a pack may add some."""
    return [name for name in _native.formats() if name not in _native.TWO_ARRAY_FORMATS]


_KNOWN_FORMATS = tuple(one_tensor_formats())


def checked_format(given: object, name: str = "format") -> str:
    """Only a format that came with a later pack takes a look at the present list."""
    is_known = isinstance(given, str) and given in _KNOWN_FORMATS
    return one_of(name, given, _KNOWN_FORMATS if is_known else one_tensor_formats())


def dim_of(table: Tensor, format: str) -> int:
    checked_format(format)
    if table.dim() != 2:
        raise Error(f"table: its shape is {tuple(table.shape)}, but it must be 2-D")
    return _native.dim_of(format, int(table.shape[1]) * table.element_size())


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    format: str,
    mode: str,
    padding_idx: int | None,
    include_last_offset: bool,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """Implements torch.ops.kernstamp.embedding_bag. With no offsets, each row is a bag."""
    one_of("mode", mode, MODES)
    _check_dtype(dtype)
    bags, settings = (indices, offsets, weights), (format, mode, padding_idx)
    owner = table if wait else False
    try:
        pooled: Tensor | None = _native.look_up(
            table, *bags, *settings, include_last_offset, dtype, owner
        )
        if pooled is not None:
            return pooled
        feature = (table, *settings, None, None, None, False, None)
        pool = functools.partial(_native.embedding_bag, feature, None)
        return _run(pool, table, *closed(*bags, include_last_offset), dtype, owner)
    except Error as error:
        raise named(error, table) from None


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
    group = _group_for(tables, formats, modes, [None if p == -1 else p for p in padding_idx])
    return pool_group(group, tables, indices, offsets, weights, dtype, wait)


def pool_group(
    group: EmbeddingGroup,
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    _check_dtype(dtype)
    bags_of(offsets, len(tables))
    pool, owner = functools.partial(group._native.pool, tables[0]), list(tables)
    try:
        return _run(pool, tables[0], indices, offsets, weights, dtype, owner if wait else False)
    except Error as error:
        raise named(error, owner) from None


def pool_tables(
    tables: Sequence[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int | None],
    summary: str,
    bags: Sequence[Any],
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """With `wait`, a bad index raises here, even within a converted model that waits later."""
    group = _group_for(tables, formats, modes, paddings, summary)
    indices, offsets, weights = bags
    pool = functools.partial(group._native.pool, tables[0])
    return _run(pool, tables[0], indices, offsets, weights, dtype, wait)


def joined_bags(
    tables: Sequence[Tensor],
    indices: list[Tensor],
    offsets: list[Tensor | None],
    weights: list[Tensor],
    settings: str,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    """Implements torch.ops.kernstamp.joined_bags, which gives many look-ups' results side by side.

    The dispatcher passes one string in less time than four lists, so `settings` is JSON.
    """
    formats, modes, paddings, has_last = parsed(settings)

    def one(number: int) -> Tensor:
        bags = (indices[number], offsets[number], weights[number] if weights else None)
        own = (formats[number], modes[number], paddings[number], has_last[number])
        return embedding_bag(tables[number], *bags, *own, dtype, wait)

    if len(tables) == 1:
        return one(0)
    if joined := _native.join_bags(tables[0], indices, offsets, weights, has_last, wait):
        try:
            return pool_tables(tables, formats, modes, paddings, settings, joined, dtype, wait)
        except Error:
            pass  # The look-up that is at fault says so in its own terms.
    return torch.cat([one(number) for number in range(len(tables))], 1)


@functools.lru_cache(maxsize=256)
def parsed(settings: str) -> tuple[tuple[Any, ...], ...]:
    """Returns the formats, modes, padding indices and include_last_offset of the look-ups."""
    return tuple(map(tuple, json.loads(settings)))


def closed(
    indices: Tensor, offsets: Tensor | None, weights: Tensor | None, include_last_offset: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Turns torch's forms of bags into flat indices, and offsets that end with their number."""
    if offsets is None:
        if indices.ndim != 2:
            raise Error(
                f"indices: its shape is {tuple(indices.shape)}, but with no offsets it must be 2-D"
            )
        offsets = torch.arange(indices.shape[0] + 1, device=indices.device) * indices.shape[1]
        return (
            flat("input", indices),
            offsets,
            None if weights is None else flat("per_sample_weights", weights),
        )
    if include_last_offset:
        return indices, offsets, weights
    if offsets.ndim != 1:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but it must be 1-D")
    _require_storage("offsets", offsets)
    wide = offsets.long() if offsets.dtype in _NARROW else offsets  # The end might not fit.
    return indices, torch.cat([wide, wide.new_full((1,), indices.numel())]), weights


def flat(name: str, tensor: Tensor) -> Tensor:
    _require_storage(name, tensor)
    return tensor.reshape(-1)


def _require_storage(name: str, tensor: Tensor) -> None:
    """torch would read past a storage that was cut short."""
    if not torch.compiler.is_compiling() and type(tensor) in PLAIN:
        TORCH.require_storage(name, tensor)


def bags_of(offsets: Any, tables: int) -> Any:
    """Counts the bags of each table. While compiling, the count is a symbol."""
    if offsets.ndim != 1 or offsets.shape[0] == 0:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but must be (bags + 1,)")
    return (offsets.shape[0] - 1) // tables


def check_lists(tables: Sequence[Tensor], *settings: Sequence[object]) -> None:
    if not tables or any(len(each) != len(tables) for each in settings):
        raise Error("tables: give one or more, and a format, a mode and a padding_idx for each")


def _group_for(
    tables: Sequence[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int | None],
    summary: str | None = None,
) -> EmbeddingGroup:
    """A `summary` of the three lists makes a key that is quicker to find."""
    key = (TORCH.layouts(tuple(tables)), summary or (*formats, *modes, *paddings))
    found = _plans.find(key, bool(tables) and is_capturing(tables[0]))
    return found or _plan(key, tables, formats, modes, paddings)


def is_capturing(table: Tensor) -> bool:
    return table.is_cuda and torch.cuda.is_current_stream_capturing()


def plan_group(
    key: object,
    tables: Sequence[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
) -> EmbeddingGroup:
    """As in the operator, a padding of -1 is none."""
    return _plan(key, tables, formats, modes, [None if p == -1 else p for p in paddings])


def _plan(
    key: object,
    tables: Sequence[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int | None],
) -> EmbeddingGroup:
    check_lists(tables, formats, modes, paddings)
    # Any other table is copied, and the copy would miss later changes.
    in_place = all(TORCH.has_rows(each, tables[0].get_device()) for each in tables)
    group = EmbeddingGroup(
        Feature(
            _plans.borrowed(table) if in_place else table.detach(),
            format=checked_format(format),
            mode=one_of("mode", mode, MODES),
            padding_idx=padding,
        )
        for table, format, mode, padding in zip(tables, formats, modes, paddings, strict=True)
    )
    if in_place:
        _plans.keep(key, group, tables)
    return group


def _check_dtype(dtype: torch.dtype) -> None:
    if dtype not in FLOATS:
        raise Error(f"dtype: it is {dtype}, but must be float32, float16 or bfloat16")


def _run(
    pool: Callable[..., Tensor],
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    wait: object,
) -> Tensor:
    """`wait` is False, True, or the owner that `named` is given if a forward pass waits instead."""
    threads = 1 if table.is_cuda else min(torch.get_num_threads(), _native.MAX_THREADS)
    bags = (indices, offsets, None, weights, None, None, FLOATS[dtype], "fail", threads)
    return pool(bags, None, wait, True)  # It has no out, and is in an operator.
