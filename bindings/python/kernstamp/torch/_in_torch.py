"""Does the operators' work with torch's own, which ONNX can express."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import Error
from ._kernels import FLOATS, bags_of


def is_in_onnx_export() -> bool:
    """Importing torch.onnx takes long, and an export has done so."""
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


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
    if FLOATS.get(table.dtype) != format:
        raise Error(f"ONNX has no table that is packed as {format}; convert with no format")
    if weights is not None and mode != "sum":
        raise Error(f"ONNX has no bag with weights and mode '{mode}'")
    return functional.embedding_bag(
        indices,
        table,
        offsets,
        mode=mode,
        per_sample_weights=None if weights is None else weights.to(table.dtype),
        include_last_offset=include_last_offset and offsets is not None,
        padding_idx=padding_idx,
    ).to(dtype)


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
    parts = []
    for number, (table, format, mode, padding) in enumerate(
        zip(tables, formats, modes, padding_idx, strict=True)
    ):
        rows, bounds, _ = _bags_of_table(number, len(tables), indices, offsets)
        own = (format, mode, None if padding == -1 else padding, False, dtype, wait)
        parts.append(embedding_bag(table, rows, bounds, weights, *own)[1:-1])
    return torch.cat(parts, 1)


def _bags_of_table(
    number: int, tables: int, indices: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns one table's indices and offsets in torch's form, and a mask of its own entries."""
    bags = bags_of(offsets, tables)
    own = offsets[number * bags : (number + 1) * bags + 1].to(torch.int64, copy=True)
    positions = torch.arange(indices.shape[0], device=indices.device)
    is_own = (positions >= own[0]) & (positions < own[-1])
    return (
        torch.where(is_own, indices.to(torch.int64, copy=True), 0),
        torch.cat([own.new_zeros(1), own]),
        is_own,
    )
