"""Gives the results of `embedding_bag` and of an EmbeddingGroup their backward pass.

The extension calls these with a result whose node raises. They keep that node for a call that
would otherwise drop a gradient.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._arrays.place import Place, is_list
from .._group import EmbeddingGroup, Feature, take_feature
from .._layouts import Bags, Shape, describe, shape_of
from ._batches import as_sparse
from ._models import never_compile
from ._node import LookUp, join


def of_one_table(
    result: Tensor,
    feature: tuple[Any, ...],
    bags: tuple[Any, ...],
    mask: Any,
    normalize: bool,
    sparse: bool,
    wait: bool,
) -> Tensor:
    own = {field.name: value for field, value in zip(fields(Feature), feature, strict=True)}
    if normalize:  # The gradient needs each row's length, so the rows are pooled again without it.
        plain = (*bags[:5], None, "f32", *bags[7:])
        rows = _native.embedding_bag(feature, None, plain, None, wait, False, mask, False, sparse)
        scaled = _normalized(rows.double()).to(result.dtype)
        return result.detach() + (scaled - scaled.detach())
    shape = shape_of(take_feature("table", result, Place("table", result.detach(), wait), own))
    return _join(result, [own], [shape], bags, mask, sparse, wait)


def of_group(result: Tensor, group: EmbeddingGroup, bags: tuple[Any, ...], wait: bool) -> Tensor:
    return _join(result, group._features, group._shapes, bags, None, False, wait)


def _join(
    result: Tensor,
    features: Sequence[Mapping[str, Any]],
    shapes: Sequence[Shape],
    bags: tuple[Any, ...],
    mask: Any,
    sparse: bool,
    wait: bool,
) -> Tensor:
    indices, offsets, lengths, weights, positional, _, _, bad_index, threads = bags
    unserved = [positional, *(own["scale_bias"] for own in features)]
    unserved += [weights] * (not isinstance(weights, Tensor) or weights.is_nested)
    unserved += [t for own in features if _trains(t := own["table"]) and t.device != result.device]
    if any(map(_holds_gradient, unserved)):
        return result
    pairs = zip(shapes, features, strict=True)
    shapes = [shape._replace(frozen=not _trains(own["table"])) for shape, own in pairs]
    layout, distinct, scales = describe(Place("table", result.detach(), wait), features, shapes)
    tables = [
        _first_columns(table, shape.dim)
        if _trains(table) and table.shape[1] != shape.dim
        else table
        for table, shape in zip(distinct, layout.shapes, strict=True)
    ]
    arrays = map(_lasting, (indices, offsets, weights, lengths, positional, mask))
    own_bags = Bags(*arrays, True, bad_index)  # type: ignore[call-arg]
    call = LookUp(layout, own_bags, [sparse] * len(tables), scales, (wait, threads))
    return join(result.detach(), call, tables)


class _FirstColumns(torch.autograd.Function):
    """torch's own slice takes no sparse gradient."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, dim: int) -> Tensor:
        ctx.padding = (0, table.shape[1] - dim)
        return table[:, :dim]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if not gradient.is_sparse:
            return torch.nn.functional.pad(gradient, ctx.padding), None
        values = torch.nn.functional.pad(gradient.values(), ctx.padding)
        return as_sparse(gradient.indices()[0], values, len(gradient)), None


_first_columns: Callable[[Tensor, int], Tensor] = _FirstColumns.apply


def _trains(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _holds_gradient(value: Any) -> bool:
    return any(map(_holds_gradient, value)) if is_list(value) else _trains(value)


def _lasting(value: Any) -> Any:
    """Autograd notices a change only to a tensor, so other arrays are copied."""
    if is_list(value):
        return copy.deepcopy(value)
    return value.copy() if hasattr(value, "copy") else value


def _normalized(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return torch.where(lengths == 0, 0, rows / torch.where(lengths == 0, 1, lengths))


never_compile(of_one_table, of_group)
