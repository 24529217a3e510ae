"""Stands for a whole table in a state dict, while it holds only one rank's rows.

torch.distributed.checkpoint takes a plain tensor for a replica, and would keep one rank's alone.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.dlpack import from_dlpack

from .._errors import Error
from ._exchange import Exchange
from ._models import never_compile

CHUNK_BYTES = 8 << 20  # A checkpoint is written and read in pieces of at most this size.
SPAN = "_kernstamp_span"  # A shard's parameter and its gradient have this attribute.

_COPYING = {"detach", "alias", "clone", "_to_copy", "copy_", "empty_like", "zeros_like"}


class Span(NamedTuple):
    """It says which rows of a table a parameter has."""

    first_row: int
    table_rows: int
    exchange: Exchange


def span_of(tensor: Tensor) -> Span | None:
    return getattr(tensor, SPAN, None)


class ShardedRows(Tensor):
    """Its shape is that of all ranks' rows. `local` has this rank's, from `first_row` on."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    local: Tensor
    first_row: int

    def __new__(cls, local: Tensor, first_row: int, table_rows: int) -> Self:
        shape = (table_rows, *local.shape[1:])
        made = Tensor._make_wrapper_subclass(cls, shape, dtype=local.dtype, device=local.device)
        made.local, made.first_row = local, first_row
        return made

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"ShardedRows({self.local}, first_row={self.first_row}, table_rows={len(self)})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return ShardedRows, (self.local, self.first_row, len(self))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __dlpack__(self, *_: Any, **__: Any) -> Any:
        """It has no memory of its own to hand over."""
        raise _only_some_rows("DLPack")

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _: object, given: Any = (), named: Any = None
    ) -> Any:
        """It can be copied, cast and moved, as an asynchronous save does."""
        name, own = operator._schema.name.removeprefix("aten::"), given[0]
        if name == "is_pinned":
            return own.local.is_pinned()
        if name == "new_empty" and tuple(given[1]) == own.shape:
            return torch.empty_like(own, **(named or {}))
        tensors = [each for each in tree_leaves(given) if isinstance(each, Tensor)]
        if name not in _COPYING or len({_place_of(each) for each in tensors}) > 1:
            raise _only_some_rows(name)
        result = operator(*tree_map_only(cls, lambda each: each.local, given), **(named or {}))
        return own if name == "copy_" else cls(result, own.first_row, len(own))

    # torch.distributed.checkpoint calls these three.

    def __create_chunk_list__(self) -> list[Any]:
        step, rows = _rows_in_a_chunk(self.shape, self.itemsize), len(self.local)
        firsts = range(0, rows, step) if len(self) else [0]  # A table with no rows needs a key too.
        return [self._chunk(first, min(step, rows - first)) for first in firsts]

    def __create_write_items__(self, key: str, _: object) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
        from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

        return [
            WriteItem(
                MetadataIndex(key, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, TensorProperties(self.dtype), self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: Any) -> Tensor:
        """Through DLPack a chunk has a storage of its own size, which the writer does not copy."""
        step = _rows_in_a_chunk(self.shape, self.itemsize)
        return from_dlpack(self.local[index.offset[0] - self.first_row :][:step])

    def _chunk(self, first: int, rows: int) -> Any:
        from torch.distributed.checkpoint.metadata import ChunkStorageMetadata

        offsets = torch.Size([self.first_row + first] + [0] * (self.ndim - 1))
        return ChunkStorageMetadata(offsets, torch.Size([rows, *self.shape[1:]]))


def _rows_in_a_chunk(shape: Sequence[int], itemsize: int) -> int:
    return max(1, CHUNK_BYTES // (math.prod(shape[1:]) * itemsize))


def own_rows(key: str, given: object, span: Span, shape: Sequence[int]) -> Tensor:
    """Takes the rows of a parameter of this `shape` from a sharded tensor, or from a whole one."""
    whole = (span.table_rows, *shape[1:])
    if not isinstance(given, Tensor) or given.shape != whole:
        found = tuple(given.shape) if isinstance(given, Tensor) else "no tensor"
        raise Error(f"{key}: it is {found}, but must have the shape {whole}")
    held, first = (given.local, given.first_row) if isinstance(given, ShardedRows) else (given, 0)
    if shape[0] and not first <= span.first_row <= first + len(held) - shape[0]:
        raise Error(
            f"{key}: it lacks this rank's rows, as if it came from another rank or placement. "
            "Use kernstamp.torch.save_checkpoint and load_checkpoint"
        )
    return held[span.first_row - first :][: shape[0]]


def _only_some_rows(name: str) -> Error:
    return Error(
        f"{name}: this rank has only some of the table's rows. They are in `.local`, and "
        "kernstamp.torch.save_checkpoint saves those of all ranks"
    )


def _place_of(tensor: Tensor) -> object:
    return (tensor.first_row, tensor.local.shape) if isinstance(tensor, ShardedRows) else None


torch.serialization.add_safe_globals([ShardedRows])
never_compile(ShardedRows.__torch_dispatch__)
