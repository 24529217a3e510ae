"""Gives the modules' results their backward pass, in eager mode."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _native
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from . import _kernels
from ._node import LookUp, join

_requires_grad = operator.attrgetter("requires_grad")


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    *rest: Any,
    module: Any,
) -> Tensor:
    """It has the operator's arguments, and the module that has the gradient's settings."""
    result = _kernels.embedding_bag(table, indices, offsets, weights, *rest)
    _, mode, padding, has_last, *_ = rest
    return _join(
        result,
        module,
        table,
        mode,
        padding,
        Bags(indices, offsets, weights, has_last_offset=has_last),
    )


def embedding_bags(
    tables: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
    *rest: Any,
    sparse: Sequence[bool],
) -> Tensor:
    """A table that several bags share is one input of the graph."""
    group = _kernels.group_of(tables, formats, modes, paddings)
    result = _kernels.pool_group(group, tables, indices, offsets, weights, *rest)
    key = (*map(id, tables), *map(_requires_grad, tables), *sparse)
    known = vars(group).get("backward")
    if known is None or known[0] != key:
        known = vars(group)["backward"] = (key, *_lay_out(tables, formats, modes, paddings, sparse))
    _, layout, firsts, sparse = known
    distinct = tables if len(firsts) == len(tables) else [tables[number] for number in firsts]
    return join(result, LookUp(layout, Bags(indices, offsets, weights), sparse), distinct)


def _lay_out(
    tables: list[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
    sparse: Sequence[bool],
) -> tuple[Layout, list[int], list[bool]]:
    """Also returns each table's first feature, and whether all its bags are sparse."""
    users: dict[int, list[int]] = {}
    for number, table in enumerate(tables):
        users.setdefault(id(table), []).append(number)
    numbers, firsts = {key: n for n, key in enumerate(users)}, [own[0] for own in users.values()]
    shapes = tuple(shape_of(tables[first], formats[first]) for first in firsts)
    features = tuple(
        Pooling(numbers[id(table)], mode, None if padding == -1 else padding)
        for table, mode, padding in zip(tables, modes, paddings, strict=True)
    )
    layout = cached_layout(tables[0].get_device(), shapes, features)
    return layout, firsts, [all(sparse[number] for number in own) for own in users.values()]


def shape_of(table: Tensor, format: str) -> Shape:
    return Shape(table.shape[0], _kernels.dim_of(table, format), format, not table.requires_grad)


def _of_bag(
    result: Tensor, bag: Any, table: Tensor, indices: Tensor, offsets: Any, weights: Any
) -> Tensor:
    own = bag.__dict__
    has_last = offsets is None or bool(own["include_last_offset"])
    bags = Bags(indices, offsets, weights, None, None, None, has_last)
    return _join(result, bag, table, own["mode"], own["padding_idx"], bags)


def _of_embedding(result: Tensor, embedding: Any, table: Tensor, indices: Tensor) -> Tensor:
    return _join(result, embedding, table, "unpooled", embedding.padding_idx, Bags(indices))


def _join(
    result: Tensor, module: Any, table: Tensor, mode: str, padding: int | None, bags: Bags
) -> Tensor:
    own = module.__dict__
    format = own.get("format") or _kernels.FLOATS[table.dtype]
    layout = _layout_of_one(
        table.get_device(), table.shape, format, table.requires_grad, mode, padding
    )
    call = LookUp(layout, bags, (bool(own["sparse"]),), (), None, own["scale_grad_by_freq"])
    return join(result, call, (table,))


@functools.lru_cache(maxsize=1024)
def _layout_of_one(
    device: int, size: Sequence[int], format: str, trains: bool, mode: str, padding: int | None
) -> Layout:
    dim = size[1] if format in _kernels.FLOATS.values() else _native.dim_of(format, size[1])
    return Layout(device, [Shape(size[0], dim, format, not trains)], [Pooling(0, mode, padding)])


_native.install_gradients(_of_bag, _of_embedding)
