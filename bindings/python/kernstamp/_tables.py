"""Embedding tables: their formats, packing and unpacking."""

import os
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import Error, integer, one_of, shown
from ._native import Array
from ._packed import Packed, label, unwrap
from ._place import MATRIX, Place, Wanted, is_list

_FORMAT_OF = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_PATHS = (str, os.PathLike)


class Table(NamedTuple):
    """A table that kernels can read."""

    array: Array
    format: str
    dim: int
    scale_bias: Array | None


def take_table(
    place: Place,
    table: object,
    format: str | None,
    scale_bias: object,
    *,
    dim: int | None = None,
    gaps: bool = False,
) -> Table:
    """Works out the format and the dim. With `gaps`, a slice of rows or columns is not copied."""
    if isinstance(table, _PATHS):
        raise Error(f"table: it is {shown(table)}, but must be an array; load the file first")
    if isinstance(table, tuple) and len(table) == 2 and getattr(table[0], "ndim", 0) == 2:
        raise Error("table: it is a pair; give its first part here, and its second as scale_bias")
    if isinstance(table, Packed):
        table, format = unwrap(table, format, dim)
    given = place.look_at("table", table, may_be_pinned=gaps)
    dtype = given.array.dtype
    if format is not None:
        format = one_of("format", format, _native.FORMATS)
    elif scale_bias is not None and (dtype == "uint8" or is_list(table)):
        format = "u8"
    elif is_list(table):
        format = "f32"
    elif dtype == "uint8":
        raise Error(f"format: a table of uint8 needs one of {', '.join(_native.FORMATS)}")
    elif (format := _FORMAT_OF.get(dtype)) is None:
        raise Error(f"table: it holds {dtype}; convert it to float32, float16 or bfloat16")

    accepted = [*(name for name, own in _FORMAT_OF.items() if own == format), "uint8"]
    if format in ("f16", "bf16"):
        accepted += ["uint16", "int16"]  # the bits, for libraries that lack the type
    wanted = Wanted(f"{' or '.join(accepted)} for {format}", {d: d for d in accepted}, 2, gaps)
    if is_list(table):
        if format != "f32":
            raise Error(f"table: it is a list, but format {format} needs an array")
        wanted = MATRIX
    array = place.convert(given, wanted)
    row_bytes = array.shape[1] * array.itemsize
    if dim is None and not (dim := _native.dim_of(format, row_bytes)):
        raise Error(f"table: no row of {format} has {row_bytes} bytes")
    if (needed := _native.row_bytes(format, dim)) > row_bytes:
        raise Error(
            f"dim: {dim} columns of {format} take {needed} bytes, but a row has {row_bytes}"
        )

    pairs = None if scale_bias is None else place.take("scale_bias", scale_bias, MATRIX)
    if pairs is not None and pairs.shape != (array.shape[0], 2):
        raise Error(f"scale_bias: its shape is {pairs.shape}, but must be {(array.shape[0], 2)}")
    return Table(array, format, dim, pairs)


def quantize(table: Any, format: str) -> Any:
    """Packs real numbers [rows, dim] into uint8 [rows, row bytes].

    `format` is "u8_rowwise", "u4_rowwise" or "u2_rowwise", which give the bytes that torch does;
    FBGEMM's "u8_scale_first", "u4_scale_first" or "u2_scale_first"; or "f32", "f16" or "bf16".
    "u8" gives a pair: the codes, and `scale_bias` [rows, 2]. NumPy's bytes come as a PackedTable.

    The CPU does the work, so a table on a GPU is copied to the host and the result back.
    """
    format = one_of("format", format, _native.FORMATS)
    if isinstance(table, Packed) and table.format and not table.is_cut():
        raise Error(f"table: it is packed as {table.format} already; dequantize it first")
    place = Place("table", table)
    rows = place.take("table", table, MATRIX)
    count, dim = rows.shape
    packed = np.empty((count, _native.row_bytes(format, dim)), np.uint8)
    pairs = np.empty((count if format == "u8" else 0, 2), np.float32)
    _native.convert_table(True, format, place.to_host(rows), Array(packed, ""), Array(pairs, ""))
    result = label(place.from_host(packed), format)
    return (result, place.from_host(pairs)) if format == "u8" else result


def dequantize(table: Any, format: str | None = None, *, scale_bias: Any = None) -> Any:
    """Unpacks a table into float32 [rows, dim]: the inverse of `quantize`, up to rounding."""
    place = Place("table", table)
    packed, format, dim, pairs = take_table(place, table, format, scale_bias)
    rows = np.empty((packed.shape[0], dim), np.float32)
    on_host = None if pairs is None else place.to_host(pairs)
    _native.convert_table(False, format, Array(rows, ""), place.to_host(packed), on_host)
    return place.from_host(rows)


def allocate_table(
    rows: int, dim: int, format: str = "f32", *, gaps: bool = False
) -> np.ndarray[Any, Any]:
    """A NumPy table of zeros, in huge pages. Fill it with `table[:] = ...`.

    It is [rows, dim] of floats for "f32" and "f16", and otherwise a PackedTable. With `gaps`, its
    rows are spaced so that they touch the fewest cache lines. Such a table is not contiguous, so
    give safetensors a copy of it.
    """
    format = one_of("format", format, _native.FORMATS)
    rows, dim = integer("rows", rows, 0), integer("dim", dim, 1)
    memory, size = _native.allocate_table(format, dim, rows), _native.row_bytes(format, dim)
    memory = memory[:, :size] if gaps else memory.reshape(-1)[: rows * size].reshape(rows, size)
    table: np.ndarray[Any, Any] = label(
        memory.view({"f32": "f4", "f16": "f2"}.get(format, "u1")), format
    )
    return table
