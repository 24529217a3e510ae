"""Gives the modules' results their backward pass, in eager mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from . import _kernels, _plans
from ._models import never_compile
from ._node import LookUp, join


class _GroupGradients(NamedTuple):
    """A table that several bags share is one input of the graph."""

    layout: Layout
    firsts: list[int]  # It has each table's first bag.
    sparse: list[bool]

    def join(self, result: Tensor, tables: list[Tensor], bags: Bags) -> Tensor:
        if len(self.firsts) != len(tables):
            tables = [tables[number] for number in self.firsts]
        return join(result, LookUp(self.layout, bags, self.sparse), tables)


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
    bags = Bags(indices, offsets, weights, has_last_offset=has_last)
    return _join(result, module, table, mode, padding, bags)


def embedding_bags(
    tables: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    *rest: Any,
    sparse: Sequence[bool],
) -> Tensor:
    result = _kernels.embedding_bags(tables, indices, offsets, weights, *rest)
    return _gradients_of(sparse, tables, *rest[:3]).join(
        result, tables, Bags(indices, offsets, weights)
    )


def pool_known_group(
    tables: list[Tensor], key: object, bags: Bags, wait: bool, read_lists: Callable[[], Any]
) -> Tensor | None:
    """The `key` is that of _native.read_group. The lists are read only if it is new."""
    group = _plans.find(key, _kernels.is_capturing(tables[0]))
    if group is None:
        if (lists := read_lists()) is None or tables[0].is_meta:
            return None
        group = _kernels.plan_group(key, *lists[1:-1])
        vars(group).update(dtype=lists[-1], settings=(lists[0], *lists[2:-1]), gradients=None)
        vars(group)["trains"] = any(table.requires_grad for table in tables)
    own, weights = vars(group), bags.weights
    result = _kernels.pool_group(
        group, tables, bags.indices, bags.offsets, weights, own["dtype"], wait
    )
    if not (
        torch.is_grad_enabled()
        and (own["trains"] or (weights is not None and weights.requires_grad))
    ):
        return result
    if own["gradients"] is None:
        own["gradients"] = _gradients_of(own["settings"][0], tables, *own["settings"][1:])
    gradients: _GroupGradients = own["gradients"]
    return gradients.join(result, tables, bags)


def _gradients_of(
    sparse: Sequence[bool],
    tables: list[Tensor],
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
) -> _GroupGradients:
    """A table's gradient is sparse if all its bags are."""
    users: dict[int, list[int]] = {}
    for number, table in enumerate(tables):
        users.setdefault(id(table), []).append(number)
    numbers, firsts = {key: n for n, key in enumerate(users)}, [own[0] for own in users.values()]
    shapes = tuple(
        Shape(
            len(tables[n]),
            _kernels.dim_of(tables[n], formats[n]),
            formats[n],
            not tables[n].requires_grad,
        )
        for n in firsts
    )
    features = tuple(
        Pooling(numbers[id(table)], mode, None if padding == -1 else padding)
        for table, mode, padding in zip(tables, modes, paddings, strict=True)
    )
    layout = cached_layout(tables[0].get_device(), shapes, features)
    return _GroupGradients(layout, firsts, [all(sparse[n] for n in own) for own in users.values()])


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
never_compile(_of_bag, _of_embedding, embedding_bag, embedding_bags, pool_known_group)
