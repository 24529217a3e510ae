"""Runs look-ups on plain tensors, below torch's dispatcher."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _embedding_bag, _native, _streams
from .._errors import Error, one_of
from .._group import EmbeddingGroup, Feature
from .._libraries import Torch
from .._native import Array
from . import _plans

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
FORMATS = tuple(name for name in _native.FORMATS if name != "u8")  # whose table is two arrays
MODES = ("sum", "mean", "max")

_NARROW = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32)
_MOST_THREADS = _native.MAX_THREADS if _native.HAS_THREADS else 1
TORCH = Torch()


def dim_of(table: Tensor, format: str) -> int:
    """The columns of a result."""
    one_of("format", format, FORMATS)
    if table.dim() != 2:
        raise Error(f"table: its shape is {tuple(table.shape)}, but it must be 2-D")
    row_bytes = int(table.shape[1]) * table.element_size()
    if not (dim := _native.dim_of(format, row_bytes)):
        raise Error(f"table: no row of {format} has {row_bytes} bytes")
    return dim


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
    """torch.ops.kernstamp.embedding_bag."""
    _check_devices(table, indices)
    _check_devices(table, offsets, "offsets")
    one_of("mode", mode, MODES)
    bounds = offsets if include_last_offset else _closed(offsets, indices.numel())
    # The extension makes a float32 result more quickly than Python can.
    out = None
    if not (dtype is torch.float32 and table.is_cpu):
        out = _empty(table, bags_of(bounds, 1), dim_of(table, format), dtype)
    if rows := _exported(table, table):
        request = (*rows, None, None, format, None, mode, padding_idx, False, None)
        pool = partial(_native.embedding_bag, request)
        if (result := _run(pool, table, indices, bounds, weights, out, wait)) is not None:
            return result
    settings: dict[str, Any] = {"format": format, "mode": mode, "padding_idx": padding_idx}
    result = _embedding_bag.embedding_bag(
        table, indices, bounds, weights=weights, **settings, **_call(out)
    )
    return _finished(result, wait)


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
    """torch.ops.kernstamp.embedding_bags."""
    group = _group_for(tables, formats, modes, padding_idx)
    _check_devices(tables[0], indices)
    samples, out = bags_of(offsets, len(tables)), None
    if not (dtype is torch.float32 and tables[0].is_cpu):
        out = _empty(tables[0], samples, sum(group.dims), dtype)
    result = _run(group._native.pool, tables[0], indices, offsets, weights, out, wait)
    if result is not None:
        return result
    return _finished(group(indices, offsets, weights=weights, **_call(out)), wait)


def with_last(offsets: Tensor, entries: int) -> Tensor:
    """The offsets, and then the end of the last bag, which a narrow dtype might not hold."""
    if offsets.ndim != 1:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but it must be 1-D")
    wide = offsets.long() if offsets.dtype in _NARROW else offsets
    return torch.cat([wide, wide.new_full((1,), entries)])


def bags_of(offsets: Any, tables: int) -> Any:
    """For each table. While compiling, it is a symbol."""
    if offsets.ndim != 1 or offsets.shape[0] == 0:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but must be (bags + 1,)")
    return (offsets.shape[0] - 1) // tables


def check_lists(tables: Sequence[Tensor], *settings: Sequence[object]) -> None:
    """Of embedding_bags."""
    if not tables or any(len(each) != len(tables) for each in settings):
        raise Error("tables: give one or more, and a format, a mode and a padding_idx for each")


def _group_for(
    tables: Sequence[Tensor], formats: Sequence[str], modes: Sequence[str], paddings: Sequence[int]
) -> EmbeddingGroup:
    key = (Torch.layouts(list(tables), []), *formats, *modes, *paddings)
    capturing = bool(tables) and tables[0].is_cuda and torch.cuda.is_current_stream_capturing()
    if (found := _plans.find(key, capturing)) is not None:
        return found
    check_lists(tables, formats, modes, paddings)
    # Any other table is copied, and the copy would miss later changes.
    arrays = _exported(tables[0], *tables)
    in_place = arrays is not None and all(each.has_rows for each in arrays)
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


def _closed(offsets: Tensor, entries: int) -> Any:
    """As `with_last`. On the CPU the extension is quicker at it."""
    arrays = _exported(offsets, offsets) if offsets.is_cpu else None
    closed = None if arrays is None else _native.with_last_offset(arrays[0], entries)
    if closed is not None:
        return closed
    TORCH.require_storage("offsets", offsets)
    return with_last(offsets, entries)


def _exported(like: Tensor, *tensors: Any) -> list[Any] | None:
    """None unless all are plain, and on the device of `like`. What is no tensor stays as it is."""
    device, arrays = like.get_device(), []
    try:
        for each in tensors:
            if each is None or not isinstance(each, Tensor):
                arrays.append(each)
            elif each.get_device() == device and not (each.is_neg() or each.is_meta):
                arrays.append(_native.export_tensor(to_dlpack, each))
            else:
                return None
    except (RuntimeError, BufferError, ValueError):  # the long way says what is wrong
        return None
    return arrays


def _check_devices(table: Tensor, given: Tensor, name: str = "indices") -> None:
    if table.is_cpu != given.is_cpu:
        raise Error(f"{name}: they are on {given.device}, but the table is on {table.device}")


def _empty(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    if dtype not in FLOATS:
        raise Error(f"dtype: it is {dtype}, but must be float32, float16 or bfloat16")
    if not like.is_cpu or rows == 0:
        return torch.empty(rows, columns, dtype=dtype, device=like.device)
    # NumPy asks for huge pages, which spares a large result thousands of page faults.
    return torch.from_numpy(np.empty((rows, columns * dtype.itemsize), np.uint8)).view(dtype)


def _threads(out: Tensor | None) -> int:
    return min(torch.get_num_threads(), _MOST_THREADS) if out is None or out.is_cpu else 1


def _call(out: Tensor | None) -> dict[str, Any]:
    """The arguments of the long way."""
    output = "f32" if out is None else FLOATS[out.dtype]
    return {"out": out, "output": output, "threads": _threads(out), "wait": False}


def _run(
    pool: Callable[[tuple[object, ...], object, _native.Stream | None], Any],
    table: Tensor,
    indices: Tensor,
    offsets: object,
    weights: Tensor | None,
    out: Tensor | None,
    wait: bool,
) -> Tensor | None:
    """The short way to a kernel. None, with nothing done, if a tensor must be converted."""
    if weights is not None and weights.dtype in (torch.float16, torch.bfloat16):
        TORCH.require_storage("weights", weights)
        weights = weights.float()
    if (arrays := _exported(table, indices, offsets, None, weights)) is None:
        return None
    stream = None
    if not table.is_cpu:
        current = TORCH.current_stream(device := table.get_device())
        if current.handle == _streams.PER_THREAD:
            return None
        stream = _streams.get(device, current, False)
        _streams.check_later(stream)
    output = "f32" if out is None else FLOATS[out.dtype]
    batch = (*arrays, None, None, output, "fail", _threads(out), None)  # a BatchRequest
    if (result := pool(batch, None if out is None else Array(to_dlpack(out)), stream)) is None:
        return None
    if wait and stream is not None and not torch.cuda.is_current_stream_capturing():
        stream.synchronize()
    return TORCH.adopt(table, result) if out is None else out


def _finished(out: Tensor, wait: bool) -> Tensor:
    """Every GPU call is queued alike, so that one which waits also warms up for a capture."""
    if wait and out.is_cuda and not torch.cuda.is_current_stream_capturing():
        device = out.get_device()
        _streams.get(device, TORCH.current_stream(device), False).synchronize()
    return out
