"""Takes, packs, unpacks and allocates embedding tables."""

import os
from collections.abc import Iterator
from operator import getitem
from typing import Any

import numpy as np

from . import _native
from ._arrays.place import MATRIX, ArraySpec, Operand, Place, attempt, is_list
from ._errors import Error, flag, integer, one_of, shown
from ._native import Array
from ._packed import Packed, label, unwrap

_CHUNK_BYTES = 8 << 20  # Rows of float64 take so many.
_FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
# A library that lacks a 16-bit float holds its bits in integers.
_DTYPES = {each: each for each in (*_FLOATS.values(), "uint8", "uint16", "int16")}


def take_table(
    place: Place, table: object, format: object, dim: object, gaps: bool = True
) -> tuple[Array, object]:
    """Returns the rows, and their format if it is known. With `gaps`, a slice is not copied."""
    if isinstance(table, (str, os.PathLike)):
        raise Error(f"table: it is {shown(table)}, but must be an array; load the file first")
    if isinstance(table, tuple) and len(table) == 2 and getattr(table[0], "ndim", 0) == 2:
        raise Error("table: it is a pair; give its first part here, and its second as scale_bias")
    if isinstance(table, Packed):
        table, format = unwrap(table, format, dim)
    given = place.inspect("table", table, may_be_pinned=gaps)
    if format is not None:
        format = one_of("format", format, _native.formats())
    if is_list(table):
        if format not in (None, "f32"):
            raise Error(f"table: it is a list, but format {format} needs an array")
        return place.convert(given, MATRIX), format
    if format is None and (dtype := given.array.dtype) not in (*_FLOATS.values(), "uint8"):
        raise Error(f"table: it holds {dtype}; convert it to float32, float16 or bfloat16")
    spec = ArraySpec(f"uint8 for {format}", {"uint8": "uint8"}, 2, gaps)
    if format is None or format in _FLOATS:
        spec = ArraySpec("uint8, or floats of 16 or 32 bits", _DTYPES, 2, gaps)
    return place.convert(given, spec), format


def quantize(table: Any, format: str, search: bool = False, *, threads: int = 1) -> Any:
    """Packs real numbers [rows, dim] into uint8 [rows, row bytes].

    `format` is "u8_rowwise", "u4_rowwise" or "u2_rowwise", which give the bytes that torch does;
    FBGEMM's "u8_scale_first", "u4_scale_first" or "u2_scale_first"; GGUF's "q8_0", "q4_0" or
    "mxfp4"; "fp8_rowwise"; "f32", "f16" or "bf16"; or one that a loaded pack declares.
    "u8" gives a pair: the codes, and `scale_bias` [rows, 2]. NumPy's bytes come as a PackedTable.

    `search` picks each scale and bias by least squares, which is slower and never less accurate.
    The CPU does the work, so a table on a GPU is copied to the host in chunks, and the result back.
    """
    if isinstance(table, Packed) and table.format and not table.is_cut():
        raise Error(f"table: it is packed as {table.format} already; dequantize it first")
    how = flag("search", search), integer("threads", threads, 1, _native.MAX_THREADS)
    place = Place("table", table)
    given = place.inspect("table", table)
    if len(given.array.shape) != MATRIX.ndim or not given.array.size:
        place.convert(given, MATRIX)  # This says what is wrong with it, if anything is.
    count, dim = given.array.shape
    packed = np.empty((count, _native.row_bytes(format, dim)), np.uint8)
    has_pairs = format in _native.TWO_ARRAY_FORMATS
    pairs = np.empty((count if has_pairs else 0, 2), np.float32)
    for part, rows in _chunks(place, given):
        into = Array(packed[part], ""), Array(pairs[part], "")
        _native.quantize(format, rows, *into, part.start, *how)
    result = label(place.from_host(packed), format)
    return (result, place.from_host(pairs)) if has_pairs else result


def _chunks(place: Place, table: Operand) -> Iterator[tuple[slice, Array]]:
    """Yields rows of floats on the host. What must be converted or fetched comes in chunks."""
    array = table.array
    count, dim = array.shape
    is_readable = array.dtype in _FLOATS.values() and array.has_aligned_rows and table.is_native()
    if count and is_readable and not place.on_gpu:
        yield slice(0, count), array
        return
    # DLPack alone gives no way to take some of the rows.
    step = max(1, _CHUNK_BYTES // (8 * dim) if hasattr(table.source, "__getitem__") else count)
    for first in range(0, count, step):
        part = slice(first, first + step)
        try:
            if step >= count:
                chunk = table
            elif place.on_gpu:
                chunk = place.inspect("table", attempt("table", getitem, table.source, part))
            else:
                source = table.source[part]
                chunk = table._replace(array=Array(source, array.dtype), source=source)
            rows = place.to_host(place.convert(chunk, MATRIX))
        except Error as error:
            raise Error(f"counting from row {first}, {error}") if first else error from None
        yield part, rows


def dequantize(table: Any, format: str | None = None, *, scale_bias: Any = None) -> Any:
    """Unpacks a table into float32 [rows, dim]: the inverse of `quantize`, up to rounding."""
    place = Place("table", table)
    packed, named = take_table(place, table, format, None, gaps=False)
    pairs = (
        None if scale_bias is None else place.to_host(place.take("scale_bias", scale_bias, MATRIX))
    )
    return place.from_host(_native.dequantize(place.to_host(packed), named, pairs))


def allocate_table(
    rows: int, dim: int, format: str = "f32", *, gaps: bool = False
) -> np.ndarray[Any, Any]:
    """Makes a NumPy table of zeros, in huge pages. Fill it with `table[:] = ...`.

    It is [rows, dim] of floats for "f32" and "f16", and otherwise a PackedTable. With `gaps`, its
    rows are spaced so that they touch the fewest cache lines. Such a table is not contiguous, so
    give safetensors a copy of it.
    """
    rows, dim = integer("rows", rows, 0), integer("dim", dim, 1)
    memory, size = _native.allocate_table(format, dim, rows), _native.row_bytes(format, dim)
    memory = memory[:, :size] if gaps else memory.reshape(-1)[: rows * size].reshape(rows, size)
    table: np.ndarray[Any, Any] = label(
        memory.view({"f32": "f4", "f16": "f2"}.get(format, "u1")), format
    )
    return table
