"""Holds a sorted batch with the gradient of its bags, from which its tables' gradients follow."""

import weakref
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from .. import _native
from .._errors import Error
from .._layouts import Bags, Layout, Pooling, Shape, cached_layout
from ._pages import advise_huge_pages

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_LEAST_BORROWED = 1 << 18  # A GPU copies fewer floats in about the time of a launch.


def how_for(lead: Tensor, wait: bool = False) -> tuple[Any, ...]:
    """This says how the extension runs a call. The forward pass has usually waited already."""
    threads = min(torch.get_num_threads(), _native.MAX_THREADS) if lead.is_cpu else 1
    return "gradient", lead, True, wait, threads


class SortedBatch:
    """The gradient is a matrix. Until `keep` is called, it must not change."""

    __slots__ = (
        "__weakref__",
        "_rows",
        "_version",
        "gradient",
        "has_weights",
        "layout",
        "native",
        "winners",
    )

    def __init__(
        self, layout: Layout, bags: Bags, gradient: Tensor, winners: Any, how: tuple[Any, ...]
    ) -> None:
        self.layout, self.gradient, self.winners = layout, gradient, winners
        self.has_weights = bags.weights is not None or bags.positional_weights is not None
        self.native = layout.native.sort(how, bags.for_extension())
        self._version: int | None = None  # It is set while others may hold the gradient.
        self._rows: list[Any] | None = None

    @classmethod
    def of_rows(cls, rows: int, ids: Tensor, values: Tensor, mask: Tensor | None = None) -> Self:
        """Row ids[i] gets values[i]. A bad id raises here, unless a mask shows that none can be."""
        shapes = (Shape(rows, values.shape[1], "f32", False),)
        layout = cached_layout(values.get_device(), shapes, (Pooling(0, "unpooled"),))
        how = how_for(values, wait=mask is None)
        return cls(layout, Bags(ids, mask=mask), values.float(), None, how)

    def keep(self, is_own: bool) -> None:
        """The batch is to outlive the backward pass, whose caller may write the gradient again.

        Copying a large one would cost a GPU a tenth of its step. So that is put off until another
        forward pass comes before the update.
        """
        if is_own:
            return
        if self.gradient.is_cpu or self.gradient.numel() < _LEAST_BORROWED:
            self.gradient = self.gradient.clone(memory_format=torch.contiguous_format)
        else:
            self._version = self.gradient._version
            borrowers[id(self)] = weakref.ref(self)

    def checked_gradient(self) -> Tensor:
        if self._version is not None and self._version != self.gradient._version:
            raise Error(
                "the gradient that backward() was given has since been changed in place, and "
                "kernstamp's optimiser still needs it; give backward() a copy"
            )
        return self.gradient

    def own_gradient(self) -> Tensor:
        """Returns the gradient, which may then be changed."""
        if self._version is not None:
            self.gradient = self.checked_gradient().clone(memory_format=torch.contiguous_format)
        self._version = self._rows = None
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
        gradient = self.checked_gradient()
        self.native.update(how_for(gradient), gradient, self.winners, tables, *settings)
        borrowers.pop(id(self), None)
        self._rows = None

    def _store(self, sparse: Sequence[bool | None], dtypes: Sequence[Any]) -> list[Any]:
        gradient = self.checked_gradient()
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


borrowers: dict[int, weakref.ref[SortedBatch]] = {}  # No update has used these yet.


def copy_borrowed_gradients() -> None:
    """A forward pass calls this. One that has changed already raises when it is used."""
    while borrowers:
        batch = borrowers.popitem()[1]()
        if batch is not None and batch._version == batch.gradient._version:
            batch.own_gradient()


def as_sparse(ids: Tensor, values: Tensor, rows: int) -> Tensor:
    shape = (rows, values.shape[1])
    return torch.sparse_coo_tensor(
        ids[None], values, shape, is_coalesced=True, check_invariants=False
    )
