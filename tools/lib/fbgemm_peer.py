"""FBGEMM's table-batched inference operator, by kernstamp's names for the table formats."""

import importlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch

from lib import torch_peer

VERSION: str = importlib.import_module("fbgemm_gpu").__version__  # this registers the operators

# Its SparseType numbers.
_TYPES = {"f32": 0, "f16": 1, "u8_scale_first": 2, "u4_scale_first": 3, "u2_scale_first": 4}
_POOLING = {"sum": 0, "mean": 1}
_HOST = 3
_TABLE_ALIGNMENT = 128


def format_for(table: str) -> str:
    """The layout that FBGEMM has for one of torch's."""
    return table.replace("rowwise", "scale_first")


def pack(table: str, rows: torch.Tensor) -> torch.Tensor:
    """The bytes of f32 rows. Quantised ones are torch's, with an f16 scale and bias moved first."""
    packed = torch_peer.pack(table.replace("scale_first", "rowwise"), rows).view(torch.uint8)
    if table in torch_peer.FLOATS:
        return packed
    if table != "u8_scale_first":
        return packed.roll(4, dims=1)
    pairs = packed[:, -8:].contiguous().view(torch.float32).half().view(torch.uint8)
    return torch.cat([pairs, packed[:, :-8]], dim=1)


class Tables:
    """Tables of (format, dim, rows) in one buffer. `views` has their bytes, for filling."""

    def __init__(self, shapes: Sequence[tuple[str, int, int]], row_alignment: int = 1) -> None:
        self._shapes = shapes
        self._row_alignment = row_alignment
        strides = [
            _round_up(pack(table, torch.zeros(1, dim)).shape[1], row_alignment)
            for table, dim, _ in shapes
        ]
        sizes = [rows * stride for (_, _, rows), stride in zip(shapes, strides, strict=True)]
        self._starts = [0, *itertools.accumulate(_round_up(n, _TABLE_ALIGNMENT) for n in sizes)]
        self._buffer = torch.zeros(self._starts.pop(), dtype=torch.uint8)
        self.views = [
            self._buffer[start : start + size].view(-1, stride)
            for start, size, stride in zip(self._starts, sizes, strides, strict=True)
        ]

    def prepare(
        self,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        *,
        mode: str = "sum",
        weights: torch.Tensor | None = None,
    ) -> Callable[[], torch.Tensor]:
        """The operator alone: FBGEMM's module would add Python, and a pass that checks bounds."""
        columns = [0, *itertools.accumulate(dim for _, dim, _ in self._shapes)]
        widest = [
            max((dim for own, dim, _ in self._shapes if own == table), default=0)
            for table in reversed(_TYPES)
        ]
        return partial(
            torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default,
            self._buffer,
            torch.empty(0, dtype=torch.uint8),
            torch.full((len(self._shapes),), _HOST, dtype=torch.int32),
            torch.tensor(self._starts),
            torch.tensor([_TYPES[table] for table, _, _ in self._shapes], dtype=torch.uint8),
            torch.tensor(columns, dtype=torch.int32),
            columns[-1],
            *widest,
            indices,
            offsets,
            _POOLING[mode],
            weights,
            _TYPES["f32"],
            None,
            None,
            self._row_alignment,
        )


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
