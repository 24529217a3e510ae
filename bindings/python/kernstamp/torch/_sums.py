"""Adds up a table's gradient over calls and backward passes, in memory that follows the batches."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ._batches import SortedBatch

_MOST_PARTS = 8  # More are merged, so a long accumulation holds each row once.

Part = tuple[SortedBatch, int]  # It has the number of the table in that batch.


class GradientSum:
    """It is a list of sorted batches, until something needs it as a dense tensor for good."""

    __slots__ = ("dense", "parts")

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.dense: Tensor | None = None

    def clear(self) -> None:
        """A dense tensor stays while something views it, so that the view sees later gradients."""
        self.parts = []
        if self.dense is not None and _is_viewed(self.dense):
            self.dense.zero_()
        else:
            self.dense = None

    def add(self, part: Part, like: Tensor) -> None:
        """`like` has the table's shape, dtype and device, here and below."""
        if self.dense is not None:
            ids, values = part[0].rows(part[1])
            self.dense[ids] += values
            return
        self.parts.append(part)
        if len(self.parts) > _MOST_PARTS:
            self.set_rows(*self.rows(like), like)

    def single_part(self, like: Tensor) -> Part:
        if self.dense is not None:
            return part_of(self.dense)
        if len(self.parts) != 1:
            listed = [batch.rows(number) for batch, number in self.parts] or [_no_rows(like)]
            ids, values = (torch.cat(each) for each in zip(*listed, strict=True))
            self.set_rows(ids, values, like)
        return self.parts[0]

    def rows(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distinct rows and their float32 gradients, which must not change."""
        batch, number = self.single_part(like)
        return batch.rows(number)

    def set_rows(self, ids: Tensor, values: Tensor, like: Tensor) -> None:
        self.parts = [(SortedBatch.of_rows(like.shape[0], ids, values), 0)]

    def to_dense(self, like: Tensor) -> Tensor:
        if self.dense is not None:
            return self.dense
        batch, number = self.single_part(like)
        ids, values = batch.rows(number)
        dense = torch.zeros(like.shape, dtype=like.dtype, device=like.device)
        return dense.index_copy_(0, ids, values.to(like.dtype))

    def make_dense(self, like: Tensor) -> Tensor:
        self.dense, self.parts = self.to_dense(like), []
        return self.dense


def apply_linear(sums: list[GradientSum], change: Callable[[list[Tensor]], object]) -> None:
    """`change` scales tensors in place. Scaling the bags' gradients scales every row's."""
    tensors = [own.dense for own in sums if own.dense is not None]
    tables: dict[SortedBatch, list[int]] = {}
    for batch, number in (part for own in sums for part in own.parts):
        tables.setdefault(batch, []).append(number)
    for batch, numbers in tables.items():
        gradient, layout = batch.gradient_to_change(), batch.layout
        if len(layout.shapes) == len(numbers) == len(set(numbers)):
            tensors.append(gradient)
        else:
            tensors += [gradient[:, each] for number in numbers for each in layout.columns[number]]
    for dtype in dict.fromkeys(each.dtype for each in tensors):
        change([each for each in tensors if each.dtype is dtype])


def part_of(gradient: Tensor) -> Part:
    """Sorts one of torch's own gradients. A dense one names the rows that are not all zero."""
    rows = gradient.shape[0] if gradient.ndim > 1 else 1
    dim = math.prod(gradient.shape[1:]) if gradient.ndim > 1 else gradient.numel()
    if gradient.is_sparse and gradient.ndim > 1 and gradient.sparse_dim() == 1:
        values = gradient._values()
        return SortedBatch.of_rows(
            rows, gradient._indices()[0], values.reshape(len(values), dim)
        ), 0
    values = gradient.to_dense().reshape(rows, dim)
    return SortedBatch.of_rows(
        rows, torch.arange(rows, device=values.device), values, values.any(1)
    ), 0


def _is_viewed(tensor: Tensor) -> bool:
    """The tensor and the storage's Python object hold one reference each."""
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) > 2


def _no_rows(like: Tensor) -> tuple[Tensor, Tensor]:
    ids = torch.empty(0, dtype=torch.int64, device=like.device)
    return ids, ids.new_empty(0, like.shape[1], dtype=torch.float32)
