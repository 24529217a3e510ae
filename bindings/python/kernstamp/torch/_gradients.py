"""Gives the operators a backward pass of operators, which torch can trace and compile.

A compiled graph has only dense gradients, so each feature counts as a table of its own.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import Error
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from . import _kernels
from ._batches import DTYPES, SortedBatch, how_for


def remember(
    ctx: Any,
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
) -> None:
    """A table is kept only for the weights' gradient. Otherwise it may change, as in torch."""
    ctx.trains = trains = [table.requires_grad for table in tables]
    ctx.settings = json.dumps([formats, modes, [*map(int, paddings)], trains])
    ctx.rows = [table.shape[0] for table in tables]
    ctx.dims = [*map(_kernels.dim_of, tables, formats)]
    winners = None
    if any(own and mode == "max" for own, mode in zip(trains, modes, strict=True)):
        plain = [table.detach() for table in tables]
        winners = torch.ops.kernstamp.max_winners(plain, indices, offsets, ctx.settings)
    kept = tables if weights is not None and weights.requires_grad else ()
    ctx.save_for_backward(indices, offsets, weights, winners, *kept)


def backward(ctx: Any, gradient: Tensor) -> tuple[list[Tensor | None], Tensor | None]:
    """Returns the gradients of the tables, and of the weights."""
    if torch.is_grad_enabled():
        raise Error("kernstamp's embedding bags have no second derivative")
    indices, offsets, weights, winners, *tables = ctx.saved_tensors
    operators, bags = torch.ops.kernstamp, (gradient, indices, offsets, weights)
    of_weights = operators.weights_gradient(tables, *bags, ctx.settings) if tables else None
    sizes = (ctx.rows, ctx.dims, ctx.settings)
    found = iter(operators.tables_gradient(*bags, winners, *sizes) if any(ctx.trains) else ())
    return [next(found) if own else None for own in ctx.trains], of_weights


def _layout(lead: Tensor, rows: Sequence[int], dims: Sequence[int], settings: str) -> Layout:
    formats, modes, paddings, trains = _kernels.parsed(settings)
    shapes = tuple(map(Shape, rows, dims, formats, [not own for own in trains]))
    features = map(Pooling, range(len(modes)), modes, [None if p == -1 else p for p in paddings])
    return cached_layout(lead.get_device(), shapes, tuple(features))


def _layout_of(tables: Sequence[Tensor], settings: str) -> Layout:
    dims = [*map(_kernels.dim_of, tables, _kernels.parsed(settings)[0])]
    return _layout(tables[0], [len(table) for table in tables], dims, settings)


def max_winners(tables: list[Tensor], indices: Tensor, offsets: Tensor, settings: str) -> Any:
    layout, bags = _layout_of(tables, settings), Bags(indices, offsets).for_extension()
    return layout.native.find_winners(how_for(tables[0]), bags, layout.stored(tables))


def weights_gradient(
    tables: list[Tensor],
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor,
    settings: str,
) -> Any:
    layout, bags = _layout_of(tables, settings), Bags(indices, offsets, weights).for_extension()
    flat = layout.native.weights_gradient(how_for(gradient), bags, layout.stored(tables), gradient)
    return flat.to(weights.dtype)


def tables_gradient(
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    winners: Tensor | None,
    rows: Sequence[int],
    dims: Sequence[int],
    settings: str,
) -> list[Tensor]:
    """Returns one for each table that trains."""
    layout, bags = _layout(gradient, rows, dims, settings), Bags(indices, offsets, weights)
    batch = SortedBatch(layout, bags, gradient.float(), winners, how_for(gradient))
    found = batch.gradients([None if shape.frozen else False for shape in layout.shapes])
    return [each for each in found if each is not None]


def _fake_winners(tables: list[Tensor], _: Tensor, offsets: Tensor, settings: str) -> Tensor:
    columns = sum(map(_kernels.dim_of, tables, _kernels.parsed(settings)[0]))
    return tables[0].new_empty(_kernels.bags_of(offsets, len(tables)) * columns, dtype=torch.int32)


def _fake_weights_gradient(*arguments: Any) -> Tensor:
    weights: Tensor = arguments[4]
    return weights.new_empty(weights.shape)


def _fake_tables_gradient(gradient: Tensor, *rest: Any) -> list[Tensor]:
    *_, rows, dims, settings = rest
    formats, _, _, trains = _kernels.parsed(settings)
    shapes = zip(rows, dims, formats, trains, strict=True)
    return [gradient.new_empty((r, d), dtype=DTYPES[format]) for r, d, format, own in shapes if own]


def register(library: Any) -> None:
    bags = "Tensor gradient, Tensor indices, Tensor offsets, Tensor? weights"
    for kernel, fake, schema in (
        (
            max_winners,
            _fake_winners,
            "(Tensor[] tables, Tensor indices, Tensor offsets, str settings) -> Tensor",
        ),
        (
            weights_gradient,
            _fake_weights_gradient,
            f"(Tensor[] tables, {bags}, str settings) -> Tensor",
        ),
        (
            tables_gradient,
            _fake_tables_gradient,
            f"({bags}, Tensor? winners, SymInt[] rows, SymInt[] dims, str settings) -> Tensor[]",
        ),
    ):
        name = library.define(kernel.__name__ + schema, tags=torch.Tag.flexible_layout)
        for device in ("CPU", "CUDA"):
            library.impl(name, kernel, device)
        torch.library.register_fake(f"kernstamp::{name}", fake, lib=library)
