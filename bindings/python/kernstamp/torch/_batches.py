"""Holds a sorted batch with the gradient of its bags, from which its tables' gradients follow."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from .. import _native
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from ._pages import advise_huge_pages

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def how_for(lead: Tensor, wait: bool = False) -> tuple[Any, ...]:
    """This says how the extension runs a call. The forward pass has usually waited already."""
    threads = min(torch.get_num_threads(), _native.MAX_THREADS) if lead.is_cpu else 1
    return "gradient", lead, True, wait, threads


class SortedBatch:
    """The gradient is a matrix of float32, which no one else may change while this lives."""

    __slots__ = ("_rows", "gradient", "has_weights", "layout", "native", "winners")

    def __init__(
        self, layout: Layout, bags: Bags, gradient: Tensor, winners: Any, how: tuple[Any, ...]
    ) -> None:
        self.layout, self.gradient, self.winners = layout, gradient, winners
        self.has_weights = bags.weights is not None or bags.positional_weights is not None
        self.native = layout.native.sort(how, bags.for_extension())
        self._rows: list[Any] | None = None

    @classmethod
    def of_rows(cls, rows: int, ids: Tensor, values: Tensor, mask: Tensor | None = None) -> Self:
        """Row ids[i] gets values[i]. A bad id raises here, unless a mask shows that none can be."""
        shapes = (Shape(rows, values.shape[1], "f32", False),)
        layout = cached_layout(values.get_device(), shapes, (Pooling(0, "unpooled"),))
        how = how_for(values, wait=mask is None)
        return cls(layout, Bags(ids, mask=mask), values.float(), None, how)

    def gradient_to_change(self) -> Tensor:
        self._rows = None
        return self.gradient

    def gradients(self, sparse: Sequence[bool | None]) -> list[Tensor | None]:
        """Returns each table's gradient as torch would give it, or None where `sparse` is None."""
        dtypes = [DTYPES.get(shape.format) for shape in self.layout.shapes]
        outputs = self._store(sparse, dtypes)
        return [
            own and (own[0] if own[1] is None else as_sparse(own[1], own[0], shape.rows))
            for own, shape in zip(outputs, self.layout.shapes, strict=True)
        ]

    def rows(self, number: int) -> tuple[Tensor, Tensor]:
        """Returns a table's distinct rows and their float32 gradients, which must not change."""
        if self._rows is None:
            wanted = [None if shape.frozen else True for shape in self.layout.shapes]
            self._rows = self._store(wanted, [torch.float32] * len(wanted))
        values, ids = self._rows[number]
        return ids, values

    def update(self, tables: list[Any], *settings: Any) -> None:
        self.native.update(how_for(self.gradient), self.gradient, self.winners, tables, *settings)
        self._rows = None

    def _store(self, sparse: Sequence[bool | None], dtypes: Sequence[Any]) -> list[Any]:
        gradient = self.gradient
        how = how_for(gradient)
        counts = self.native.count_rows(how) if any(sparse) else []
        outputs: list[Any] = [None] * len(sparse)
        for number, shape in enumerate(self.layout.shapes):
            if sparse[number] is not None:
                rows = counts[number] if sparse[number] else shape.rows
                ids = gradient.new_empty(rows, dtype=torch.int64) if sparse[number] else None
                values = gradient.new_empty(rows, shape.dim, dtype=dtypes[number])
                outputs[number] = (advise_huge_pages(values), ids)
        self.native.gradients(how, gradient, self.winners, outputs)
        return outputs


def as_sparse(ids: Tensor, values: Tensor, rows: int) -> Tensor:
    shape = (rows, values.shape[1])
    return torch.sparse_coo_tensor(
        ids[None], values, shape, is_coalesced=True, check_invariants=False
    )
