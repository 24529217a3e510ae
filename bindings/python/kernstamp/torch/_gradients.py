"""Takes the operators' gradients from torch's own embedding bag.

Shapes never depend on the data, so that this compiles. The price is that each table of a group
walks all the indices: those of other tables fall into two bags that are thrown away.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import Error
from . import _kernels

_MAX = 2  # torch's number for the mode


class _Table(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    dim: int
    format: str
    mode: str
    padding: int
    trains: bool


def remember(
    ctx: Any,
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    *settings: Sequence[Any],
) -> None:
    """A table is kept only for the weights' gradient. Otherwise it may change, as in torch."""
    ctx.tables = [
        _Table(t.shape, t.dtype, _kernels.dim_of(t, format), format, mode, padding, t.requires_grad)
        for t, format, mode, padding in zip(tables, *settings, strict=True)
    ]
    kept: list[Tensor | None] = []
    for number, (table, own) in enumerate(zip(tables, ctx.tables, strict=True)):
        if weights is not None and weights.requires_grad:
            kept.append(table)
        elif own.trains and own.mode == "max" and table.shape[0] != 0:
            kept.append(
                _argmax(table, own, *_sound_bags(own, number, len(tables), indices, offsets)[:2])
            )
        else:
            kept.append(None)
    ctx.save_for_backward(indices, offsets, weights, *kept)


def backward(ctx: Any, gradient: Tensor) -> tuple[list[Tensor | None], Tensor | None]:
    """Returns the gradients of the tables, and of the weights."""
    refuse_second_derivative()
    indices, offsets, weights, *kept = ctx.saved_tensors
    weights_train = weights is not None and weights.requires_grad
    of_tables: list[Tensor | None] = []
    of_weights = torch.zeros_like(weights) if weights_train else None
    parts = torch.split(gradient, [own.dim for own in ctx.tables], 1)
    for number, (own, saved, part) in enumerate(zip(ctx.tables, kept, parts, strict=True)):
        if weights_train and _kernels.FLOATS.get(own.dtype) != own.format:
            raise Error(f"there is no gradient through a table that is packed as {own.format}")
        if weights is not None and own.mode != "sum" and (own.trains or weights_train):
            raise Error(
                f"there is no gradient for weights with mode '{own.mode}', which torch lacks"
            )
        part = part.to(own.dtype)
        if not (own.trains or weights_train) or own.shape[0] == 0:
            of_tables.append(part.new_zeros(own.shape) if own.trains else None)
        elif own.mode == "max":
            found = torch.where(saved >= 0, part, 0)
            of_tables.append(part.new_zeros(own.shape).scatter_add(0, saved.clamp(min=0), found))
        else:
            rows, bounds, is_own = _sound_bags(own, number, len(kept), indices, offsets)
            scales = None if weights is None else torch.where(is_own, weights, 0).to(own.dtype)
            # A table's own gradient does not depend on its values.
            table = part.new_empty(own.shape) if saved is None else saved
            of_table, of_scales = _by_torch(table, own, rows, bounds, scales, weights_train, part)
            of_tables.append(of_table)
            if of_weights is not None and of_scales is not None:
                of_weights = torch.where(is_own, of_scales.to(of_weights.dtype), of_weights)
    return of_tables, of_weights


def refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise Error("kernstamp's embedding bags have no second derivative")


def _sound_bags(
    own: _Table, number: int, tables: int, indices: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """torch's kernel may run before our fault is raised: on a GPU, or where a compiler moves it."""
    rows, bounds, is_own = bags_of_table(number, tables, indices, offsets)
    return rows.clamp(0, own.shape[0] - 1), bounds.clamp(0, rows.shape[0]).cummax(0).values, is_own


def bags_of_table(
    number: int, tables: int, indices: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns one table's indices and offsets in torch's form, and a mask of its own entries."""
    bags = _kernels.bags_of(offsets, tables)
    own = offsets[number * bags : (number + 1) * bags + 1].to(torch.int64, copy=True)
    positions = torch.arange(indices.shape[0], device=indices.device)
    is_own = (positions >= own[0]) & (positions < own[-1])
    return (
        torch.where(is_own, indices.to(torch.int64, copy=True), 0),
        torch.cat([own.new_zeros(1), own]),
        is_own,
    )


def _argmax(table: Tensor, own: _Table, rows: Tensor, bounds: Tensor) -> Tensor:
    """Finds the row that gave each element of a max, or -1 where the bag was empty."""
    _, _, sizes, argmax = torch.ops.aten._embedding_bag(
        table.detach(), rows, bounds, False, _MAX, False, None, False, own.padding
    )
    return torch.where(sizes[1:-1, None] > 0, argmax[1:-1], -1)


def _by_torch(
    table: Tensor,
    own: _Table,
    rows: Tensor,
    bounds: Tensor,
    weights: Tensor | None,
    weights_train: bool,
    gradient: Tensor,
) -> tuple[Tensor | None, Tensor | None]:
    """Pools again with torch's operator, and takes its gradients."""
    with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
        table = table.detach().requires_grad_(own.trains)
        if weights is not None:
            weights = weights.detach().requires_grad_(weights_train)
        pooled = torch.nn.functional.embedding_bag(
            rows,
            table,
            bounds,
            mode=own.mode,
            per_sample_weights=weights,
            padding_idx=None if own.padding == -1 else own.padding,
        )[1:-1]
        wanted = [each for each in (table, weights) if each is not None and each.requires_grad]
        found = torch.autograd.grad(pooled, wanted, gradient)
    return found[0] if own.trains else None, found[-1] if weights_train else None
