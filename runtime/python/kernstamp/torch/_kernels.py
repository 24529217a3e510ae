"""Runs look-ups on plain tensors, below torch's dispatcher."""

import weakref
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

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
FORMATS = tuple(name for name in _native.FORMATS if name != "u8")  # whose table is two arrays
MODES = ("sum", "mean", "max")

_MOST_THREADS = _native.MAX_THREADS if _native.HAS_THREADS else 1
_TORCH = Torch()
_groups: dict[tuple[object, ...], EmbeddingGroup] = {}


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
    one_of("mode", mode, MODES)
    bounds = _array(offsets)
    if not include_last_offset:
        bounds = with_last(bounds, indices.numel())
    # The extension makes a float32 result more quickly than Python can.
    out = None
    if not (dtype is torch.float32 and table.is_cpu):
        out = _empty(table, bags_of(bounds, 1), dim_of(table, format), dtype)
        if out.is_cuda and (rows := _TORCH.export_all(out, [table])):
            request = (*rows, None, None, format, None, mode, padding_idx, False, None)
            if _queue(partial(_native.embedding_bag, request), indices, bounds, weights, out, wait):
                return out
    result = _embedding_bag.embedding_bag(
        _array(table),
        _array(indices),
        bounds,
        weights=_weights(weights),
        format=format,
        mode=mode,
        padding_idx=padding_idx,
        **_call(out),
    )
    return torch.from_numpy(result) if out is None else _finished(out, wait)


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
    out = _empty(tables[0], bags_of(offsets, len(tables)), sum(group.dims), dtype)
    if out.is_cuda and _queue(group._native.pool, indices, offsets, weights, out, wait):
        return out
    group(_array(indices), _array(offsets), weights=_weights(weights), **_call(out))
    return _finished(out, wait)


def with_last(offsets: Any, entries: int) -> Any:
    """A tensor or a NumPy array, and then the end of the last bag."""
    if offsets.ndim != 1:
        raise Error(f"offsets: its shape is {tuple(offsets.shape)}, but it must be 1-D")
    if isinstance(offsets, Tensor):
        return torch.cat([offsets, offsets.new_full((1,), entries)])
    longer = np.empty(len(offsets) + 1, offsets.dtype)
    longer[:-1], longer[-1] = offsets, entries
    return longer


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
    """A plan lasts as long as its tables' memory, as a CUDA graph needs, and keeps none alive."""
    places = _native.layouts(Tensor, list(tables)) or tuple(
        (t.data_ptr(), t.shape, t.stride(), t.dtype, t.is_cpu) for t in tables
    )
    key = (places, *formats, *modes, *paddings)
    if (found := _groups.get(key)) is not None:
        return found
    check_lists(tables, formats, modes, paddings)
    # Any other layout is copied, and the copy would miss later changes.
    in_place = all(t.dim() == 2 and t.stride(1) == 1 and t.stride(0) >= t.shape[1] for t in tables)
    group = EmbeddingGroup(
        Feature(
            _array(_borrowed(table) if in_place else table),
            format=one_of("format", format, FORMATS),
            mode=one_of("mode", mode, MODES),
            padding_idx=None if padding == -1 else padding,
        )
        for table, format, mode, padding in zip(tables, formats, modes, paddings, strict=True)
    )
    if in_place:
        for table in tables:
            weakref.finalize(table.untyped_storage(), _groups.pop, key, None).atexit = False
        group = _groups.setdefault(key, group)
    return group


def _borrowed(table: Tensor) -> Tensor:
    """The same memory, with no claim on it."""
    owned = table.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owned.data_ptr(), table.device, owned.nbytes()
    )
    return table.new_empty(0).set_(storage, table.storage_offset(), table.shape, table.stride())


class _Export:
    """Tensor.numpy() would leave the caller's tensor unable to resize, and __dlpack__ is slow."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self._tensor)


def _array(tensor: Tensor) -> Any:
    """An input. On the CPU, NumPy's arrays take the quickest way to a kernel."""
    if not tensor.is_cpu or tensor.is_neg() or tensor.is_sparse:
        return tensor
    bits = tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor
    return np.from_dlpack(_Export(bits))


def _check_devices(table: Tensor, indices: Tensor) -> None:
    if table.is_cpu != indices.is_cpu:
        raise Error(f"indices: they are on {indices.device}, but the table is on {table.device}")


def _weights(weights: Tensor | None) -> Any:
    return None if weights is None else _array(weights.float())


def _empty(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    if dtype not in FLOATS:
        raise Error(f"dtype: it is {dtype}, but must be float32, float16 or bfloat16")
    if not like.is_cpu or rows == 0:
        return torch.empty(rows, columns, dtype=dtype, device=like.device)
    # NumPy asks for huge pages, which spares a large result thousands of page faults.
    return torch.from_numpy(np.empty((rows, columns * dtype.itemsize), np.uint8)).view(dtype)


def _call(out: Tensor | None) -> dict[str, Any]:
    threads = min(torch.get_num_threads(), _MOST_THREADS) if out is None or out.is_cpu else 1
    if out is None:
        return {"threads": threads}
    bits = out.view(torch.int16) if out.dtype is torch.bfloat16 else out
    return {
        "out": bits.numpy() if out.is_cpu else out,
        "output": FLOATS[out.dtype],
        "threads": threads,
        "wait": False,
    }


def _queue(
    pool: Callable[[tuple[object, ...], object, _native.Stream], object],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    out: Tensor,
    wait: bool,
) -> bool:
    """The short way to a GPU kernel. False, with nothing done, if a tensor must be converted."""
    device = out.get_device()
    current = _TORCH.current_stream(device)
    arrays = _TORCH.export_all(out, (indices, offsets, None, weights, out))
    if arrays is None or current.handle == _streams.PER_THREAD:
        return False
    stream = _streams.get(device, current, False)
    _streams.check_later(stream)
    batch = (*arrays[:4], None, None, FLOATS[out.dtype], "fail", 1, None)  # a BatchRequest
    if pool(batch, arrays[4], stream) is None:
        return False
    if wait and not torch.cuda.is_current_stream_capturing():
        stream.synchronize()
    return True


def _finished(out: Tensor, wait: bool) -> Tensor:
    """Every GPU call is queued alike, so that one which waits also warms up for a capture."""
    if wait and out.is_cuda and not torch.cuda.is_current_stream_capturing():
        device = out.get_device()
        _streams.get(device, _TORCH.current_stream(device), False).synchronize()
    return out
